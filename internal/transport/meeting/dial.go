package meeting

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/settings"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/tcpline"
	"github.com/rdmanet/rdmanet/internal/transport/tcplink"
)

const (
	// maxPaths is how many paths one dial tries.
	maxPaths = 4

	// longWait is how long a path must have been silent before a dial's deadline counts against it.
	longWait = time.Second
)

// A Transport is a [fabric.Transport] for one listener, or for the attempts of one dial.
type Transport struct {
	Only settings.Devices // the ports that it may use

	tried   []attempt
	redial  bool // it makes one of a trunk's redials
	untried bool // the last attempt has left another path

	lineTurns hostTurns // of a listener, for the meetings on its trunks' lines
}

// An attempt is a path that carried nothing.
type attempt struct {
	path
	cause error
}

// DialEachPath calls dial, which makes a connection over t, again for as long as it fails
// because nothing crosses the fabric and there is another path to try.
func (t *Transport) DialEachPath(ctx context.Context, dial func() error) error {
	for {
		err := dial()
		switch {
		case err != nil && len(t.tried) > 0 && errors.Is(cmp.Or(ctx.Err(), err), context.DeadlineExceeded):
			return &pathError{tried: t.tried, timedOut: true}
		case !errors.As(err, new(*pathError)) || !t.untried || len(t.tried) == maxPaths:
			return err
		}
	}
}

// Dial meets the listener, and makes a queue pair on the port that suits it best.
func (t *Transport) Dial(ctx context.Context, local, remote netip.AddrPort, opts fabric.Options) (fabric.Endpoint, error) {
	own, err := ownAddresses(t.Only)
	if err != nil {
		return nil, err
	}
	conn, err := tcplink.Dial(ctx, net.Dialer{KeepAlive: -1, KeepAliveConfig: tcpline.KeepAlive(opts.KeepAlive > 0)}, local, remote)
	if err != nil {
		return nil, err
	}
	return t.meet(ctx, conn, own, opts)
}

// DialOn implements [tcpline.Transport].
func (t *Transport) DialOn(ctx context.Context, c *tcpline.Channel, opts fabric.Options) (fabric.Endpoint, error) {
	own, err := ownAddresses(t.Only)
	if err != nil {
		c.Close()
		return nil, err
	}
	return t.meet(ctx, c, own, opts)
}

// meet takes over conn.
func (t *Transport) meet(ctx context.Context, conn net.Conn, own []ownAddress, opts fabric.Options) (_ fabric.Endpoint, err error) {
	if opts.ForRedials { // which run beside each other, and are not the attempts of one dial
		t = &Transport{Only: t.Only, redial: true}
	}
	d := &dialer{transport: t, endpoint: endpoint{conn: conn, opts: opts}}
	if d.path, err = t.choose(ctx, conn, own, opts.OwnDomain); err != nil {
		conn.Close()
		return nil, err
	}
	if err = d.open(); err != nil {
		conn.Close()
		paths.count(d.path, -1)
		if isPortGone(err) {
			err = t.pathFailed(d.path, err)
		}
		return nil, err
	}
	return d, nil
}

// choose asks for the listener's addresses, and takes a path to one of them.
func (t *Transport) choose(ctx context.Context, conn net.Conn, own []ownAddress, remoteMemory bool) (path, error) {
	m, err := ask(ctx, conn, message{kind: kindGreeting}, greetingTimeout)
	switch {
	case errors.Is(err, fabric.ErrDisconnected):
		return path{}, fabric.Failure(syscall.ECONNREFUSED, "the listener hung up: it is closing, or is not rdmanet on the network verbs")
	case err != nil:
		return path{}, err
	case m.kind == kindFailure:
		return path{}, fmt.Errorf("%w on the listener, which says: %s", fabric.ErrUnavailable, m.text)
	case m.kind != kindPorts:
		return path{}, fabric.Failure(syscall.EPROTO, errOutOfTurn(m).Error())
	}
	_, host := tcplink.Addrs(conn)
	candidates, others := t.candidates(possiblePaths(own, m.addrs, host.Addr()))
	t.untried = len(candidates)+others > 1
	switch {
	case len(candidates) > 0:
		return paths.take(candidates, remoteMemory), nil
	case len(t.tried) > 0:
		return path{}, &pathError{tried: t.tried}
	}
	return path{}, errNoCommonFabric(addressesOf(own), m.addrs)
}

// candidates returns the paths among all that the next attempt may take, and how many more
// are left for later. Other ports come before other addresses of the ports that have failed.
func (t *Transport) candidates(all []path) (next []path, later int) {
	var samePorts []path
	for _, p := range all {
		switch {
		case slices.ContainsFunc(t.tried, func(a attempt) bool { return a.local.sameAs(p.local.address) && a.remote.sameAs(p.remote) }):
		case slices.ContainsFunc(t.tried, func(a attempt) bool { return a.samePorts(p) }):
			samePorts = append(samePorts, p)
		default:
			next = append(next, p)
		}
	}
	if len(next) == 0 {
		return samePorts, 0
	}
	return next, len(samePorts)
}

func errNoCommonFabric(own, theirs []address) error {
	has := func(addrs []address, wantInfiniBand bool) bool {
		return slices.ContainsFunc(addrs, func(a address) bool { return a.link == infiniBand == wantInfiniBand })
	}
	why := "InfiniBand cannot talk to RoCE"
	switch {
	case has(own, true) && has(theirs, true):
		why = "the two ends share no InfiniBand subnet and partition"
	case has(own, false) && has(theirs, false):
		why = "the two ends have no GIDs of the same RoCE version and IP family"
	}
	return fmt.Errorf("%w: %s: this host has %s, and the peer has %s", fabric.ErrUnavailable, why, describe(own), describe(theirs))
}

