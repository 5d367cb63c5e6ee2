package iwarp

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/internal/deadline"
	"github.com/rdmanet/rdmanet/internal/fabric"
)

const (
	// minLobby is the least room for dialers that have yet to state their
	// request, so that a small backlog does not let one of them block the rest.
	minLobby = 64

	// lobbyGrace is how long a dialer keeps its place in a full lobby.
	lobbyGrace = time.Second

	// acceptPause follows a failed accept, such as for want of descriptors.
	acceptPause = 50 * time.Millisecond
)

// A listener accepts TCP connections into a lobby, where a goroutine for each
// reads its request and queues it for Next.
type listener struct {
	provider Provider
	opts     fabric.Options
	tcp      *net.TCPListener
	addr     netip.AddrPort

	ctx      context.Context // ends with Close
	cancel   context.CancelFunc
	running  sync.WaitGroup
	requests chan *request
	places   chan struct{} // holds a token for each guest

	mu    sync.Mutex // guards lobby
	lobby []*guest   // oldest first
}

// A guest is a connection in the lobby.
type guest struct {
	since time.Time
	evict context.CancelFunc
}

// Listen binds a TCP port.
func (p Provider) Listen(addr netip.AddrPort, opts fabric.Options) (fabric.Listener, error) {
	network := "tcp"
	if addr.Addr().Is4() {
		network = "tcp4"
	} else if opts.V6Only {
		network = "tcp6"
	}
	lc := net.ListenConfig{KeepAlive: -1, KeepAliveConfig: keepAlive(opts), Control: setTOS(opts.TOS)}
	lc.SetMultipathTCP(false) // its sockets lack TCP_MAXSEG and MSG_EOR
	tcp, err := lc.Listen(context.Background(), network, addr.String())
	if err != nil {
		return nil, bare(err)
	}
	l := &listener{
		provider: p,
		opts:     opts,
		tcp:      tcp.(*net.TCPListener),
		addr:     netip.AddrPortFrom(addr.Addr(), unmapped(tcp.Addr()).Port()),
		requests: make(chan *request, opts.Backlog),
		places:   make(chan struct{}, max(opts.Backlog, minLobby)),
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
			return bare(err)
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
	g, err := awaitGreeting(ctx, conn, requestKey, l.provider.handshakeTimeout())
	if err != nil {
		conn.Close()
		return
	}
	r := &request{provider: l.provider, opts: l.opts, conn: conn, greeting: g}
	if g.unusable() != nil {
		r.Reject(nil)
		return
	}
	select {
	case l.requests <- r: // even if it has been evicted, since it needs its place no longer
		return
	default:
	}
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	defer deadline.AfterRunning(l.provider.handshakeTimeout(), giveUp).Stop()
	select {
	case l.requests <- r:
	case <-ctx.Done():
		r.Reject(nil)
	}
}

// A request is a connection whose dialer awaits the MPA reply.
type request struct {
	provider Provider
	opts     fabric.Options
	conn     *net.TCPConn
	greeting greeting
}

func (r *request) Data() []byte { return r.greeting.data }

func (r *request) Addrs() (local, remote netip.AddrPort) { return addrs(r.conn) }

// SameHost trusts the addresses, which TCP's own handshake has proved.
func (r *request) SameHost() bool {
	local, remote := addrs(r.conn)
	return remote.Addr().IsLoopback() || remote.Addr() == local.Addr()
}

func (r *request) Open() (fabric.Endpoint, error) {
	return newEndpoint(r.provider, r.conn, r.opts, &r.greeting), nil
}

func (r *request) Reject(data []byte) {
	reply := r.provider.reply(r.greeting, data)
	reply.reject = true
	_, _ = r.conn.Write(reply.encode(replyKey)) // a dialer that has left needs no reason
	r.conn.Close()
}
