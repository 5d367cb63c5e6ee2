package rdmanet_test

import (
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/rdmanet"
)

// A port that package cm holds is as out of reach as another process's.
func TestPortThatCannotBeSharedIsExplained(t *testing.T) {
	if !onRDMACM {
		t.Skip("only rdma_cm has this limit; set RDMANET_TEST_ADDR")
	}
	for held, wanted := range map[string]string{rdmaAddr: "127.0.0.1", "0.0.0.0": rdmaAddr} {
		other, err := cm.Listen(netip.AddrPortFrom(netip.MustParseAddr(held), 0), cm.Options{})
		must(t, err)
		_, err = rdmanet.Listen("rdma", netip.AddrPortFrom(netip.MustParseAddr(wanted), other.Addr().Port()).String())
		must(t, other.Close())
		if wantOpError(t, err, "listen", syscall.EADDRINUSE); !strings.Contains(err.Error(), "no loopback") {
			t.Errorf("%v does not say why", err)
		}
	}
}

// Dials to ::1 then arrive on an IPv4 address. The tests run again in a network
// namespace of their own, where the model NIC's link has no other.
func TestPortsOnADeviceWithoutIPv6(t *testing.T) {
	if _, err := net.InterfaceByName("model0"); err != nil || !onRDMACM {
		t.Skip("this test needs the model NIC")
	}
	const script = `ip link set lo up
		ip link add model0 address 02:00:00:00:00:01 type veth peer name model0-end
		ip link set model0 addrgenmode none
		ip address add "$RDMANET_TEST_ADDR/24" dev model0
		ip link set model0-end up
		ip link set model0 up
		exec "$@"`
	tests := []string{"TestOnePortOnTwoAddresses", "TestWildcardAfterTheFirstListenerHasGone", "TestLoopbackAndWildcard"}
	self, err := os.Executable()
	must(t, err)
	out, err := exec.CommandContext(t.Context(), "unshare", "--net", "sh", "-ec", script, "sh",
		self, "-test.v", "-test.run", "^("+strings.Join(tests, "|")+")$/^rdma$").CombinedOutput()
	for _, name := range tests {
		if err != nil || !strings.Contains(string(out), "--- PASS: "+name+"/rdma ") {
			t.Fatalf("%s did not pass: %v\n%s", name, err, out)
		}
	}
}
