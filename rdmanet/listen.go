package rdmanet

import (
	"context"
	"net"
	"runtime"
	"time"

	"github.com/rdmanet/rdmanet/internal/policy"
)

// Listen listens on address on the named network, as [net.Listen] does. On
// "rdma", "verbs" and "soft", Accept returns a [*Conn]. The listener has the
// method SetDeadline of [*net.TCPListener].
func Listen(network, address string) (net.Listener, error) {
	var lc ListenConfig
	return lc.Listen(context.Background(), network, address)
}

// A ListenConfig holds options for listening. The zero value works.
type ListenConfig struct {
	// Backlog is how many connections may wait for Accept. As on TCP, a dial beyond that
	// waits for a place. Zero means 1024, and the most is 65536. It does not apply to TCP.
	Backlog int

	// ReusePort lets other listeners that set it have the same address, as SO_REUSEPORT does.
	// On "auto" and "tcp" they may be of other processes of the same user. On the other
	// networks they must be of this process.
	ReusePort bool

	Config
}

// Listen listens on address on the named network. ctx bounds only name resolution.
func (lc *ListenConfig) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	config := policy.ListenConfig{Backlog: lc.Backlog, ReusePort: lc.ReusePort, Config: policy.Config(lc.Config)}
	l, err := config.Listen(ctx, network, address)
	if err != nil {
		return nil, err
	}
	if socket, ok := l.(policy.SocketListener); ok {
		return socket.Listener, nil
	}
	return closeWhenDropped(l.(*policy.Listener)), nil
}

// A listenerHandle is the application's reference to a listener. The listener's own
// goroutines do not refer to it, so the collector can tell when it has been dropped.
type listenerHandle struct {
	l       *policy.Listener
	cleanup runtime.Cleanup
}

// closeWhenDropped returns a handle that closes l once nothing refers to it, as
// happens to a socket.
func closeWhenDropped(l *policy.Listener) net.Listener {
	h := &listenerHandle{l: l}
	h.cleanup = runtime.AddCleanup(h, func(l *policy.Listener) { go l.Close() }, l) // cleanups must not block
	return h
}

func (h *listenerHandle) Accept() (net.Conn, error) {
	defer runtime.KeepAlive(h)
	return netConn(h.l.Accept())
}

func (h *listenerHandle) Close() error {
	defer runtime.KeepAlive(h)
	h.cleanup.Stop()
	return h.l.Close()
}

func (h *listenerHandle) SetDeadline(t time.Time) error {
	defer runtime.KeepAlive(h)
	return h.l.SetDeadline(t)
}

func (h *listenerHandle) Addr() net.Addr { return h.l.Addr() }
