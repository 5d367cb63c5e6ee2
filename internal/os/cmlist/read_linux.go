package cmlist

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// The numbers of <rdma/rdma_netlink.h> that package nl lacks. The kernel writes the
// entries in fill_res_cm_id_entry, of drivers/infiniband/core/nldev.c.
const (
	commandGetIDs = 11 // RDMA_NLDEV_CMD_RES_CM_ID_GET

	attrState      = 27 // RDMA_NLDEV_ATTR_RES_STATE
	attrPID        = 28 // RDMA_NLDEV_ATTR_RES_PID
	attrKernelName = 29 // RDMA_NLDEV_ATTR_RES_KERN_NAME
	attrTable      = 30 // RDMA_NLDEV_ATTR_RES_CM_ID
	attrEntry      = 31 // RDMA_NLDEV_ATTR_RES_CM_ID_ENTRY
	attrSource     = 33 // RDMA_NLDEV_ATTR_RES_SRC_ADDR
	attrDest       = 34 // RDMA_NLDEV_ATTR_RES_DST_ADDR
)

// Read returns the IDs on every device. It needs no privilege. The list includes
// the IDs of processes in other PID namespaces, which have no Thread.
func Read() ([]ID, error) {
	devices, err := netlink.RdmaLinkList()
	switch {
	case errors.Is(err, unix.EPROTONOSUPPORT):
		return nil, fmt.Errorf("%w: the kernel's RDMA module, ib_core, is not loaded", ErrNoList)
	case err != nil:
		return nil, fmt.Errorf("ask the kernel for its RDMA devices: %w", err)
	}
	var ids []ID
	for _, device := range devices {
		some, err := readDevice(device.Attrs.Index, device.Attrs.Name)
		if err != nil {
			return nil, fmt.Errorf("ask the kernel for the connections of %s: %w", device.Attrs.Name, err)
		}
		ids = append(ids, some...)
	}
	return ids, nil
}

// readDevice names no port in its request, since that would leave out the listeners
// on the wildcard address.
func readDevice(index uint32, name string) ([]ID, error) {
	request := nl.NewNetlinkRequest(nl.RDMA_NL_NLDEV<<nl.RDMA_NL_GET_CLIENT_SHIFT|commandGetIDs, unix.NLM_F_DUMP)
	request.AddData(nl.NewRtAttr(nl.RDMA_NLDEV_ATTR_DEV_INDEX, nl.Uint32Attr(index)))
	messages, err := request.Execute(unix.NETLINK_RDMA, 0)
	if err != nil {
		return nil, err
	}
	var ids []ID
	for _, message := range messages {
		some, err := parseMessage(message, name)
		if err != nil {
			return nil, err
		}
		ids = append(ids, some...)
	}
	return ids, nil
}

// parseMessage reads one part of a device's list.
func parseMessage(message []byte, device string) ([]ID, error) {
	attrs, err := parseAttrs(message)
	if err != nil {
		return nil, err
	}
	entries, err := nl.ParseRouteAttr(attrs[attrTable])
	if err != nil {
		return nil, err
	}
	var ids []ID
	for _, entry := range entries {
		if attrType(entry) != attrEntry {
			continue
		}
		attrs, err := parseAttrs(entry.Value)
		if err != nil {
			return nil, err
		}
		if len(attrs[attrState]) != 1 {
			return nil, errors.New("an entry has no state")
		}
		peer := parseSockaddr(attrs[attrDest])
		if peer.Port() == 0 { // binding an address gives the peer's a family, and nothing else
			peer = netip.AddrPort{}
		}
		ids = append(ids, ID{
			State:  State(attrs[attrState][0]),
			Local:  parseSockaddr(attrs[attrSource]),
			Peer:   peer,
			Device: device,
			Port:   parseUint32(attrs[nl.RDMA_NLDEV_ATTR_PORT_INDEX]),
			Thread: int(parseUint32(attrs[attrPID])),
			Module: unix.ByteSliceToString(attrs[attrKernelName]),
		})
	}
	return ids, nil
}

// parseAttrs returns the values of the attributes in b, by their types.
func parseAttrs(b []byte) (map[uint16][]byte, error) {
	list, err := nl.ParseRouteAttr(b)
	attrs := make(map[uint16][]byte, len(list))
	for _, attr := range list {
		attrs[attrType(attr)] = attr.Value
	}
	return attrs, err
}

func attrType(attr syscall.NetlinkRouteAttr) uint16 { return attr.Attr.Type & nl.NLA_TYPE_MASK }

// parseUint32 returns 0 for an attribute that is missing.
func parseUint32(b []byte) uint32 {
	if len(b) != 4 {
		return 0
	}
	return binary.NativeEndian.Uint32(b)
}

// parseSockaddr reads a sockaddr_storage. Its family may also be InfiniBand's own.
func parseSockaddr(b []byte) netip.AddrPort {
	if len(b) < unix.SizeofSockaddrInet6 {
		return netip.AddrPort{}
	}
	port := binary.BigEndian.Uint16(b[2:])
	switch binary.NativeEndian.Uint16(b) {
	case unix.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(b[4:])), port)
	case unix.AF_INET6:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(b[8:])), port)
	}
	return netip.AddrPort{}
}
