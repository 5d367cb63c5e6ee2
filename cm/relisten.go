package cm

import (
	"fmt"
	"slices"
	"time"
)

// A listening ID can stop hearing requests: when a bond fails over, and when siw
// closes its socket. Its Listener then replaces it with a new one on the same
// address and port. Dials are refused meanwhile.

const (
	// After a failover the address may take a moment to appear on its new port.
	relistenInterval = 100 * time.Millisecond
	relistenAttempts = 100
)

// relisten replaces old, which is one of l's IDs. If that keeps failing, l loses
// the address.
func (l *Listener) relisten(old *ID) {
	if !l.owns(old) || old.replaced.Swap(true) {
		return
	}
	old.Close() // it stays in l.ids, so that l does not count as having no address
	for attempt := 1; l.owns(old); attempt++ {
		id, err := l.newListeningID(old.local)
		if err == nil {
			l.replace(old, id)
			return
		}
		if attempt == relistenAttempts {
			l.lose(old, fmt.Errorf("the listener was cut off, and cannot listen again: %w", err))
			return
		}
		time.Sleep(relistenInterval)
	}
}

func (l *Listener) owns(id *ID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Contains(l.ids, id)
}

// replace puts id in old's place, or closes it if l has been closed.
func (l *Listener) replace(old, id *ID) {
	l.mu.Lock()
	i := slices.Index(l.ids, old)
	if i >= 0 {
		l.ids[i] = id
	}
	l.mu.Unlock()

	// Events that came before id was in l.ids have had no effect on l.
	switch err := id.failure(); {
	case i < 0:
		id.Close()
	case err != nil:
		l.lose(id, err)
	case id.addrChanged.Load():
		go l.relisten(id)
	}
}
