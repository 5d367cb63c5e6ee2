package nethook

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/deadline"
	"github.com/rdmanet/rdmanet/rdmanet"
)

// A Listener stands behind a *net.TCPListener. Its owner must close it.
type Listener struct {
	rdma     *rdmaListener
	tcp      *feeder // nil in the mode RDMAAlone
	deadline *deadline.Accept
	logger   *zap.Logger
	closing  atomic.Bool   // set by the first Close
	closed   chan struct{} // closed by it
}

func newListener(rdma *rdmaListener, logger *zap.Logger) *Listener {
	return &Listener{rdma: rdma, logger: logger, deadline: deadline.NewAccept(), closed: make(chan struct{})}
}

// AddTCP makes l own the program's listening socket, and accept from it too. It must
// precede l's other methods.
func (l *Listener) AddTCP(tcp Acceptor) { l.tcp = startFeeder(tcp) }

// Port returns the port that l listens on.
func (l *Listener) Port() uint16 { return l.rdma.key.addr.Port() }

// Accept returns a [*Conn], or a connection of the TCP listener.
func (l *Listener) Accept() (Accepted, error) {
	passed, err := l.deadline.Begin()
	if err != nil {
		return nil, err
	}
	var fromTCP chan acceptResult
	if l.tcp != nil {
		fromTCP = l.tcp.results
	}
	for fromRDMA := l.rdma.results; ; {
		select {
		case r := <-fromTCP:
			return r.conn, r.err
		case r := <-fromRDMA:
			if r.err == nil {
				return newConn(r.conn.(*rdmanet.Conn), nil), nil
			}
			if l.tcp == nil {
				return nil, cause(r.err)
			}
			fromRDMA = nil // the library has logged its failure, and TCP carries on
		case <-passed:
			return nil, os.ErrDeadlineExceeded
		case <-l.closed:
			return nil, net.ErrClosed
		}
	}
}

// LogTCP records that Accept has returned a connection of the TCP listener.
func (l *Listener) LogTCP(local, remote fmt.Stringer) {
	l.logger.Info("accepted TCP, which the peer dialled", zap.Stringer("local", local), zap.Stringer("remote", remote))
}

// SetDeadline sets the deadline of Accept.
func (l *Listener) SetDeadline(t time.Time) error { return l.deadline.Set(t) }

// Close closes l, and interrupts Accept.
func (l *Listener) Close() error {
	if l.closing.Swap(true) {
		return net.ErrClosed
	}
	l.deadline.Close()
	close(l.closed)
	var tcpErr error
	if l.tcp != nil {
		tcpErr = l.tcp.close()
	}
	return cmp.Or(tcpErr, cause(l.rdma.release()))
}

// A feeder turns a listener into a channel, so that Accept can wait for two.
type feeder struct {
	from    Acceptor
	results chan acceptResult
	stop    chan struct{} // closed by close
	stopped chan struct{} // closed when run has returned
}

type acceptResult struct {
	conn Accepted
	err  error
}

func startFeeder(from Acceptor) *feeder {
	f := &feeder{from: from, results: make(chan acceptResult), stop: make(chan struct{}), stopped: make(chan struct{})}
	go f.run()
	return f
}

func (f *feeder) run() {
	defer close(f.stopped)
	for {
		conn, err := f.from.Accept()
		select {
		case f.results <- acceptResult{conn, err}:
		case <-f.stop:
			if err == nil { // reset it, as the kernel does with one that was never accepted
				_ = conn.SetLinger(0)
				_ = conn.Close()
			}
			return
		}
	}
}

// close closes the listener, and waits for the goroutine. It is called once.
func (f *feeder) close() error {
	close(f.stop)
	err := f.from.Close()
	<-f.stopped
	return err
}
