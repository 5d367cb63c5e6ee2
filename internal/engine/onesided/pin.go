package onesided

import (
	"cmp"
	"context"
	"sync"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A pin is the registration of a region, or of a part of it, on one connection. It is
// registered anew for each link.
type pin struct {
	m      *Memory
	region *Region // nil for the scratch area
	mem    []byte
	access fabric.Access
	close  func() error // ends it for good, once; called without the connection's lock

	// mu is held while the pin is registered or deregistered, and guards the next two.
	mu         sync.Mutex
	deregister func() error // nil without a registration
	closed     bool

	// The connection's lock guards these.
	registered    bool // for the present link, with reg and granted
	reg           fabric.Registration
	granted       fabric.Access // access, less what the link cannot serve
	export        *Export       // nil if the pin serves local transfers
	chunks        int           // in flight
	dropped       bool          // no more may start
	closeWhenIdle bool          // the last chunk to complete closes the pin
}

// A localUse names the pin that serves a region's transfers in place.
type localUse struct {
	region *Region
	access fabric.Access // zero or ReadOnly
}

// pin registers mem, which is part of r unless that is nil. It drops the lock meanwhile.
// While there is no link, the registration is left to Attach.
func (m *Memory) pin(r *Region, mem []byte, access fabric.Access) (*pin, error) {
	if m.err != nil {
		return nil, m.err
	}
	p := &pin{m: m, region: r, mem: mem, access: access}
	p.close = sync.OnceValue(p.closeForGood)
	err := r.addPin(p)
	if err != nil {
		return nil, err
	}
	m.pins[p] = struct{}{}
	if m.link == linked {
		err = m.register(p)
	}
	if p.dropped {
		err = errRegionClosed
	}
	if err = cmp.Or(err, m.err); err != nil {
		m.withoutLock(func() { _ = p.close() }) // nothing has used it
		return nil, err
	}
	return p, nil
}

// register registers p for the present link, and drops the lock meanwhile. A failure is
// no error if the link has been lost.
func (m *Memory) register(p *pin) (err error) {
	conn, device := m.conn, m.conn.Info.Device
	var reg fabric.Registration
	var access fabric.Access
	conn.Host.Unlocked(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !p.closed {
			access = p.servable(&conn, device)
			reg, err = p.region.register(conn.Endpoint, p.mem, access)
			p.deregister = reg.Close
		}
		if err != nil {
			p.deregister = nil
		}
	})
	switch {
	case m.link == unlinked && m.err == nil:
		return nil
	case err == nil:
		p.registered, p.reg, p.granted = true, reg, access
	}
	return err
}

// servable returns the access of p that the link of conn may serve. p.mu is held.
func (p *pin) servable(conn *Connection, device string) fabric.Access {
	if p.access&fabric.RemoteAtomic != 0 && (!conn.Atomics || !p.region.atomics.admit(p, device)) {
		return p.access &^ fabric.RemoteAtomic
	}
	return p.access
}

// withdraw takes p out of use, and returns once it may be closed.
func (p *pin) withdraw() {
	m := p.m
	m.lock()
	defer m.unlock()
	p.dropped = true
	m.failJobs(errRegionClosed, func(op *Op) bool { return op.pin == p })
	if p.export != nil {
		m.revoke(p.export)
		m.changed.Wake() // Export may be waiting
	}
	m.await(WithdrawTimeout, func() bool { return p.chunks == 0 && (p.export == nil || !p.export.mayBeInUse()) })
	if p.chunks > 0 && m.link == linked {
		// Left running, a write could carry the memory's next contents to the peer.
		m.conn.Host.Abort(fabric.Failure(syscall.ECONNABORTED, "a region was closed during a transfer that did not end"))
	}
	for p.chunks > 0 {
		m.awaitChange(context.Background())
	}
}

// unregister ends p's registration, if it has one. It is called without the connection's lock.
func (p *pin) unregister(forGood bool) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.deregister != nil {
		err = p.deregister()
	}
	if p.access&fabric.RemoteAtomic != 0 {
		p.region.atomics.suspend(p)
	}
	p.deregister, p.closed = nil, p.closed || forGood
	return err
}

func (p *pin) closeForGood() error {
	err := p.unregister(true)
	p.region.removePin(p)

	m := p.m
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.pins, p)
	if use := (localUse{p.region, p.access}); m.local[use] == p {
		delete(m.local, use)
	}
	return err
}