// ask sends m and waits for the listener's answer. Its error is fit to be a dial's.
func ask(ctx context.Context, conn net.Conn, m message, timeout time.Duration) (message, error) {
	send(conn, m)
	answer, err := receive(ctx, conn, timeout)
	switch {
	case err == nil:
		return answer, nil
	case ctx.Err() != nil:
		return answer, ctx.Err()
	case isMalformed(err):
		return answer, fabric.Failure(syscall.EPROTO, err.Error())
	case isHangUp(err):
		return answer, fabric.ErrDisconnected
	case errors.Is(err, os.ErrDeadlineExceeded):
		return answer, fabric.Failure(syscall.ETIMEDOUT,
			fmt.Sprintf("the listener has not answered in %v: it is stopped, or is not rdmanet on the network verbs", timeout))
	}
	return answer, tcplink.Bare(err)
}

// pathFailed records that p carried nothing, and returns the dial's error.
func (t *Transport) pathFailed(p path, cause error) error {
	if t.redial {
		paths.noteStall(p)
	} else {
		paths.noteFailure(p)
	}
	ibverbs.CountChange() // the next attempt looks at the ports afresh
	t.tried = append(t.tried, attempt{p, cause})
	return &pathError{tried: t.tried}
}

// pathTimedOut is pathFailed for a dial whose deadline has passed after it had waited that
// long for p. The error names p however short the wait was.
func (t *Transport) pathTimedOut(p path, cause error, waited time.Duration) error {
	if waited >= longWait {
		return t.pathFailed(p, cause)
	}
	t.tried = append(t.tried, attempt{p, cause})
	return &pathError{tried: t.tried}
}

// A pathError says that the two ends have met, and that no message has crossed the fabric.
type pathError struct {
	tried    []attempt
	timedOut bool // the dial's own deadline has ended the attempts
}

func (e *pathError) Error() string {
	var parts []string
	for _, a := range e.tried {
		parts = append(parts, fmt.Sprintf("between %v: %v", a.path, a.cause))
	}
	return "no message crossed the fabric " + strings.Join(parts, "; nor ")
}

func (e *pathError) Timeout() bool { return e.timedOut }

// IsPathTimeout reports whether err says that a dial's deadline passed while it waited for the fabric.
func IsPathTimeout(err error) bool {
	var failed *pathError
	return errors.As(err, &failed) && failed.Timeout()
}

func (e *pathError) Unwrap() []error {
	if e.timedOut {
		return []error{context.DeadlineExceeded}
	}
	return []error{fabric.ErrUnavailable, syscall.EHOSTUNREACH}
}

// A dialer is the endpoint that Dial returns.
type dialer struct {
	endpoint
	transport *Transport

	// interrupt ends the waits of Handshake. It is nil afterwards, since it refers to the
	// dial's context, whose values may in turn keep the connection from the collector.
	interrupt atomic.Pointer[context.CancelCauseFunc]
}

func (d *dialer) Handshake(ctx context.Context, hello []byte, down func(error)) ([]byte, error) {
	alive, end := context.WithCancelCause(ctx)
	defer end(nil)
	d.interrupt.Store(&end)
	defer d.interrupt.Store(nil)
	err := d.ReportTo(func(err error) {
		down(err)
		if end := d.interrupt.Load(); end != nil {
			(*end)(err)
		}
	})
	if err != nil {
		return nil, err
	}
	m, err := ask(ctx, d.conn, message{kind: kindRequest, target: d.path.remote, side: d.own, data: withoutLoopback(hello)}, stepTimeout)
	switch {
	case errors.Is(err, fabric.ErrDisconnected), err == nil && m.kind == kindBye:
		return nil, &fabric.RejectedError{}
	case err != nil:
		return nil, err
	case m.kind == kindReject:
		return nil, &fabric.RejectedError{Data: m.data}
	case m.kind == kindFailure:
		return nil, d.transport.pathFailed(d.path, errors.New("the listener says: "+m.text))
	case m.kind != kindAccept:
		return nil, fabric.Failure(syscall.EPROTO, errOutOfTurn(m).Error())
	case !m.side.sameAs(d.path.remote):
		return nil, fabric.Failure(syscall.EPROTO, fmt.Sprintf("the listener answered from %v, not %v", m.side.address, d.path.remote))
	}

	d.startWatch()
	began := time.Now()
	if err = d.connect(alive, m.side); err == nil {
		err = d.cross(alive)
	}
	if err == nil {
		paths.noteSuccess(d.path)
		return m.data, nil
	}
	if errors.Is(err, context.Canceled) {
		err = context.Cause(alive)
	}
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return nil, ctx.Err()
	case ctx.Err() != nil && !d.opts.ForRedials:
		return nil, d.transport.pathTimedOut(d.path, err, time.Since(began))
	case errors.Is(context.Cause(alive), fabric.ErrDisconnected): // the listener has closed
		return nil, &fabric.RejectedError{}
	}
	return nil, d.transport.pathFailed(d.path, err)
}

func (d *dialer) FirstArrival() {}

// withoutLoopback clears the field by which a dialer on rdma_cm says that it was given
// a loopback address. Here the listener sees the true addresses, which a port forward changes.
func withoutLoopback(data []byte) []byte {
	hello, err := wire.ParseHello(data)
	if err != nil {
		return data
	}
	hello.Loopback = netip.Addr{}
	return hello.Marshal()
}
