package tcplink

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/internal/deadline"
	"github.com/rdmanet/rdmanet/internal/os/sockets"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

const (
	// MinLobby is the least room for dialers that have yet to state their
	// request, so that a small backlog does not let one of them block the rest.
	MinLobby = 64

	// lobbyGrace is how long a dialer keeps its place in a full lobby.
	lobbyGrace = time.Second

	// acceptPause follows a failed accept, such as for want of descriptors.
	acceptPause = 50 * time.Millisecond
)

// A listener accepts TCP connections into a lobby, where a goroutine for each
// reads its request and queues it for Next.
type listener struct {
	greeter  Greeter
	patience time.Duration // how long a request waits for room in requests
	tcp      *net.TCPListener
	addr     netip.AddrPort

	ctx      context.Context // ends with Close
	cancel   context.CancelFunc
	running  sync.WaitGroup
	requests chan fabric.Request
	places   chan struct{} // holds a token for each guest

	mu    sync.Mutex // guards lobby
	lobby []*guest   // oldest first
}

// A guest is a connection in the lobby.
type guest struct {
	since time.Time
	evict context.CancelFunc
}

// A Greeter reads the request on a new connection, which the request then owns. It
// returns nil to have the connection closed, and soon after ctx has ended.
type Greeter func(ctx context.Context, conn *net.TCPConn) fabric.Request

// Listen binds a TCP port with lc. A request that finds the backlog full for longer
// than patience is rejected.
func Listen(lc net.ListenConfig, addr netip.AddrPort, opts fabric.Options, patience time.Duration, greeter Greeter) (fabric.Listener, error) {
	network := "tcp"
	if addr.Addr().Is4() {
		network = "tcp4"
	} else if opts.V6Only {
		network = "tcp6"
	}
	lc.SetMultipathTCP(false) // its sockets lack TCP_MAXSEG and MSG_EOR
	tcp, err := lc.Listen(sockets.PlainTCP(context.Background()), network, addr.String())
	if err != nil {
		return nil, Bare(err)
	}
	l := &listener{
		greeter:  greeter,
		patience: patience,
		tcp:      tcp.(*net.TCPListener),
		addr:     netip.AddrPortFrom(addr.Addr(), Unmapped(tcp.Addr()).Port()),
		requests: make(chan fabric.Request, opts.Backlog),
		places:   make(chan struct{}, max(opts.Backlog, MinLobby)),
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.running.Go(l.acceptAll)
	return l, nil
}

func (l *listener) Addr() netip.AddrPort { return l.addr }

func (l *listener) Next() (fabric.Request, error) {
	select {
	case r := <-l.requests:
		if l.ctx.Err() == nil {
			return r, nil
		}
		r.Reject(nil)
	case <-l.ctx.Done():
	}
	return nil, net.ErrClosed
}

func (l *listener) Close() error {
	l.cancel()
	err := l.tcp.Close()
	l.running.Wait()
	for {
		select {
		case r := <-l.requests:
			r.Reject(nil)
		default:
			return Bare(err)
		}
	}
}

func (l *listener) acceptAll() {
	for {
		conn, err := l.tcp.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		l.takePlace()
		ctx, evict := context.WithCancel(l.ctx)
		g := &guest{since: time.Now(), evict: evict}
		l.mu.Lock()
		l.lobby = append(l.lobby, g)
		l.mu.Unlock()
		l.running.Go(func() {
			defer l.leave(g)
			l.greet(ctx, conn)
		})
	}
}

// takePlace waits for room in the lobby, and makes it at the expense of the
// oldest guest once that has had its grace. Close empties the lobby.
func (l *listener) takePlace() {
	l.mu.Lock()
	if len(l.lobby) == cap(l.places) {
		oldest := l.lobby[0]
		eviction := time.AfterFunc(lobbyGrace-time.Since(oldest.since), oldest.evict)
		defer eviction.Stop()
	}
	l.mu.Unlock()
	l.places <- struct{}{}
}

func (l *listener) leave(g *guest) {
	g.evict()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lobby = slices.DeleteFunc(l.lobby, func(other *guest) bool { return other == g })
	<-l.places
}

// greet reads conn's request and queues it, or else closes conn.
func (l *listener) greet(ctx context.Context, conn *net.TCPConn) {
	r := l.greeter(ctx, conn)
	if r == nil {
		conn.Close()
		return
	}
	select {
	case l.requests <- r: // even if it has been evicted, since it needs its place no longer
		return
	default:
	}
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	defer deadline.AfterRunning(l.patience, giveUp).Stop()
	select {
	case l.requests <- r:
	case <-ctx.Done():
		r.Reject(nil)
	}
}
