package rdmanet

import (
	"net"

	"github.com/rdmanet/rdmanet/internal/policy"
)

// Info says what carries a connection.
type Info struct {
	Network string // "rdma", "verbs", "soft", or that of the local address, such as "tcp"
	Device  string // the RDMA device, such as "mlx5_0"; empty on other networks
	Rate    int64  // of its link, in bits per second; zero if unknown
}

// InfoOf describes c as it was made; [Stats] has its present path. It looks through a *tls.Conn, and through any other
// wrapper that has its NetConn method.
func InfoOf(c net.Conn) Info {
	switch c := c.(type) {
	case nil:
		return Info{}
	case *Conn:
		info := c.s.Info()
		return Info{c.s.Network, info.Device, info.Rate}
	case interface {
		RDMANetInfo() (string, string, int64)
	}: // a *net.TCPConn, in a program built by rdmago
		if network, device, rate := c.RDMANetInfo(); network != "" {
			return Info{network, device, rate}
		}
	case interface{ NetConn() net.Conn }:
		return InfoOf(c.NetConn())
	}
	if addr := c.LocalAddr(); addr != nil {
		return Info{Network: addr.Network()}
	}
	return Info{}
}

// Stats counts the work of one connection, and of the trunk that carries it. A trunk has one
// queue pair at a time, which the connections between a dialing process and a listener share.
type Stats struct {
	// These are the connection's own.
	BytesRead, BytesWritten    uint64 // by the application
	FramesReceived, FramesSent uint64 // control frames included; frames that wait may share a message
	BytesSpilled               uint64 // moved from the ring to the heap because no Read came for them
	BytesInPlace               uint64 // of BytesWritten, those that WriteRegion sent without a copy
	Stalls                     uint64 // writes that waited for the peer's credit
	Parks                      uint64 // times that a call went to sleep

	// These are the trunk's, so all its connections report the same.
	DeviceCalls uint64 // visits to the device; on a card, each is one cgo call
	Doorbells   uint64 // those of them that posted to the send queue
	Completions uint64 // taken from the completion queue
	Arms        uint64 // requests for an interrupt
	RingBytes   int    // the present size of the receive ring

	Trunk        uint64 // names the trunk within this process, as the log does
	Stream       uint32 // names the connection within the trunk, at both ends
	TrunkStreams int    // how many connections the trunk carries now

	// Path is what carries the trunk now: the name of an RDMA device, or "tcp". It is empty
	// during an outage.
	Path       string
	LinkLosses uint64 // queue pairs that have failed under it
	Moves      uint64 // times that it has gone on over another device than its first, or over TCP
	Returns    uint64 // times that it has gone on over its first device
}

// Stats returns the connection's counts so far. It works after Close too.
func (c *Conn) Stats() Stats { return Stats(c.s.Stats()) }

// Metrics describes this process's "rdma", "verbs" and "soft" connections. Open,
// Trunks and PinnedBytes are present values, and the others only rise.
type Metrics struct {
	Open        int64 // connections on a trunk, closed ones that linger included
	Trunks      int64 // queue pairs that carry them, unused ones that linger included
	PinnedBytes int64 // for RDMA devices: buffers, regions, and the queues of a card

	Dialed   uint64 // connections made by a dial
	Accepted uint64 // connections made by a listener
	Refused  uint64 // requests that a listener turned away, or that broke off

	Resets         uint64 // connections that the peer reset, or left without closing
	ProtocolErrors uint64 // connections ended because the peer broke the protocol
	Failures       uint64 // connections ended by a silent peer or a failed device
	Unconfirmed    uint64 // calls of Close that could not confirm delivery
	Stalls         uint64 // writes that waited for the peer's credit

	LinkLosses, Moves, Returns uint64 // as in [Stats], for all trunks

	Fallbacks Fallbacks
}

// Fallbacks counts the "auto" dials that gave TCP, by reason.
type Fallbacks struct {
	Unavailable uint64 // this host, or its route to the peer, has no usable RDMA
	Refused     uint64 // the peer does not listen on RDMA
	TimedOut    uint64 // RDMA did not connect in time
	Other       uint64
}

// ReadMetrics returns the process's counts so far.
func ReadMetrics() Metrics {
	m := policy.ReadMetrics()
	return Metrics{
		Open: m.Open, Trunks: m.Trunks, PinnedBytes: m.PinnedBytes,
		Dialed: m.Dialed, Accepted: m.Accepted, Refused: m.Refused,
		Resets: m.Resets, ProtocolErrors: m.ProtocolErrors, Failures: m.Failures,
		Unconfirmed: m.Unconfirmed, Stalls: m.Stalls,
		LinkLosses: m.LinkLosses, Moves: m.Moves, Returns: m.Returns,
		Fallbacks: Fallbacks(m.Fallbacks),
	}
}
