package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/deadline"
)

// A Listener accepts streams of the engine, and the sockets of a TCP listener if it has
// one. If RDMA then fails, which the engine logs, it carries on with TCP. Its owner must
// close it.
//
// Accept waits in the engine, so a stream passes through no other goroutine. Whatever
// else may end that wait closes the channel attention.
type Listener struct {
	target target
	addr   *net.TCPAddr
	log    *zap.Logger
	port   *enginePort
	tcp    TCPListener // may be nil
	feeder sync.WaitGroup

	mu        sync.Mutex // guards the rest
	closed    bool
	deadline  *deadline.Deadline
	waiting   *tcpResult    // what the feeder has got from TCP, until Accept takes it
	taken     sync.Cond     // wakes the feeder
	tcpIsNext bool          // the engine had the last turn, so that neither side starves the other
	attention chan struct{} // closed while l is closed, the deadline has passed, or a result is waiting
}

type tcpResult struct {
	conn          Socket
	local, remote fmt.Stringer
	err           error
}

func newListener(t target, port *enginePort, log *zap.Logger) *Listener {
	l := &Listener{target: t, addr: net.TCPAddrFromAddrPort(port.Addr()), log: log, port: port, attention: make(chan struct{})}
	l.taken.L = &l.mu
	l.deadline = deadline.New(&l.mu, l.updateAttention)
	return l
}

// addTCP makes l own tcp, and accept from it too. It precedes l's other methods.
func (l *Listener) addTCP(tcp TCPListener) {
	l.tcp, l.addr = tcp, net.TCPAddrFromAddrPort(tcp.AddrPort())
	l.feeder.Go(l.feed)
}

// feed accepts from TCP, one connection ahead of the program.
func (l *Listener) feed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.closed {
		if l.waiting != nil {
			l.taken.Wait()
			continue
		}
		var r tcpResult
		l.mu.Unlock()
		r.conn, r.local, r.remote, r.err = l.tcp.Accept()
		l.mu.Lock()
		l.waiting = &r
		l.updateAttention()
	}
}

// updateAttention is called, with the lock, after each change of what attention stands for.
func (l *Listener) updateAttention() {
	needed := l.closed || l.deadline.Passed() || l.waiting != nil
	select {
	case <-l.attention:
		if !needed {
			l.attention = make(chan struct{})
		}
	default:
		if needed {
			close(l.attention)
		}
	}
}

// Accept returns the next connection.
func (l *Listener) Accept() (Conn, error) {
	for triedEngine := false; ; triedEngine = true {
		tcp, attention, err := l.next(triedEngine)
		if err != nil {
			return Conn{}, l.opError("accept", err)
		}
		if tcp != nil {
			if tcp.err == nil {
				l.log.Info("accepted TCP, which the peer dialled", zap.Stringer("local", tcp.local), zap.Stringer("remote", tcp.remote))
			}
			return Conn{Socket: tcp.conn}, tcp.err
		}
		c, err := l.port.AcceptUntil(attention)
		switch {
		case err == nil:
			return newStream(c, l.target.family, l.log, "accepted"), nil
		case l.tcp == nil && !errors.Is(err, os.ErrDeadlineExceeded):
			return Conn{}, l.opError("accept", err)
		}
		<-attention // which is closed already, unless RDMA has failed
	}
}

// next returns the error that ends an Accept, or TCP's result if it is TCP's turn, or else
// the channel that ends a wait for the engine.
func (l *Listener) next(triedEngine bool) (tcp *tcpResult, attention <-chan struct{}, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.closed:
		return nil, nil, net.ErrClosed
	case l.deadline.Passed():
		return nil, nil, os.ErrDeadlineExceeded
	case l.waiting != nil && (l.tcpIsNext || triedEngine):
		tcp, l.waiting, l.tcpIsNext = l.waiting, nil, false
		l.updateAttention()
		l.taken.Signal()
		return tcp, nil, nil
	}
	l.tcpIsNext = true
	return nil, l.attention, nil
}

// SetDeadline sets the deadline of Accept.
func (l *Listener) SetDeadline(t time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return l.opError("set", net.ErrClosed)
	}
	l.deadline.Set(t)
	l.updateAttention()
	return nil
}

// Addr returns the address listened on, a *net.TCPAddr.
func (l *Listener) Addr() net.Addr { return l.addr }

// Port returns the port of that address.
func (l *Listener) Port() int { return l.addr.Port }

// Close interrupts Accept, and resets the connections that were never accepted.
func (l *Listener) Close() error {
	l.mu.Lock()
	wasClosed := l.closed
	l.closed = true
	l.deadline.Stop()
	l.updateAttention()
	l.taken.Signal()
	l.mu.Unlock()
	if wasClosed {
		return l.opError("close", net.ErrClosed)
	}
	tcpErr := l.closeTCP()
	portErr := l.port.release()
	if portErr != nil {
		portErr = l.opError("close", portErr)
	}
	return cmp.Or(tcpErr, portErr)
}

func (l *Listener) closeTCP() error {
	if l.tcp == nil {
		return nil
	}
	err := l.tcp.Close()
	l.feeder.Wait()
	// With l closed and the feeder gone, nothing changes l.waiting.
	if r := l.waiting; r != nil && r.err == nil {
		Conn{Socket: r.conn}.Reset()
	}
	return err
}

func (l *Listener) opError(op string, err error) error {
	return OpError(op, l.target.network, nil, l.addr, err)
}
