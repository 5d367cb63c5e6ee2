package rdmanet

import (
	"context"
	"net"
	"time"

	"github.com/rdmanet/rdmanet/internal/policy"
)

// Dial connects to address on the named network, as [net.Dial] does. On "rdma",
// "verbs" and "soft" the result is a [*Conn].
func Dial(network, address string) (net.Conn, error) {
	var d Dialer
	return d.Dial(network, address)
}

// DialTimeout is [Dial] with a time limit, which includes name resolution.
func DialTimeout(network, address string, timeout time.Duration) (net.Conn, error) {
	d := Dialer{Timeout: timeout}
	return d.Dial(network, address)
}

// A Dialer holds options for connecting. The zero value works, and its methods
// are safe for concurrent use.
type Dialer struct {
	// Network, if set, replaces a network argument of "tcp", "tcp4" or "tcp6",
	// and keeps its 4 or 6. It is for clients such as net/http, which always
	// pass "tcp" to their dial hook. A scheme in the address still wins.
	Network string

	// Timeout bounds a dial, name resolution included. Zero leaves it to the
	// system, which may take minutes to give up on a silent host.
	Timeout time.Duration

	// LocalAddr is the address to dial from, a [*net.TCPAddr] on this package's
	// networks. Nil leaves the choice to the system.
	LocalAddr net.Addr

	// Resolver looks up names. Nil means [net.DefaultResolver].
	Resolver *net.Resolver

	// RDMAAddress, on "auto", maps the host and port dialled to the peer's host
	// and port on the fabric, such as "node7:80" to "node7-ib:80". An empty
	// result means that the peer has no RDMA. TCP uses the original.
	RDMAAddress func(hostport string) string

	// OnFallback, on "auto", is called before a dial returns a TCP connection,
	// with the host and port dialled and the reason why RDMA was not used.
	OnFallback func(address string, reason error)

	Config
}

// Dial is [Dialer.DialContext] with a background context.
func (d *Dialer) Dial(network, address string) (net.Conn, error) {
	return d.DialContext(context.Background(), network, address)
}

// DialAddr dials an address that comes without a network argument, as it does
// in the dial hooks of gRPC and MySQL. The network is the address's scheme, or
// else d.Network, or else TCP.
func (d *Dialer) DialAddr(ctx context.Context, address string) (net.Conn, error) {
	return d.DialContext(ctx, "tcp", address)
}

// DialContext connects to address on the named network. Once it has returned,
// ctx has no effect on the connection.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	c, err := policy.Dialer{
		Network: d.Network, Timeout: d.Timeout, LocalAddr: d.LocalAddr, Resolver: d.Resolver,
		RDMAAddress: d.RDMAAddress, OnFallback: d.OnFallback, Config: policy.Config(d.Config),
	}.Dial(ctx, network, address)
	return netConn(c, err)
}
