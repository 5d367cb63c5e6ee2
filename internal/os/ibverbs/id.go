//go:build linux && cgo

package ibverbs

// #include "library.h"
import "C"

import (
	"encoding/binary"
	"net"
	"net/netip"
	"runtime"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/os/sockaddr"
	"github.com/rdmanet/rdmanet/internal/os/threads"
)

// An ID is an rdma_cm identifier, the counterpart of a socket. Its owner
// serialises the calls on it.
type ID struct{ c *C.struct_rn_rdma_cm_id }

// NewID returns an ID for a reliable connection, on the channel that Open made.
func NewID() (ID, error) { return shared.NewID() }

// NewID returns an ID for a reliable connection, which reports to ch.
func (ch *Channel) NewID() (ID, error) {
	var c *C.struct_rn_rdma_cm_id
	threads.Local.Begin()
	result, err := C.rn_rdma_create_id(ch.c, &c, newTag(), C.RN_RDMA_PS_TCP)
	threads.Local.End()
	return ID{c}, checked("rdma_create_id", result, err)
}

// MoveTo makes id report to ch. Its unfetched events go with it, but the kernel
// wakes nobody for them, so the caller must then drain ch.
func (id ID) MoveTo(ch *Channel) error {
	threads.Local.Begin()
	result, err := C.rn_rdma_migrate_id(id.c, ch.c)
	threads.Local.End()
	return checked("rdma_migrate_id", result, err)
}

// IDOf returns the ID whose Handle is handle.
func IDOf(handle unsafe.Pointer) ID { return ID{(*C.struct_rn_rdma_cm_id)(handle)} }

// Handle returns the struct rdma_cm_id.
func (id ID) Handle() unsafe.Pointer { return unsafe.Pointer(id.c) }

// Tag returns the name of id in events.
func (id ID) Tag() Tag { return Tag(id.c.context) }

// Context returns the device that id is bound to, or nil if there is none or it
// has been removed.
func (id ID) Context() *Context { return contextOf(id.Tag()) }

// Port describes the device's port that id is bound to. It returns false if
// there is none, or it cannot be queried.
func (id ID) Port() (Port, bool) {
	c := id.Context()
	if c == nil {
		return Port{}, false
	}
	return c.Port(id.PortNumber())
}

// PortNumber returns the number of that port.
func (id ID) PortNumber() uint8 { return uint8(id.c.port_num) }

// Addrs returns the addresses of the two ends, as far as they are known.
func (id ID) Addrs() (local, remote netip.AddrPort) {
	return fromSockaddr(&id.c.src), fromSockaddr(&id.c.dst)
}

// Path returns the path of a request. There is none on iWARP.
func (id ID) Path() (Path, bool) {
	// The GIDs in route.addr will not do: on RoCE the kernel makes them up from
	// the IP addresses that the dialer claims.
	p := id.c.path_rec
	if p == nil || id.c.num_paths == 0 {
		return Path{}, false
	}
	port, ok := id.Port()
	if !ok {
		return Path{}, false
	}
	return Path{
		RoCE:      port.Ethernet,
		LocalGID:  *(*[16]byte)(unsafe.Pointer(&p.sgid)),
		RemoteGID: *(*[16]byte)(unsafe.Pointer(&p.dgid)),
		LocalLID:  uint16(p.slid),
		RemoteLID: uint16(p.dlid),
		MTU:       128 << p.mtu,
		PortMTU:   port.MTU,

		TrafficClass: uint8(p.traffic_class),
	}, true
}

// SetTOS sets the type of service, before ResolveRoute or Listen.
func (id ID) SetTOS(tos uint8) error { return setOption(id, C.RN_RDMA_OPTION_ID_TOS, tos) }

// SetAckTimeout sets the wait before a retransmission to 4.096 µs << exponent,
// before ResolveRoute or Accept.
func (id ID) SetAckTimeout(exponent uint8) error {
	return setOption(id, C.RN_RDMA_OPTION_ID_ACK_TIMEOUT, exponent)
}

// SetOneFamily keeps a wildcard to its own address family, before Bind.
func (id ID) SetOneFamily() error { return setOption(id, C.RN_RDMA_OPTION_ID_AFONLY, int32(1)) }

func setOption[T uint8 | int32](id ID, name C.int, value T) error {
	result, err := C.rn_rdma_set_option(id.c, C.RN_RDMA_OPTION_ID, name, unsafe.Pointer(&value), C.size_t(unsafe.Sizeof(value)))
	return checked("rdma_set_option", result, err)
}

// Bind binds id to addr, and unless that is a wildcard, to its device.
func (id ID) Bind(addr netip.AddrPort) error {
	sa, err := toSockaddr(addr)
	if err != nil {
		return err
	}
	beginLibraryCall()
	defer endLibraryCall()
	threads.Local.Begin()
	result, err := C.rn_rdma_bind_addr(id.c, sa)
	threads.Local.End()
	attach(id.c)
	return checked("bind", result, err)
}

// Listen makes a bound ID listen, with the kernel's largest backlog.
func (id ID) Listen() error {
	result, err := C.rn_rdma_listen(id.c, 0)
	return checked("listen", result, err)
}

