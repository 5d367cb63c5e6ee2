package handle

import (
	"bytes"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/rdmanet"
)

func TestTimeouts(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		l, _ := f.listen()
		client, server := f.pair()
		p := make([]byte, 1<<20)
		for timeout, errno := range map[time.Duration]syscall.Errno{0: syscall.EAGAIN, brief: syscall.ETIMEDOUT} {
			start := time.Now()
			f.expect(errOf(f.Accept(l, timeout)), errno)
			f.expect(errOf(f.Read(client, p, timeout)), errno)
			if took := time.Since(start); took < 2*timeout {
				f.Errorf("two timeouts of %v took %v", timeout, took)
			}
		}

		// The counts of partial writes are exact, and calls without a wait do move bytes.
		total := f.fill(client)
		for {
			n, err := f.Write(client, p, 0)
			if total += n; err != nil {
				f.expect(err, syscall.EAGAIN)
				break
			}
		}
		f.expect(f.CloseWrite(client))
		for {
			n, err := f.Read(server, p, 0)
			if total -= n; err != nil {
				f.expect(err, syscall.EAGAIN)
				time.Sleep(time.Millisecond)
			} else if n == 0 {
				break
			}
		}
		if total != 0 {
			f.Errorf("%d more bytes were written than read", total)
		}
		f.expect(errOf(f.Write(client, p, 0)), syscall.EPIPE)
	})
}

func TestEachCallHasItsOwnTimeout(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		client, _ := f.pair()
		p := make([]byte, 1)
		read := func(timeout time.Duration) error { return errOf(f.Read(client, p, timeout)) }
		write := func(timeout time.Duration) (err error) {
			for large := make([]byte, 1<<20); err == nil; {
				_, err = f.Write(client, large, timeout)
			}
			return err
		}
		results := make(chan error)
		for _, call := range []func(time.Duration) error{read, write} {
			go func() { results <- call(forever) }()
			go func() { results <- call(time.Hour) }()
			for _, timeout := range []time.Duration{brief, 2 * brief, brief} {
				f.expect(call(timeout), syscall.ETIMEDOUT)
			}
			f.expect(call(0), syscall.EAGAIN)
		}
		f.expect(f.Close(client))
		for range 4 {
			f.expect(<-results, syscall.EBADF)
		}
	})
}

func TestWaitTakesNothing(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		l, address := f.listen()
		f.expect(f.Wait(l, engine.Reading, brief), syscall.ETIMEDOUT)
		client := must(f.Dial(address, forever))
		f.expect(f.Wait(l, engine.Reading, forever))
		server := must(f.Accept(l, 0))

		f.expect(f.Wait(client, engine.Writing, forever))
		f.expect(f.Wait(client, engine.Reading, 0), syscall.EAGAIN)
		if must(f.conn(client)).closesInBackground() {
			f.Error("after Wait, Close would no longer wait")
		}
		must(f.Write(server, []byte("x"), forever))
		f.expect(f.Wait(client, engine.Reading, forever))
		f.expect(f.Wait(client, engine.Reading, 0))
		f.expect(errOf(f.Read(client, make([]byte, 1), 0)))

		time.AfterFunc(brief, func() { _ = f.Close(server) })
		f.expect(f.Wait(server, engine.Reading, forever), syscall.EBADF)
	})
}

func TestWritesStayInOnePiece(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		const writers, size = 4, 3 << 20
		client, server := f.pair()
		for w := range writers {
			go func() { must(f.Write(client, bytes.Repeat([]byte{byte(w)}, size), forever)) }()
		}
		for range writers {
			piece := make([]byte, size)
			for n := 0; n < size; {
				n += must(f.Read(server, piece[n:], forever))
			}
			if bytes.Count(piece, piece[:1]) != size {
				f.Fatal("two writes were mixed")
			}
		}
	})
}

func TestResetIsNeverTheEndOfTheStream(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		client, server := f.pair()
		f.reset(server)
		var err error
		for err == nil {
			_, err = f.Write(client, make([]byte, 1<<20), forever)
		}
		f.expect(err, syscall.ECONNRESET)
		for range 2 {
			f.expect(errOf(f.Read(client, make([]byte, 1), forever)), syscall.ECONNRESET)
		}
	})
}

func TestWrongHandles(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		l, _ := f.listen()
		stale, _ := f.pair()
		f.expect(f.Close(stale))
		client, _ := f.pair()
		f.expect(errOf(f.Read(l, nil, forever)), syscall.ENOTCONN)
		f.expect(errOf(f.Accept(client, forever)), syscall.EINVAL)
		for _, id := range []ID{stale, 1, -1, math.MinInt32, math.MaxInt32} {
			for _, err := range []error{
				errOf(f.Read(id, nil, forever)), errOf(f.Write(id, nil, forever)), errOf(f.Accept(id, forever)),
				errOf(f.LocalAddress(id)), errOf(f.RemoteAddress(id)), errOf(f.Descriptor(id)), errOf(f.Link(id)),
				f.FinishDial(id, forever), f.CloseWrite(id), f.Notify(id, engine.Reading, nil),
				f.Wait(id, engine.Reading, forever), f.Close(id),
			} {
				f.expect(err, syscall.EBADF)
			}
		}
	})
}

func TestIDsWrapAroundTheOpenOnes(t *testing.T) {
	var table Table
	first := table.add(new(conn))
	table.last = math.MaxInt32 - 1
	if a, b := table.add(new(conn)), table.add(new(conn)); a != math.MaxInt32 || b != first+1 {
		t.Errorf("after %d came %d and %d", first, a, b)
	}
}

