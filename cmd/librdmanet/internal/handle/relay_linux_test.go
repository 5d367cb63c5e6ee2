package handle

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// file returns a blocking socket as a file, which the end of the test closes.
func (f *fixture) file(fd int, err error) *os.File {
	f.Helper()
	f.expect(err)
	file := os.NewFile(uintptr(fd), "socket")
	f.Cleanup(func() { file.Close() })
	return file
}

func (f *fixture) socket(id ID) *os.File { return f.file(f.Socket(id)) }

func (f *fixture) acceptOn(listening *os.File) *os.File {
	for {
		fd, _, err := unix.Accept4(int(listening.Fd()), unix.SOCK_CLOEXEC)
		if !errors.Is(err, unix.EINTR) {
			return f.file(fd, err)
		}
	}
}

// readToEnd returns what a handle reads before the end of its stream, or before its error.
func (f *fixture) readToEnd(id ID) (data []byte, err error) {
	for p, n := make([]byte, 1<<16), 1; n > 0; data = append(data, p[:n]...) {
		n, err = f.Read(id, p, forever)
	}
	return data, err
}

func noise(n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return p
}

func awaitWritable(socket *os.File) {
	for pollEvents(int(socket.Fd()))&unix.POLLOUT == 0 {
		time.Sleep(time.Millisecond)
	}
}

func TestSocketAndHandleWriteInOrder(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		client, server := f.pair()
		socket, want := f.socket(client), noise(8<<20)
		f.expect(errOf(f.Socket(client)), syscall.EBUSY)
		f.expect(errOf(f.Read(client, make([]byte, 1), 0)), syscall.EBUSY)
		go func() {
			for rest := want; len(rest) > 0; {
				piece := rest[:min(len(rest), 1+rand.N(1<<rand.N(19)))]
				if rand.N(2) == 0 {
					rest = rest[must(socket.Write(piece)):]
				} else if n, err := f.Write(client, piece, 0); err == nil {
					rest = rest[n:]
				}
			}
			_, _ = f.Close(client), socket.Close()
		}()
		got, err := f.readToEnd(server)
		if f.expect(err); !bytes.Equal(got, want) {
			f.Fatalf("got %d bytes, which differ from the %d written", len(got), len(want))
		}
	})
}

func TestSocketIsUnwritableWhileTheConnectionIsFull(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		client, server := f.pair()
		socket, total := f.socket(client), 0
		for pollEvents(int(socket.Fd()))&unix.POLLOUT != 0 {
			total += f.fill(client)
		}
		for p := make([]byte, 1<<20); total > 0; {
			total -= must(f.Read(server, p, forever))
		}
		awaitWritable(socket)
		must(socket.WriteString("x"))
		f.expect(f.CloseWrite(client))
		f.expect(errOf(f.Write(client, []byte("y"), 0)), syscall.EPIPE)
		if got := must(f.readToEnd(server)); string(got) != "x" {
			f.Fatalf("%d bytes followed, want 1", len(got))
		}
	})
}

func TestSmallSendBufferBecomesWritableAgain(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		client, server := f.pair()
		socket, want := f.socket(client), noise(100_000)
		f.expect(unix.SetsockoptInt(int(socket.Fd()), unix.SOL_SOCKET, unix.SO_SNDBUF, 1))
		f.expect(f.Close(client))
		for i := 0; i < len(want); i += 2000 {
			awaitWritable(socket)
			must(socket.Write(want[i : i+2000]))
		}
		f.expect(socket.Close())
		if got := must(f.readToEnd(server)); !bytes.Equal(got, want) {
			f.Fatalf("got %d bytes, which differ from the %d written", len(got), len(want))
		}
	})
}

func TestSocketReportsAReset(t *testing.T) {
	// Each returns a socket, and the handle of its peer.
	cases := map[string]func(*fixture) (*os.File, ID){
		"with a handle": func(f *fixture) (*os.File, ID) {
			client, server := f.pair()
			return f.socket(client), server
		},
		"after a shutdown, without a handle": func(f *fixture) (*os.File, ID) {
			client, server := f.pair()
			socket := f.socket(client)
			f.expect(f.Close(client))
			must(socket.Write(noise(20_000)))
			f.expect(unix.Shutdown(int(socket.Fd()), unix.SHUT_WR))
			must(f.readToEnd(server))
			return socket, server
		},
		"accepted by the program": func(f *fixture) (*os.File, ID) {
			l, address := f.listen()
			listening := f.socket(l)
			client := must(f.Dial(address, forever))
			return f.acceptOn(listening), client
		},
	}
	for name, connect := range cases {
		t.Run(name, func(t *testing.T) {
			onEachNetwork(t, func(f *fixture) {
				socket, peer := connect(f)
				must(f.Write(peer, []byte("x"), forever))
				must(socket.Read(make([]byte, 1)))
				f.reset(peer)
				f.expect(errOf(io.ReadAll(socket)), syscall.ECONNRESET)
			})
		})
	}
}

