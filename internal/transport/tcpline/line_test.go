package tcpline

import (
	"bytes"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
)

// A recorder is an Owner that passes on what it hears.
type recorder struct {
	opened chan *Channel
	lost   chan uint32
	ended  chan error
}

func (r recorder) ChannelOpened(c *Channel, _ Purpose) { r.opened <- c }
func (r recorder) LinkLost(number uint32)              { r.lost <- number }
func (r recorder) LineEnded(err error)                 { r.ended <- err }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("error is %v, want %v", err, want)
	}
}

func socketPair(t *testing.T) (a, b *net.TCPConn) {
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer ln.Close()
	a, err = net.DialTCP("tcp", nil, ln.Addr().(*net.TCPAddr))
	must(t, err)
	b, err = ln.AcceptTCP()
	must(t, err)
	t.Cleanup(func() { _, _ = a.Close(), b.Close() })
	return a, b
}

func owned(t *testing.T, conn *net.TCPConn) (*Line, recorder) {
	l, _ := New(conn, false)
	r := recorder{make(chan *Channel, 2*maxChannels), make(chan uint32, 1), make(chan error, 1)}
	must(t, l.Adopt(r))
	return l, r
}

func TestChannelsCarryTheirOwnBytes(t *testing.T) {
	a, b := socketPair(t)
	dialer, _ := owned(t, a)
	_, heard := owned(t, b)
	long := bytes.Repeat([]byte("0123456"), 3*maxBody)
	unwanted, wanted := dialer.Open(Meeting), dialer.Open(Soft)
	must(t, (<-heard.opened).Close())
	for _, c := range []*Channel{unwanted, wanted} {
		_, err := c.Write(long)
		must(t, err)
	}
	dialer.ReportLoss(7)
	go func() {
		_ = wanted.Flush()
		dialer.Close()
	}()
	got, err := io.ReadAll(<-heard.opened)
	if must(t, err); !bytes.Equal(got, long) {
		t.Errorf("got %d bytes that are not the %d written", len(got), len(long))
	}
	if number := <-heard.lost; number != 7 {
		t.Errorf("link %d is lost, want 7", number)
	}
	want(t, <-heard.ended, ErrHangUp)
}

func TestALineWithoutAnOwnerEndsWithItsChannel(t *testing.T) {
	a, b := socketPair(t)
	_, first := New(a, true)
	peer, peersFirst := New(b, true)
	_, err := first.Write([]byte("bye"))
	must(t, errors.Join(err, first.Close()))
	got, err := io.ReadAll(peersFirst)
	if must(t, err); string(got) != "bye" {
		t.Errorf("got %q", got)
	}
	want(t, peer.Adopt(recorder{}), ErrHangUp)
}

func TestChannelsBeyondTheLimitAreClosed(t *testing.T) {
	a, b := socketPair(t)
	dialer, _ := owned(t, a)
	_, heard := owned(t, b)
	for range maxChannels {
		dialer.Open(Soft)
	}
	_, err := dialer.Open(Soft).Read(make([]byte, 1))
	if want(t, err, io.EOF); len(heard.opened) != maxChannels {
		t.Errorf("%d channels are open", len(heard.opened))
	}
}

func TestABadFrameEndsTheLine(t *testing.T) {
	for _, frames := range []string{"GET / HTTP", "\x01\x01\x00\x01\x00\x00\x00\x01x", "\x01\x01\x00\x00\x00\x00\x00\x01\x01\x01\x00\x00\x00\x00\x00\x01"} {
		a, b := socketPair(t)
		_, heard := owned(t, b)
		_, err := a.Write([]byte(frames))
		must(t, err)
		want(t, <-heard.ended, syscall.EPROTO)
	}
}

func TestAPeerThatReadsNothingLosesTheLine(t *testing.T) {
	a, _ := socketPair(t)
	l, heard := owned(t, a)
	c := l.Open(Meeting)
	for range 64 * maxUnsent / maxBody {
		_, err := c.Write(make([]byte, maxBody))
		must(t, err)
	}
	want(t, <-heard.ended, net.ErrClosed)
}
