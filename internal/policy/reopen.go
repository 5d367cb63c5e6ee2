package policy

import (
	"time"

	"go.uber.org/zap"
)

// This file gives a Listener that serves TCP its RDMA side, when that could not be opened at
// first. A server may start before its card has a link or an address.

// The pause between two tries doubles from the first of these to the second.
const (
	firstReopenPause = 250 * time.Millisecond
	lastReopenPause  = 4 * time.Second
)

// keepPort owns port until l is closed. If port is nil, it gets one through open.
func (l *Listener) keepPort(port *enginePort, open func() (*enginePort, error)) {
	if port == nil {
		port = l.reopen(open)
	}
	if port != nil {
		<-l.ctx.Done()
		l.setPort(nil)
		_ = port.release() // the port is free either way
	}
}

// reopen returns a new port of l's, or nil once l is closed.
func (l *Listener) reopen(open func() (*enginePort, error)) *enginePort {
	for pause := firstReopenPause; ; pause = min(2*pause, lastReopenPause) {
		select {
		case <-time.After(pause):
		case <-l.ctx.Done():
			return nil
		}
		port, err := open()
		if err == nil {
			l.setPort(port)
			l.log.Warn("listening on RDMA too from now on", zap.Stringer("local", l.addr))
			return port
		}
	}
}

func (l *Listener) setPort(port *enginePort) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.port = port
	l.setAttention(true) // which makes each Accept look again
	l.updateAttention()
	l.wakeFeeder()
}

// HasRDMA reports whether l listens on more than TCP at the moment.
func (l *Listener) HasRDMA() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.port != nil
}
