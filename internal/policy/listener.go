package policy

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/deadline"
	"github.com/rdmanet/rdmanet/internal/fifo"
)

// A Listener accepts streams of the engine, and the sockets of a TCP listener if it has
// one. It then serves TCP whether or not RDMA works. Its owner must close it.
//
// Accept waits in the engine, so a stream passes through no other goroutine. Whatever
// else may end that wait closes the channel attention.
type Listener struct {
	target   target
	addr     *net.TCPAddr
	log      *zap.Logger
	tcp      TCPListener     // may be nil
	guarded  bool            // streams need a proof over tcp
	ctx      context.Context // ends when l is closed
	cancel   context.CancelFunc
	stopRDMA context.CancelFunc // ends keepPort
	workers  sync.WaitGroup     // feed, check and keepPort
	demand   chan struct{}      // has a token when feed should look again

	// kernelTurn has a token while somebody accepts from tcp: feed, or once the port is shared a call of Accept.
	kernelTurn chan struct{}
	inKernel   chan Accepted // gets the result of an accept that is under way on a shared port; the token guards it

	mu        sync.Mutex  // guards the rest
	port      *enginePort // nil while l serves TCP alone
	shared    bool        // other processes may accept from tcp
	deadline  *deadline.Deadline
	waiting   fifo.Queue[Accepted] // what TCP has given, until Accept takes it
	tcpIsNext bool                 // the engine had the last turn, so that neither side starves the other
	attention chan struct{}        // closed while l is closed, the deadline has passed, or a result is waiting
}

func newListener(t target, addr *net.TCPAddr, port *enginePort, log *zap.Logger) *Listener {
	l := &Listener{target: t, addr: addr, log: log, port: port, attention: make(chan struct{})}
	l.demand, l.kernelTurn = make(chan struct{}, 1), make(chan struct{}, 1)
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.deadline = deadline.New(&l.mu, l.updateAttention)
	return l
}

// updateAttention is called, with the lock, after each change of what attention stands for.
func (l *Listener) updateAttention() {
	l.setAttention(l.ctx.Err() != nil || l.deadline.Passed() || l.waiting.Len() > 0)
}

// lookAgain is called, with the lock, after a change that feed and each Accept must see.
func (l *Listener) lookAgain() {
	l.setAttention(true)
	l.updateAttention()
	l.wakeFeeder()
}

func (l *Listener) setAttention(needed bool) {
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
		next, err := l.nextTurn(triedEngine)
		switch {
		case err != nil:
			return Conn{}, l.opError("accept", err)
		case next.tcp != nil:
			return l.acceptedTCP(*next.tcp)
		case next.shared:
			if c, err := l.acceptShared(next); err != nil || c != (Conn{}) {
				return c, err
			}
			continue
		case next.port != nil:
			c, err := next.port.AcceptUntil(next.attention)
			if err == nil {
				return newStream(c, l.target.family, l.log, "accepted"), nil
			}
			if l.tcp == nil && !errors.Is(err, os.ErrDeadlineExceeded) {
				return Conn{}, l.opError("accept", err)
			}
		}
		<-next.attention // which is closed already, unless there is no RDMA
	}
}

func (l *Listener) acceptedTCP(a Accepted) (Conn, error) {
	if entry := l.log.Check(zap.InfoLevel, "accepted TCP, which the peer dialled"); entry != nil && a.Err == nil {
		entry.Write(zap.Stringer("local", net.TCPAddrFromAddrPort(a.Local)), zap.Stringer("remote", net.TCPAddrFromAddrPort(a.Remote)))
	}
	return Conn{Socket: a.Conn}, a.Err
}

// A turn is what an Accept does next: return TCP's result, or else wait for the engine
// until attention is closed.
type turn struct {
	tcp       *Accepted
	port      *enginePort // may be nil
	shared    bool        // wait for TCP too
	attention <-chan struct{}
}

func (l *Listener) nextTurn(triedEngine bool) (turn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.ctx.Err() != nil:
		return turn{}, net.ErrClosed
	case l.deadline.Passed():
		return turn{}, os.ErrDeadlineExceeded
	case l.waiting.Len() > 0 && (l.tcpIsNext || triedEngine):
		a := l.waiting.Pop()
		l.tcpIsNext = false
		l.updateAttention()
		l.wakeFeeder()
		return turn{tcp: &a}, nil
	}
	l.tcpIsNext = true
	return turn{port: l.port, shared: l.shared, attention: l.attention}, nil
}

// SetDeadline sets the deadline of Accept.
func (l *Listener) SetDeadline(t time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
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
	wasClosed, port := l.ctx.Err() != nil, l.port
	l.cancel()
	l.deadline.Stop()
	l.updateAttention()
	l.mu.Unlock()
	if wasClosed {
		return l.opError("close", net.ErrClosed)
	}
	if l.tcp != nil {
		return l.closeTCP()
	}
	err := port.release()
	if err != nil {
		return l.opError("close", err)
	}
	return nil
}

// closeTCP also waits for keepPort to release the port.
func (l *Listener) closeTCP() error {
	err := l.tcp.Close()
	l.kernelTurn <- struct{}{} // whoever has it may add a worker
	if l.inKernel != nil {
		l.queue(<-l.inKernel)
		l.inKernel = nil
	}
	<-l.kernelTurn
	l.workers.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.waiting.Len() > 0 {
		if a := l.waiting.Pop(); a.Err == nil {
			Conn{Socket: a.Conn}.Reset()
		}
	}
	return err
}

func (l *Listener) opError(op string, err error) error {
	return OpError(op, l.target.network, nil, l.addr, err)
}
