package onesided

import (
	"errors"
	"fmt"
	"sync"
)

// An atomic is atomic only among the operations of one device. If two peers reached a lock through
// two cards, or through a card and soft, both could take it. So one device at a time serves the
// atomics on a region, and the grants of connections on any other go without them.

var errOtherDevice = fmt.Errorf("%w: atomics on this memory are served by another device of its owner's than this connection uses, "+
	"and two devices are not atomic against each other", errors.ErrUnsupported)

// noAtomics returns the error for a connection without atomics. why is empty unless this end is the cause.
func noAtomics(why string) error {
	if why == "" {
		return errNoAtomics
	}
	return fmt.Errorf("%w: %s", errNoAtomics, why)
}

// An atomicsGate decides which of a region's pins may serve atomics. The zero value is ready.
type atomicsGate struct {
	mu sync.Mutex // guards the rest; no other lock is taken under it

	// home is the device of the first of pins. Connections that an outage has moved come back
	// to it, so it keeps the atomics meanwhile, unless there is only one connection.
	home string
	pins map[*pin]atomicsUse // that have been exported with the right
}

type atomicsUse struct {
	serving bool
	device  string // if serving; empty for soft
}

// admit reports whether p may serve atomics through device. If so, it does until suspend or remove.
func (g *atomicsGate) admit(p *pin, device string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.pins) == 0 {
		g.home, g.pins = device, map[*pin]atomicsUse{}
	}
	admitted := true
	for other, use := range g.pins {
		if use.serving && use.device != device || other.m != p.m && device != g.home {
			admitted = false
		}
	}
	g.pins[p] = atomicsUse{admitted, device}
	return admitted
}

// suspend is called when p has been deregistered.
func (g *atomicsGate) suspend(p *pin) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, ok := g.pins[p]; ok {
		g.pins[p] = atomicsUse{}
	}
}

// remove is called when p has been closed.
func (g *atomicsGate) remove(p *pin) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.pins, p)
}
