package engine

import (
	"net/netip"
	"sync/atomic"
)

var lastTrunk atomic.Uint64

// TrunkID identifies c's trunk in this process.
func (c *Conn) TrunkID() uint64 { return c.trunk }

// StreamID identifies c within its trunk, which it has to itself.
func (c *Conn) StreamID() uint32 { return 1 }

// Status describes trunks and listeners.
type Status struct {
	Listeners []ListenerStatus
	Trunks    []TrunkStatus
}

// ListenerStatus describes a listener.
type ListenerStatus struct {
	Scope            string
	Addr             netip.AddrPort
	Waiting, Backlog int
}

// TrunkStatus describes a trunk.
type TrunkStatus struct {
	ID             uint64
	Scope, Device  string
	Dialer, Shared bool
	Local, Remote  netip.AddrPort
	Streams        []StreamStatus
}

// StreamStatus describes a stream.
type StreamStatus struct {
	ID            uint32
	State         string
	Local, Remote netip.AddrPort
	Unread        int
}

// Status describes the engine's trunks and listeners, and those of the engines made from it by With.
func (e *Engine) Status() (s Status) {
	for key := range e.live.Range {
		switch v := key.(type) {
		case *Listener:
			s.Listeners = append(s.Listeners, ListenerStatus{v.engine.scope, v.Addr(), len(v.ready), v.cfg.Backlog})
		case *Conn:
			v.mu.Lock()
			stream := StreamStatus{ID: v.StreamID(), State: "open", Local: v.info.Local, Remote: v.info.Remote}
			s.Trunks = append(s.Trunks, TrunkStatus{v.trunk, v.engine.scope, v.info.Device, v.dialer, false, stream.Local, stream.Remote, []StreamStatus{stream}})
			v.mu.Unlock()
		}
	}
	return s
}
