package policy

import (
	"context"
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

// keepPort owns l's port until ctx ends. It opens that if rdma has none.
func (l *Listener) keepPort(ctx context.Context, rdma rdmaSide) {
	port := rdma.port
	if port == nil {
		port = l.reopen(ctx, rdma)
	}
	if port != nil {
		<-ctx.Done()
		l.setPort(nil)
		_ = port.release() // the port is free either way
	}
}

// reopen returns a new port of l's, or nil once ctx has ended.
func (l *Listener) reopen(ctx context.Context, rdma rdmaSide) *enginePort {
	for pause := firstReopenPause; ; pause = min(2*pause, lastReopenPause) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
		l.mu.Lock()
		rdma.opts.Inherited = l.shared
		l.mu.Unlock()
		port, err := rdma.open(rdma.opts)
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
	if l.port = port; port != nil && l.shared {
		port.Share()
	}
	l.lookAgain()
}

// UseTCPAlone ends the RDMA side for good, if l is on "auto".
func (l *Listener) UseTCPAlone(reason error) {
	if l.guarded {
		l.log.Warn("listening on TCP alone", zap.Stringer("local", l.addr), zap.Error(reason))
		l.stopRDMA()
	}
}