func TestSocketOutlivesItsHandle(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		l, address := f.listen()
		listening := f.socket(l)
		bound := must(f.LocalAddress(l))
		f.expect(errOf(f.Accept(l, 0)), syscall.EBUSY)
		f.expect(f.Close(l))
		client := must(f.Dial(address, forever))
		socket := f.acceptOn(listening)
		server := must(f.Adopt(int(socket.Fd())))
		if got, want := must(f.RemoteAddress(server)), must(f.LocalAddress(client)); got != want {
			f.Fatalf("the peer is %s, want %s", got, want)
		}
		f.expect(f.Close(server))
		must(f.Write(client, []byte("hello"), forever))
		f.expect(f.CloseWrite(client))
		if got := must(io.ReadAll(socket)); string(got) != "hello" {
			f.Fatalf("got %q", got)
		}
		f.expect(errOf(f.Adopt(int(listening.Fd()))), syscall.ENOTCONN)

		unaccepted := must(f.Dial(address, forever))
		f.expect(listening.Close())
		f.expect(errOf(f.readToEnd(unaccepted)), syscall.ECONNRESET)
		f.expect(errOf(f.Listen(bound, false)))
	})
}

func TestListeningSocketAdmitsNoLocalClient(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		l, _ := f.listen()
		name := must(unix.Getsockname(int(f.socket(l).Fd()))).(*unix.SockaddrUnix).Name
		f.expect(errOf(net.Dial("unix", name)), syscall.ENOENT)
	})
}

// fullSocket returns a connection, and the client's socket, whose relay has stopped taking bytes.
func (f *fixture) fullSocket() (client, server ID, socket *os.File) {
	client, server = f.pair()
	socket = f.socket(client)
	fds := []unix.PollFd{{Fd: int32(socket.Fd()), Events: unix.POLLOUT}}
	for p := make([]byte, 1<<14); ; {
		if n, err := unix.Poll(fds, 200); n > 0 {
			must(socket.Write(p))
		} else if err == nil {
			return client, server, socket
		}
	}
}

func TestEndOfTheProcessResetsAShortenedTCPStream(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		client, server, _ := f.fullSocket()
		if tcp, isTCP := must(f.conn(client)).stream.(*tcpConn); isTCP {
			f.expect(tcp.Close()) // as the kernel would
			f.expect(errOf(f.readToEnd(server)), syscall.ECONNRESET)
			return
		}
		f.expect(f.CloseWrite(client))
		f.expect(errOf(f.readToEnd(server)))
	})
}

func TestClosedSocketStopsWaitingForAPeerThatDoesNotRead(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		client, server, socket := f.fullSocket()
		f.expect(f.SetOption(client, Linger, 0))
		f.expect(errors.Join(socket.Close(), f.Close(client)))
		for f.relays.busy() {
			time.Sleep(brief)
		}
		f.expect(errOf(f.readToEnd(server)), syscall.ECONNRESET)
	})
}

func TestClosedSocketHoldsUpNoWriter(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		client, server, socket := f.fullSocket()
		f.expect(errors.Join(socket.Close(), f.Close(client)))
		for range 32 {
			if _, err := f.Write(server, make([]byte, 1<<20), time.Minute); err != nil {
				f.expect(err, syscall.ECONNRESET, syscall.EPIPE) // the relay has found room for its bytes, and closed
				return
			}
		}
	})
}

func TestPeerIsWritable(t *testing.T) {
	fds := must(unix.Socketpair(unix.AF_UNIX, socketFlags, 0))
	defer unix.Close(fds[0])
	defer unix.Close(fds[1])
	for want := true; want; send(fds[1], make([]byte, 4096)) {
		if want = pollEvents(fds[1])&unix.POLLOUT != 0; peerIsWritable(fds[0]) != want {
			t.Fatalf("got %v, but poll says %v", !want, want)
		}
	}
}
