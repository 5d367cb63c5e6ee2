package onesided

import (
	"maps"
	"slices"
	"sync"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file lets streams send from a region, with or without remote memory.

// A Borrower is a connection that reads a region for the length of one call.
type Borrower interface {
	// RegionClosed asks it to end that call. No lock is held.
	RegionClosed()
}

// Lend keeps r's memory and sources in place until b calls Return. A borrower has one
// loan at a time.
func (r *Region) Lend(b Borrower) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.Err(); err != nil {
		return err
	}
	r.borrowers[b] = struct{}{}
	r.loans.Add(1)
	return nil
}

// Return says that neither b nor its device reads r any more.
func (r *Region) Return(b Borrower) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.borrowers, b)
	r.loans.Done()
}

func (r *Region) recallLoans() {
	r.mu.Lock()
	borrowers := slices.Collect(maps.Keys(r.borrowers))
	r.mu.Unlock()
	for _, b := range borrowers {
		b.RegionClosed()
	}
}

// A source is the registration from which all the endpoints of one protection domain
// send. It lasts until the region or the domain closes, and gives no peer any right.
type source struct {
	once  sync.Once // sets the next three fields
	key   uint32
	err   error
	close func() error // deregisters, once

	ready bool // the region's lock guards it
}

// SourceKey returns the key of r's source in d, if it has one there. It never waits.
func (r *Region) SourceKey(d *fabric.Domain) (key uint32, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := r.sources[d]; s != nil && s.ready {
		return s.key, true
	}
	return 0, false
}

// MakeSource returns the key of r's source in the domain of ep, and registers r there
// if need be. That takes as long as the kernel needs to read in and pin every page.
func (r *Region) MakeSource(ep fabric.Endpoint) (key uint32, err error) {
	r.life.RLock()
	defer r.life.RUnlock()
	d := ep.Domain()
	r.mu.Lock()
	s := r.sources[d]
	if s == nil {
		s = new(source)
		r.sources[d] = s
	}
	r.mu.Unlock()
	s.once.Do(func() { s.err = r.registerSource(s, ep) })
	return s.key, s.err
}

func (r *Region) registerSource(s *source, ep fabric.Endpoint) error {
	d := ep.Domain()
	var reg fabric.Registration
	err := r.Err()
	if err == nil {
		reg, err = r.register(ep, r.mem, fabric.ReadOnly)
	}
	if err != nil {
		r.forgetSource(d) // so that the next call tries again
		return err
	}
	// With the domain's queue pairs gone, a failure exposes nothing.
	cancel := d.OnClose(func() { _ = s.close() })
	s.close = sync.OnceValue(func() error {
		defer cancel()
		defer r.forgetSource(d)
		return reg.Close()
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	s.key, s.ready = reg.Key, true
	return nil
}

func (r *Region) forgetSource(d *fabric.Domain) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.sources, d)
}