// ResolveAddr starts to look for the device and the neighbour that lead to remote.
func (id ID) ResolveAddr(remote netip.AddrPort, timeout time.Duration) error {
	sa, err := toSockaddr(remote)
	if err != nil {
		return err
	}
	threads.Local.Begin()
	result, err := C.rn_rdma_resolve_addr(id.c, nil, sa, C.int(timeout.Milliseconds()))
	threads.Local.End()
	return checked("rdma_resolve_addr", result, err)
}

// ResolveRoute starts to look for a path. On InfiniBand it may block while the
// ibacm daemon asks the fabric.
func (id ID) ResolveRoute(timeout time.Duration) error {
	threads.Local.Begin()
	result, err := C.rn_rdma_resolve_route(id.c, C.int(timeout.Milliseconds()))
	threads.Local.End()
	return checked("rdma_resolve_route", result, err)
}

// Accept answers a request.
func (id ID) Accept(data []byte, readDepth int) error {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	threads.Local.Begin()
	result, err := C.rn_rdma_accept(id.c, connParam(&pinner, data, readDepth))
	threads.Local.End()
	return checked("accept", result, err)
}

func connParam(pinner *runtime.Pinner, data []byte, readDepth int) *C.struct_rn_rdma_conn_param {
	p := &C.struct_rn_rdma_conn_param{
		// siw reports the two depths crossed, so they are kept equal.
		responder_resources: C.uint8_t(readDepth),
		initiator_depth:     C.uint8_t(readDepth),
		retry_count:         retryCount,
		rnr_retry_count:     rnrRetryCount,
	}
	if len(data) > 0 {
		pinner.Pin(&data[0])
		p.private_data, p.private_data_len = unsafe.Pointer(&data[0]), C.uint8_t(len(data))
	}
	return p
}

// Reject refuses a request. It can fail only if the dialer has given up.
func (id ID) Reject(data []byte) {
	threads.Local.Begin()
	C.rn_rdma_reject(id.c, unsafe.Pointer(unsafe.SliceData(data)), C.uint8_t(len(data)))
	threads.Local.End()
}

// Notify tells the connection manager that data has come, which establishes
// the connection if the handshake's last packet was lost.
func (id ID) Notify() { C.rn_rdma_notify(id.c, C.RN_IBV_EVENT_COMM_EST) }

// Disconnect ends the connection, if there still is one. On iWARP it blocks
// while a Connect is unanswered.
func (id ID) Disconnect() {
	threads.Remote.Begin()
	defer threads.Remote.End()
	C.rn_rdma_disconnect(id.c)
}

// Destroy frees id, and its queue pair if it still has one. On iWARP it blocks
// while a Connect is unanswered.
func (id ID) Destroy() {
	if qp := id.swapQP(nil); qp != nil {
		threads.Remote.Begin()
		C.rn_ibv_destroy_qp(qp)
		threads.Remote.End()
	}
	tag := id.Tag()
	threads.Remote.Begin()
	C.rn_rdma_destroy_id(id.c)
	threads.Remote.End()
	detach(tag)
}

// swapQP replaces the queue pair that fetching an event of id may modify.
func (id ID) swapQP(qp *C.struct_rn_ibv_qp) (old *C.struct_rn_ibv_qp) {
	shared.fetching.Lock()
	defer shared.fetching.Unlock()
	old, id.c.qp = id.c.qp, qp
	return old
}

func toSockaddr(addr netip.AddrPort) (unsafe.Pointer, error) {
	port := networkOrder(addr.Port())
	if addr.Addr().Is4() {
		return unsafe.Pointer(&unix.RawSockaddrInet4{Family: unix.AF_INET, Port: port, Addr: addr.Addr().As4()}), nil
	}
	scope, err := sockaddr.ZoneIndex(addr.Addr().Zone())
	return unsafe.Pointer(&unix.RawSockaddrInet6{Family: unix.AF_INET6, Port: port, Addr: addr.Addr().As16(), Scope_id: scope}), err
}

func fromSockaddr(sa *C.struct_sockaddr_storage) netip.AddrPort {
	switch sa.ss_family {
	case unix.AF_INET:
		in := (*unix.RawSockaddrInet4)(unsafe.Pointer(sa))
		return netip.AddrPortFrom(netip.AddrFrom4(in.Addr), networkOrder(in.Port))
	case unix.AF_INET6:
		in := (*unix.RawSockaddrInet6)(unsafe.Pointer(sa))
		ip := netip.AddrFrom16(in.Addr).Unmap()
		if ip.IsLinkLocalUnicast() && in.Scope_id != 0 {
			ip = ip.WithZone(zoneName(in.Scope_id))
		}
		return netip.AddrPortFrom(ip, networkOrder(in.Port))
	}
	return netip.AddrPort{}
}

// networkOrder converts a port to or from network byte order.
func networkOrder(port uint16) uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, port))
}

func zoneName(index uint32) string {
	if link, err := net.InterfaceByIndex(int(index)); err == nil {
		return link.Name
	}
	return strconv.FormatUint(uint64(index), 10)
}
