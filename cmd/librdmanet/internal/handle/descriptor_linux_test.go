package handle

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const patience = time.Minute

// poll returns which of events c's descriptor has, once it has any or the timeout passes.
func (f *fixture) poll(c ID, events int16, timeout time.Duration) int16 {
	fds := []unix.PollFd{{Fd: int32(must(f.Descriptor(c))), Events: events}}
	for errors.Is(errOf(unix.Poll(fds, int(timeout.Milliseconds()))), unix.EINTR) {
		continue
	}
	return fds[0].Revents
}

func (f *fixture) becomes(c ID, event int16) {
	f.Helper()
	if got := f.poll(c, event, patience); got != event {
		f.Fatalf("waited for the event %#x, and got %#x", event, got)
	}
}

func (f *fixture) has(c ID, want int16) {
	f.Helper()
	if got := f.poll(c, unix.POLLIN|unix.POLLOUT, 0); got != want {
		f.Fatalf("the events are %#x, want %#x", got, want)
	}
}

func TestLevels(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		l, address := f.listen()
		f.has(l, 0)
		client := must(f.Dial(address, 0))
		f.becomes(client, unix.POLLOUT)
		f.becomes(l, unix.POLLIN)
		server := must(f.Accept(l, 0))
		f.has(l, 0)
		f.has(client, unix.POLLOUT)

		p := make([]byte, 1<<20)
		must(f.Write(server, p[:2], forever))
		f.becomes(client, unix.POLLIN)
		must(f.Read(client, p[:1], 0))
		f.has(client, unix.POLLIN|unix.POLLOUT)
		must(f.Read(client, p[:1], 0))
		f.has(client, unix.POLLOUT)

		total := 0
		for f.poll(client, unix.POLLOUT, brief) != 0 {
			n, err := f.Write(client, p, 0)
			if total += n; err != nil {
				f.expect(err, syscall.EAGAIN)
			}
		}
		for total > 0 {
			total -= must(f.Read(server, p, forever))
		}
		f.becomes(client, unix.POLLOUT)

		f.expect(f.CloseWrite(client))
		for range 2 {
			if f.becomes(server, unix.POLLIN); must(f.Read(server, p, 0)) != 0 {
				f.Fatal("bytes came after the end")
			}
		}
	})
}

func TestFailureIsReadableAndWritable(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		client, server := f.pair()
		must(f.Descriptor(client))
		f.fill(client)
		f.reset(server)
		f.becomes(client, unix.POLLIN)
		f.becomes(client, unix.POLLOUT)
		f.expect(errOf(f.Write(client, []byte("x"), 0)), syscall.ECONNRESET)
	})
}

// edges returns a function that waits for an edge of c's descriptor.
func (f *fixture) edges(c ID, event uint32) func() {
	epoll := must(unix.EpollCreate1(unix.EPOLL_CLOEXEC))
	f.Cleanup(func() { unix.Close(epoll) })
	f.expect(unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, must(f.Descriptor(c)), &unix.EpollEvent{Events: event | unix.EPOLLET}))
	return func() {
		for {
			n, err := unix.EpollWait(epoll, make([]unix.EpollEvent, 1), int(patience.Milliseconds()))
			if n == 1 {
				return
			} else if !errors.Is(err, unix.EINTR) {
				panic("a wake-up was lost")
			}
		}
	}
}

// Each side waits for an edge after every short count, which is the least that rdmanet.h allows.
func TestEdgesAreNeverLost(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		client, server := f.pair()
		sent := make([]byte, 8<<20)
		must(rand.NewChaCha8([32]byte{}).Read(sent))
		writable, readable := f.edges(client, unix.EPOLLOUT), f.edges(server, unix.EPOLLIN)
		size := func(r *rand.Rand) int { return 1 + r.IntN(1<<r.IntN(18)) }
		done := make(chan error)
		go func() {
			for r, rest := rand.New(rand.NewPCG(1, 1)), sent; len(rest) > 0; {
				p := rest[:min(len(rest), size(r))]
				n, err := f.Write(client, p, 0)
				if err != nil && !errors.Is(err, ErrWouldBlock) {
					panic(err)
				}
				if rest = rest[n:]; n < len(p) {
					writable()
				}
			}
			done <- f.CloseWrite(client)
		}()
		var got []byte
		for r, buf := rand.New(rand.NewPCG(2, 2)), make([]byte, 1<<17); ; {
			p := buf[:size(r)]
			n, err := f.Read(server, p, 0)
			if err != nil {
				f.expect(err, syscall.EAGAIN)
			} else if n == 0 {
				break
			}
			if got = append(got, p[:n]...); n < len(p) {
				readable()
			}
		}
		if f.expect(<-done); !bytes.Equal(got, sent) {
			f.Errorf("got %d bytes, which differ from the %d that were sent", len(got), len(sent))
		}
	})
}

func TestSendfileToTheDescriptorIsRefused(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		_, address := f.listen()
		client, file := must(f.Dial(address, 0)), must(os.Open("/proc/self/exe"))
		defer file.Close()
		f.becomes(client, unix.POLLOUT)
		f.expect(errOf(unix.Sendfile(must(f.Descriptor(client)), int(file.Fd()), nil, 100)), syscall.EINVAL)
	})
}
