package sim

import (
	"math/rand/v2"
	"slices"
	"time"
)

// A lane is a line of things that a device does in order. Nothing orders one
// lane against another. Network.mu guards it, and is held while an action runs.
type lane struct {
	net     *Network
	actions []action
}

type action struct {
	at time.Time
	do func()
}

// add has do run after at least the given delay.
func (l *lane) add(delay time.Duration, do func()) {
	a := action{do: do}
	if delay > 0 {
		a.at = time.Now().Add(delay)
	}
	if l.actions = append(l.actions, a); len(l.actions) > 1 {
		return
	}
	if l.net.cfg.Mode == Manual {
		l.net.busy = append(l.net.busy, l)
	} else {
		go l.run()
	}
}

func (l *lane) run() {
	for more := true; more; {
		l.net.mu.Lock()
		if at := l.actions[0].at; !at.IsZero() {
			l.net.unlocked(func() { time.Sleep(time.Until(at)) })
		}
		more = l.step()
		l.net.mu.Unlock()
	}
}

// step runs the first action, and reports whether there is another.
func (l *lane) step() bool {
	l.actions[0].do()
	l.actions = slices.Delete(l.actions, 0, 1)
	return len(l.actions) > 0
}

func (n *Network) unlocked(f func()) {
	n.mu.Unlock()
	defer n.mu.Lock()
	f()
}

// Step does one of the things that a Manual network has pending, chosen by
// rng, and reports whether there was any. Only one goroutine may call it.
func (n *Network) Step(rng *rand.Rand) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.busy) == 0 {
		return false
	}
	if i := rng.IntN(len(n.busy)); !n.busy[i].step() {
		n.busy = slices.Delete(n.busy, i, i+1)
	}
	return true
}
