package policy

import (
	"errors"
	"net"
	"os"
	"time"
)

// This file serves a TCP port that other processes may accept from too, as after a listener has
// been handed to a successor. A connection that this process takes from the kernel is lost to
// them. So none is accepted ahead of the program: its own call of Accept goes to the kernel.

// longAgo is a deadline that interrupts the TCP listener's Accept, which then loses nothing.
var longAgo = time.Unix(1, 0)

// stuckAccept is how long that may take. os/exec leaves the socket in blocking mode until the successor
// calls FileListener, and no deadline then ends an accept whose connection another process has taken.
const stuckAccept = 5 * time.Millisecond

// Share is called before the descriptor of l's TCP listener may reach another process or listener.
// It reports whether that would get its share of l's clients, as it does only on "auto".
func (l *Listener) Share() bool {
	if !l.guarded {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.shared {
		return true
	}
	l.shared = true
	_ = l.tcp.SetDeadline(longAgo) // it stops feed, and fails only for a closed listener
	if l.port != nil {
		l.port.Share()
	}
	l.lookAgain()
	return true
}

// acceptShared waits for a connection of either side. It returns neither one nor an error
// if the caller should look again.
func (l *Listener) acceptShared(next turn) (Conn, error) {
	select {
	case l.kernelTurn <- struct{}{}:
		defer func() { <-l.kernelTurn }()
	case <-next.attention:
		return Conn{}, nil
	}
	var streamReady <-chan struct{}
	if next.port != nil {
		if c := next.port.TryAccept(); c != nil {
			return newStream(c, l.target.family, l.log, "accepted"), nil
		}
		streamReady = next.port.Ready()
	}
	a := l.acceptTCPUntil(next.attention, streamReady)
	if errors.Is(a.Err, os.ErrDeadlineExceeded) || errors.Is(a.Err, net.ErrClosed) || l.checkIfClaimed(a) {
		return Conn{}, nil
	}
	return l.acceptedTCP(a)
}

// acceptTCPUntil accepts from TCP, and times out when either channel can be received from.
// The caller has the kernel's turn.
func (l *Listener) acceptTCPUntil(attention, streamReady <-chan struct{}) Accepted {
	if l.inKernel == nil {
		_ = l.tcp.SetDeadline(time.Time{}) // these fail only for a closed listener
		result := make(chan Accepted, 1)
		l.inKernel = result
		go func() { result <- l.tcp.Accept() }()
	}
	var stuck <-chan time.Time
	for {
		select {
		case a := <-l.inKernel:
			l.inKernel = nil
			return a
		case <-stuck:
			return Accepted{Err: os.ErrDeadlineExceeded}
		case <-attention:
		case <-streamReady:
		}
		attention, streamReady = nil, nil
		_ = l.tcp.SetDeadline(longAgo)
		if l.ctx.Err() == nil { // or else no later call would get the connection
			stuck = time.After(stuckAccept)
		}
	}
}
