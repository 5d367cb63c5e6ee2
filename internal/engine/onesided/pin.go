package onesided

import (
	"context"
	"sync"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A pin is the registration of a region, or of a part of it, on one connection.
type pin struct {
	m      *Memory
	region *Region
	access fabric.Access
	reg    fabric.Registration
	close  func() error // deregisters, once; called without the connection's lock

	// The connection's lock guards these.
	export        *Export // nil if the pin serves local transfers
	chunks        int     // in flight
	dropped       bool    // no more may start
	closeWhenIdle bool    // the last chunk to complete closes the pin
}

// A localUse names the pin that serves a region's transfers in place.
type localUse struct {
	region *Region
	access fabric.Access // zero or ReadOnly
}

// pin registers mem, which is part of r. It drops the lock meanwhile.
func (m *Memory) pin(r *Region, mem []byte, access fabric.Access) (*pin, error) {
	if m.err != nil {
		return nil, m.err
	}
	p := &pin{m: m, region: r, access: access}
	p.close = sync.OnceValue(p.deregister)
	m.pins[p] = struct{}{}
	var err error
	m.conn.Host.Unlocked(func() {
		r.life.RLock()
		defer r.life.RUnlock()
		if p.reg, err = r.register(m.conn.Endpoint, mem, access); err == nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.pins[p] = struct{}{}
		}
	})
	switch {
	case err != nil:
		delete(m.pins, p)
		return nil, err
	case p.dropped:
		return nil, errRegionClosed
	case m.err != nil:
		return nil, m.err // the connection's release closes p
	}
	return p, nil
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
	if p.chunks > 0 {
		// Left running, a write could carry the memory's next contents to the peer.
		m.conn.Host.Abort(fabric.Failure(syscall.ECONNABORTED, "a region was closed during a transfer that did not end"))
	}
	for p.chunks > 0 {
		m.awaitChange(context.Background())
	}
}

func (p *pin) deregister() error {
	err := p.reg.Close()
	p.region.mu.Lock()
	delete(p.region.pins, p)
	p.region.mu.Unlock()

	m := p.m
	m.lock()
	defer m.unlock()
	delete(m.pins, p)
	if use := (localUse{p.region, p.access}); m.local[use] == p {
		delete(m.local, use)
	}
	return err
}
