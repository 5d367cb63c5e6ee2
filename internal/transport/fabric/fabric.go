// Package fabric is the interface between the stream engine and its
// transports: verbs devices (hca), user-space iWARP (iwarp) and the simulator
// (sim). An endpoint is a reliable-connected queue pair, reduced to what every
// RDMA device can do. It reports finished work to a completion queue, which it
// may share with other endpoints.
//
// An endpoint lives through these calls, in this order:
//
//	Transport.Dial or Request.Open   the queues exist
//	Post                             receives are posted
//	Handshake                        the peers are connected
//	Post, Register                   work
//	Stop                             the device lets go of all buffers
//	Close                            the pools and the domain are released
//
// Stop and Close are called once each, whichever step failed.
package fabric

import (
	"context"
	"net/netip"
	"time"
)

// A Transport makes connections. Addresses are never IPv4-mapped.
type Transport interface {
	// Dial finds the device that leads to remote and returns an endpoint on
	// it, not yet connected. The address in local may be invalid and its port
	// zero, which leaves them to the transport. A transport whose devices have
	// no loopback reaches a loopback remote through an address of this host.
	Dial(ctx context.Context, local, remote netip.AddrPort, opts Options) (Endpoint, error)

	// Listen listens on addr, whose port may be zero. "::" takes both families
	// unless opts.V6Only is set. A transport whose devices have no loopback
	// listens on other addresses in place of a loopback one, so the caller must
	// filter the requests.
	Listen(addr netip.AddrPort, opts Options) (Listener, error)
}

// Options configure an endpoint, or every endpoint of a listener.
type Options struct {
	SendDepth int // most work requests outstanding on the send queue
	RecvDepth int // most receives outstanding

	// OwnDomain gives the endpoint a protection domain and pools that no other
	// endpoint shares. Only such an endpoint may give its peer access to memory.
	OwnDomain bool

	TOS        uint8         // IP type of service; zero is the system's default
	AckTimeout time.Duration // wait before a device retransmits; positive
	KeepAlive  time.Duration // for a transport that runs on TCP; zero is off

	// Patience is the least time that a transport on TCP gives a silent peer.
	Patience time.Duration

	// WatchPort has Handshake's down called with ErrPortDown too.
	WatchPort bool

	// ForRedials says that the dial or the listener serves trunks whose links have failed. Such
	// a dial is one of many quick tries, and such a listener outlasts the removal of all devices.
	ForRedials bool

	V6Only  bool // Listen: "::" takes IPv6 only
	Backlog int  // Listen: most requests waiting for Next; positive
}

// A Listener receives connection requests.
type Listener interface {
	// Next waits for a request. An error is final: net.ErrClosed after Close,
	// or else the reason why no more can come. One peer's failure is never one.
	Next() (Request, error)

	// Addr is the address given to Listen, with the port that was bound.
	Addr() netip.AddrPort

	// Close frees the port and refuses the requests that Next has not returned.
	// Requests and endpoints that were handed out live on.
	Close() error
}

// A Request is a peer's wish to connect. Its receiver either rejects it, or
// opens it and from then on owns the endpoint. It may still reject it after
// Open has failed, and between Open and Handshake; it must do so in the first case.
type Request interface {
	// Data is the dialer's private data, perhaps padded with zeros.
	Data() []byte

	// Addrs are the address that was dialled and the dialer's own.
	Addrs() (local, remote netip.AddrPort)

	// SameHost reports whether the dialer is on this host, judging by evidence
	// that the dialer cannot choose.
	SameHost() bool

	// Open returns an endpoint on the device that the request came through.
	// If the dialer's packets are too large for it, the error matches EMSGSIZE.
	Open() (Endpoint, error)

	// Reject refuses the request, with at most MaxPrivateData bytes of reason.
	Reject(data []byte)
}

// MaxPrivateData is how much every transport carries in a handshake message.
const MaxPrivateData = 56

