package rdmanet_test

import (
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
	"github.com/rdmanet/rdmanet/rdmanet"
)

// resolveToBothLoopbacks makes every name ::1 and 127.0.0.1, without a socket.
func resolveToBothLoopbacks(t *testing.T) {
	answer := func(c net.Conn) {
		defer c.Close()
		buf := make([]byte, 1024) // a pipe counts as TCP, so two bytes of length come first
		n, _ := c.Read(buf)
		var m dnsmessage.Message
		if n < 2 || m.Unpack(buf[2:n]) != nil {
			return
		}
		q := m.Questions[0]
		var body dnsmessage.ResourceBody = &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}}
		if q.Type == dnsmessage.TypeAAAA {
			body = &dnsmessage.AAAAResource{AAAA: netip.IPv6Loopback().As16()}
		}
		m.Response, m.Authoritative = true, true
		m.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: body}}
		reply, _ := m.Pack() // the look-up reports a bad one
		_, _ = c.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
	}
	old := net.DefaultResolver
	t.Cleanup(func() { net.DefaultResolver = old })
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go answer(server)
		return client, nil
	}}
}

// A firstDialTransport hands its first dial, which is to the preferred family, to a function.
type firstDialTransport struct {
	*sim.Network
	dials atomic.Int32
	first func(ctx context.Context, dial func() (fabric.Endpoint, error)) (fabric.Endpoint, error)
}

func (t *firstDialTransport) Dial(ctx context.Context, local, remote netip.AddrPort, opts fabric.Options) (fabric.Endpoint, error) {
	dial := func() (fabric.Endpoint, error) { return t.Network.Dial(ctx, local, remote, opts) }
	if t.dials.Add(1) == 1 {
		return t.first(ctx, dial)
	}
	return dial()
}

// twoFamilies runs network over a firstDialTransport, and returns a listener with its name.
func twoFamilies(t *testing.T, network string, tr *firstDialTransport) (ln net.Listener, address string) {
	tr.Network = sim.New(sim.Config{})
	if network == "auto" {
		autoOver(t, tr)
	} else {
		t.Cleanup(rdmanet.SetTransport(network, tr))
	}
	resolveToBothLoopbacks(t)
	ln = listen(t, rdmanet.ListenConfig{}, network, ":0")
	return ln, "both.test.:" + portOf(ln)
}

func TestSilentFamilyDoesNotHoldUpTheOther(t *testing.T) {
	t.Cleanup(rdmanet.SetHeadStart(patience))
	for _, network := range []string{"sim", "auto"} {
		t.Run(network, func(t *testing.T) {
			ended := make(chan error, 1)
			ln, address := twoFamilies(t, network, &firstDialTransport{
				first: func(ctx context.Context, _ func() (fabric.Endpoint, error)) (fabric.Endpoint, error) {
					<-ctx.Done()
					ended <- ctx.Err()
					return nil, ctx.Err()
				},
			})
			exchange(t, dial(t, rdmanet.Dialer{}, network, address).(*rdmanet.Conn), accept(t, ln))
			wantErr(t, <-ended, context.Canceled) // and not by its share of the timeout
		})
	}
}

func TestLateFamilyIsNeverAccepted(t *testing.T) {
	connected := make(chan struct{})
	ln, address := twoFamilies(t, "sim", &firstDialTransport{
		first: func(ctx context.Context, dial func() (fabric.Endpoint, error)) (fabric.Endpoint, error) {
			defer close(connected)
			<-ctx.Done()
			ep, err := dial()
			return lateEndpoint{ep}, err
		},
	})
	exchange(t, dial(t, rdmanet.Dialer{}, "sim", address), accept(t, ln))
	<-connected
	letBlock()
	exchange(t, dial(t, rdmanet.Dialer{}, "sim", address), accept(t, ln))
}

func TestErrorOfTwoFamilies(t *testing.T) {
	for first, want := range map[error]error{syscall.EHOSTUNREACH: syscall.EHOSTUNREACH, rdmanet.ErrUnavailable: syscall.ECONNREFUSED} {
		t.Run(first.Error(), func(t *testing.T) {
			ln, address := twoFamilies(t, "sim", &firstDialTransport{
				first: func(context.Context, func() (fabric.Endpoint, error)) (fabric.Endpoint, error) { return nil, first },
			})
			must(t, ln.Close())
			_, err := rdmanet.DialTimeout("sim", address, patience)
			wantOpError(t, err, "dial", want)
		})
	}
}

func TestTimeoutBoundsBothFamilies(t *testing.T) {
	tr := &firstDialTransport{first: func(_ context.Context, dial func() (fabric.Endpoint, error)) (fabric.Endpoint, error) { return dial() }}
	_, address := twoFamilies(t, "sim", tr)
	tr.Cut()
	_, err := rdmanet.DialTimeout("sim", address, 350*time.Millisecond)
	wantOpError(t, err, "dial", context.DeadlineExceeded)
}
