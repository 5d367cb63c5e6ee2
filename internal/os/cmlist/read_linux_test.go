package cmlist

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// The real kernel's list is tested with rdmacat, in the lab. These entries are those
// that the lab does not produce.

func sockaddr(family uint16, rest ...byte) []byte {
	b := make([]byte, 128)
	binary.NativeEndian.PutUint16(b, family)
	copy(b[2:], rest)
	return b
}

func TestParseMessage(t *testing.T) {
	table := nl.NewRtAttr(attrTable|unix.NLA_F_NESTED, nil)
	kernel := table.AddRtAttr(attrEntry, nil)
	kernel.AddRtAttr(attrState, []byte{8})
	kernel.AddRtAttr(attrSource, sockaddr(unix.AF_INET, 0x11, 0x44, 10, 0, 0, 7))
	kernel.AddRtAttr(attrDest, sockaddr(unix.AF_INET))
	kernel.AddRtAttr(attrKernelName, nl.ZeroTerminated("nvmet_rdma"))
	native := table.AddRtAttr(attrEntry, nil)
	native.AddRtAttr(nl.RDMA_NLDEV_ATTR_PORT_INDEX, nl.Uint32Attr(2))
	native.AddRtAttr(attrState, []byte{200})
	native.AddRtAttr(attrSource, sockaddr(unix.AF_IB, 1, 2, 3))
	native.AddRtAttr(attrPID, nl.Uint32Attr(77))

	got, err := parseMessage(table.Serialize(), "mlx5_0")
	want := []ID{
		{State: Listening, Local: netip.MustParseAddrPort("10.0.0.7:4420"), Device: "mlx5_0", Module: "nvmet_rdma"},
		{State: 200, Device: "mlx5_0", Port: 2, Thread: 77},
	}
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
	if name := got[1].State.String(); name != "state-200" {
		t.Errorf("an unknown state is called %q", name)
	}

	table.AddRtAttr(attrEntry, nil)
	if _, err := parseMessage(table.Serialize(), "mlx5_0"); err == nil || !strings.Contains(err.Error(), "no state") {
		t.Errorf("an empty entry gave %v", err)
	}
}