// An Endpoint is one end of a connection. Its owner serialises Post with
// itself, and calls it neither during nor after Stop. Register may run beside
// Post and Handshake, and Post beside Handshake.
type Endpoint interface {
	// Info describes the endpoint. It is complete once Handshake has succeeded.
	Info() Info

	// Pools returns the registered memory that work requests may use: blocks of
	// RingSize and of SlotSize bytes. A peer cannot address either.
	Pools() (rings, slots Pool)

	// Queue returns the queue that gets this endpoint's completions. It has room
	// for all the work that Options allow.
	Queue() CompletionQueue

	// Probe returns a signalled read that fetches nothing of use, for a peer
	// whose Info has the given target. Its completion proves that the peer has
	// all earlier sends and writes. It may be posted any number of times, under
	// any ID, until Stop.
	Probe(target ProbeTarget) (Send, error)

	// Handshake connects a dialled endpoint and returns the acceptor's private
	// data, perhaps padded with zeros; a refusal is a *RejectedError. On an
	// opened request it accepts and returns nil data without waiting for the
	// dialer; that end sends nothing until it has received something.
	//
	// From the moment that Handshake is called, the transport may call down to
	// say that the connection has ended: with ErrDisconnected, or with the
	// failure, which never matches ECONNRESET if it is this host's. Completions
	// may still follow. Unless the device itself is gone, posted receives are then
	// flushed, behind all that succeeded. If the device is removed afterwards, down
	// may be called again. It runs on a goroutine of the
	// transport's, under no lock that Post or Poll takes, and returns promptly.
	Handshake(ctx context.Context, data []byte, down func(error)) ([]byte, error)

	// FirstArrival tells an accepted endpoint that its first message has come,
	// which shows that the dialer has finished the handshake. It never blocks.
	FirstArrival()

	// Post hands the work of b to the device, and never blocks. An error is fatal
	// to the connection, and leaves it unknown how much was posted.
	Post(b *Batch) error

	// Abort makes the device take no more messages and answer no more reads, and
	// has it flush the posted receives. It is called after Handshake, may run
	// beside any call before Stop, and may block briefly.
	Abort(cause error)

	// Register makes mem, which is not Go memory, usable in the endpoint's domain.
	// Without OwnDomain, access must be just ReadOnly. Such a registration may
	// outlast the endpoint, until its Domain closes.
	Register(mem []byte, access Access) (Registration, error)

	// RegisterDMABuf is Register for another device's memory. If the endpoint
	// cannot use that, the error matches errors.ErrUnsupported.
	RegisterDMABuf(buf DMABuf, access Access) (Registration, error)

	// Domain returns the endpoint's protection domain, or nil if it cannot send a Tail.
	Domain() *Domain

	// Stop disconnects and destroys the queue pair, dropping unsent work. Once it
	// returns, the device touches no buffer, but the completion queue may still
	// hold completions of the endpoint. It may block, and must not be called from
	// Handshake's down, which may see a last call even afterwards.
	Stop()

	// Close releases the rest. Before it, the owner has called Stop, returned
	// every block to its pool and closed every registration that may not outlast it.
	Close()
}

// An Acknowledger is an Endpoint on TCP, where the peer's kernel takes bytes even
// while the peer's process is stopped and answers no probe.
type Acknowledger interface {
	// Acknowledged reports whether the peer's host is known to hold all that has
	// been posted. It never blocks.
	Acknowledged() bool
}

// A CauseReporter is an Endpoint that can still reach its peer when the fabric cannot.
type CauseReporter interface {
	// ReportCause is called before Stop with the reason why the connection has
	// failed, for Stop to pass on. It never blocks.
	ReportCause(error)
}

// Info describes an endpoint.
type Info struct {
	Local, Remote netip.AddrPort

	Device string // empty without one
	Rate   int64  // of the link, in bits per second; zero if unknown
	Kernel bool   // the kernel plays the device, as with rxe and siw, so Rate says little

	MaxInline int // largest Send or Write that may be Inline

	// ReadDepth is how many reads and atomics may be outstanding, as agreed
	// with the peer: at least 1 and at most MaxReadDepth.
	ReadDepth int

	Atomics bool // this end can issue and serve FetchAdd and CompareSwap
	Soft    bool // a process serves the peer's reads, not a device

	// These are for error messages. Each is empty, or says why this end has no Atomics, or
	// no Domain.
	WhyNoAtomics, WhyNoTail string

	// ReadsNeedRemoteWrite says that the buffer of a Read must be registered
	// with RemoteWrite, as iWARP devices demand.
	ReadsNeedRemoteWrite bool

	ProbeTarget ProbeTarget // for the peer's call of Probe
}

// SendsProveArrival reports whether a send completes only when the peer's device has
// it. That holds on InfiniBand and RoCE, but on no kind of iWARP.
func (i *Info) SendsProveArrival() bool { return !i.Soft && !i.ReadsNeedRemoteWrite }

// SentAtExit returns how many posted bytes the device can be counted on to send if the
// process ends. Linux destroys a queue pair without waiting for it, but ending a process
// takes longer than the 100 µs that this allows a card.
func (i *Info) SentAtExit() int {
	switch {
	case i.Soft:
		return 0
	case i.Kernel:
		return 8 << 10
	}
	return max(SlotSize, int(i.Rate/8/10_000))
}

// A ProbeTarget is one byte of memory that the peer's probes should read. If Key
// is zero, they read nothing.
type ProbeTarget struct {
	Key  uint32
	Addr uint64
}

// MaxReadDepth is the read depth that an endpoint asks for.
const MaxReadDepth = 16