func TestClosingAListener(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		l, address := f.listen()
		client := must(f.Dial(address, forever))
		must(f.object(l)).(*listener).Await(engine.Reading)
		f.expect(f.Close(l))
		f.expect(errOf(f.Read(client, make([]byte, 1), forever)), syscall.ECONNRESET)
		f.expect(errOf(f.Dial(address, forever)), syscall.ECONNREFUSED)

		l, _ = f.listen()
		time.AfterFunc(brief, func() { _ = f.Close(l) })
		f.expect(errOf(f.Accept(l, forever)), syscall.EBADF)
	})
}

func TestDialInTheBackground(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		l, address := f.listen()
		client := must(f.Dial(address, 0))
		f.expect(errOf(f.Write(client, []byte("x"), time.Hour)))
		server := must(f.Accept(l, forever))
		carrier := strings.Replace(address, "auto", "tcp", 1)
		if a, b := must(f.RemoteAddress(client)), must(f.LocalAddress(server)); a != carrier || b != carrier {
			f.Errorf("the server is at %s and %s, want %s", a, b, carrier)
		}

		f.expect(f.Close(l))
		client = must(f.Dial(address, 0))
		ended := make(chan struct{})
		f.expect(f.Notify(client, engine.Writing, func() { close(ended) }))
		<-ended
		f.expect(f.FinishDial(client, 0), syscall.ECONNREFUSED)
		f.expect(errOf(f.Read(client, make([]byte, 1), 0)), syscall.ECONNREFUSED)
	})
}

// A TCP listener never answers soft's handshake.
func TestDialOfASilentPeer(t *testing.T) {
	silent := must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	f, address := &fixture{T: t}, "soft://"+silent.Addr().String()
	f.OnBackgroundClose = f.background.Add
	f.expect(errOf(f.Dial(address, brief)), syscall.ETIMEDOUT)

	c := must(f.Dial(address, 0))
	f.expect(f.FinishDial(c, brief), syscall.ETIMEDOUT)
	f.expect(errOf(f.Write(c, []byte("x"), 0)), syscall.EAGAIN)
	f.expect(errOf(f.RemoteAddress(c)), syscall.ENOTCONN)
	var closer sync.WaitGroup
	closer.Go(func() {
		time.Sleep(brief)
		_ = f.Close(c)
	})
	f.expect(f.FinishDial(c, forever), syscall.EBADF)
	closer.Wait()
	f.background.Wait()
}

func TestWhichClosesWait(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		for name, c := range map[string]struct {
			use   func(ID)
			waits bool
		}{
			"blocking":       {func(ID) {}, true},
			"zero":           {func(c ID) { must(f.Write(c, nil, 0)) }, false},
			"blocking again": {func(c ID) { must(f.Write(c, nil, 0)); must(f.Write(c, nil, brief)) }, true},
			"notify":         {func(c ID) { f.expect(f.Notify(c, engine.Reading, func() {})) }, false},
		} {
			client, _ := f.pair()
			if c.use(client); must(f.conn(client)).closesInBackground() == c.waits {
				f.Errorf("%s: that Close waits should be %v", name, c.waits)
			}
		}
	})
}

func TestAddresses(t *testing.T) {
	f := &fixture{T: t}
	for _, address := range []string{"", "9000", "host", "udp://host:1", "soft://host:1/path", "soft://127.0.0.1:99999"} {
		f.expect(errOf(f.Dial(address, forever)), syscall.EINVAL)
		f.expect(errOf(f.Listen(address, false)), syscall.EINVAL)
	}
	for given, want := range map[string]string{"node7:1": "auto://node7:1", "SOFT6://[::1]:1/": "soft6://[::1]:1"} {
		if got, err := withScheme("dial", given); got != want {
			t.Errorf("%s became %q, %v", given, got, err)
		}
	}
}

func TestErrno(t *testing.T) {
	for err, want := range map[error]syscall.Errno{
		fabric.Failure(syscall.ETIMEDOUT, "no answer"):                   syscall.EHOSTUNREACH,
		fabric.Failure(syscall.EPROTO, "bad frame"):                      syscall.EPROTO,
		os.NewSyscallError("mlock", syscall.EAGAIN):                      syscall.ENOMEM,
		fmt.Errorf("%w: %w", rdmanet.ErrUnconfirmed, syscall.ECONNRESET): syscall.EIO,
		rdmanet.ErrUnavailable:                                           syscall.ENODEV,
		&net.DNSError{IsTimeout: true}:                                   syscall.ENXIO,
		os.ErrDeadlineExceeded:                                           syscall.EHOSTUNREACH,
		os.ErrInvalid:                                                    syscall.EIO,
	} {
		if got := Errno(&net.OpError{Err: err}); got != want {
			t.Errorf("%v gives %v, want %v", err, got, want)
		}
	}
}

func TestChooseLink(t *testing.T) {
	local := netip.MustParseAddr("192.0.2.7")
	devices := []cm.Device{
		{Name: "a", Ports: []cm.Port{{Active: true, Rate: 2}, {Active: true, Rate: 1, Addrs: []netip.Addr{local}}}},
		{Name: "b", Ports: []cm.Port{{Rate: 9}, {Active: true, Rate: 3}}},
	}
	got := [...]Link{chooseLink(devices, "", netip.Addr{}), chooseLink(devices, "a", local), chooseLink(devices, "a", local.Next())}
	if want := [...]Link{{"b", 3}, {"a", 1}, {"a", 2}}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
