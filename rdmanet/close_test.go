package rdmanet_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/rdmanet/rdmanet/rdmanet"
)

func TestCloseDeliversWhateverTheDeadline(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		data := pattern(50_000)
		for i := 0; i < len(data); i += 50 {
			write(t, a, data[i:i+50])
		}
		must(t, a.SetWriteDeadline(time.Now()))
		must(t, a.Close())
		letBlock()
		must(t, b.SetReadDeadline(time.Now().Add(patience)))
		expect(t, b, data)
		expectEOF(t, b)
		expectEOF(t, b)
		must(t, b.Close())
	})
}

func TestHalfClose(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		write(t, a, []byte("request"))
		must(t, a.(halfCloser).CloseWrite())
		_, err := a.Write([]byte("more"))
		wantOpError(t, err, "write", syscall.EPIPE)
		expect(t, b, []byte("request"))
		expectEOF(t, b)

		data := pattern(2 << 20)
		wait := startWrite(t, b, data)
		expect(t, a, data)
		must(t, wait())
		must(t, b.Close())
		expectEOF(t, a)
	})
}

func TestCloseRead(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		wait := startRead(t, a)
		letBlock()
		must(t, a.(halfCloser).CloseRead())
		if err := wait(); err == nil || err.Error() != "EOF" {
			t.Fatalf("a blocked Read gave %v", err)
		}
		write(t, b, make([]byte, 4<<20)) // dropped, so it does not block
		expectEOF(t, a)
		write(t, a, []byte("still open"))
		expect(t, b, []byte("still open"))
	})
}

func TestResetIsNotEOF(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		exchange(t, a, b)
		must(t, a.(halfCloser).SetLinger(0))
		must(t, a.Close())
		_, err := b.Read(make([]byte, 1))
		if wantOpError(t, err, "read", syscall.ECONNRESET); os.IsTimeout(err) {
			t.Error("a reset looks like a timeout")
		}
		_, err = b.Write([]byte{1})
		wantOpError(t, err, "write", syscall.ECONNRESET, syscall.EPIPE)
		must(t, b.SetDeadline(time.Now()))
		must(t, b.Close())
	})
}

func TestResetComesAfterTheBytesThatArrived(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		data := pattern(10_000)
		write(t, a, data)
		must(t, a.(halfCloser).SetLinger(0))
		must(t, a.Close())
		letBlock()
		expect(t, b, data)
		for range 2 {
			_, err := b.Read(make([]byte, 1))
			wantOpError(t, err, "read", syscall.ECONNRESET)
		}
	})
}

func TestWriteReportsAResetOnceAndNotBehindEOF(t *testing.T) {
	firstError := func(c net.Conn) (err error) {
		for err == nil {
			_, err = c.Write([]byte{1})
		}
		return err
	}
	likeUnixTCP(t, func(t *testing.T, tr transport) {
		for _, want := range []error{syscall.ECONNRESET, syscall.EPIPE} {
			a, b := tr.pair(t)
			if errors.Is(want, syscall.EPIPE) {
				must(t, a.(halfCloser).CloseWrite())
				expectEOF(t, b)
			}
			must(t, a.(halfCloser).SetLinger(0))
			must(t, a.Close())
			wantOpError(t, firstError(b), "write", want)
			wantOpError(t, firstError(b), "write", syscall.EPIPE)
		}
	})
}

func TestWriteAfterThePeerClosed(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		blocked := startWrite(t, b, make([]byte, 64<<20))
		write(t, a, []byte("413"))
		letBlock()
		must(t, a.Close())
		wantOpError(t, blocked(), "write", syscall.EPIPE)
		if n, err := b.Write([]byte{1}); n != 0 {
			t.Fatalf("Write = %d, %v", n, err)
		}
		expect(t, b, []byte("413"))
		expectEOF(t, b)
	})
}

func TestSimultaneousClose(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		for range 20 {
			a, b := tr.pair(t)
			wait := start(t, a.Close)
			must(t, b.Close())
			must(t, wait())
		}
	})
}

func TestShutdown(t *testing.T) {
	data := pattern(100_000)
	readAll := func(t *testing.T, c net.Conn) { expect(t, c, data); expectEOF(t, c) }
	cases := []struct {
		name string
		peer func(t *testing.T, c *rdmanet.Conn)
		want error
	}{
		{"peer reads all and closes", func(t *testing.T, c *rdmanet.Conn) { readAll(t, c); must(t, c.Close()) }, nil},
		{"peer shuts down too", func(t *testing.T, c *rdmanet.Conn) { readAll(t, c); must(t, c.Shutdown(testContext(t))) }, nil},
		{"peer leaves a byte", func(t *testing.T, c *rdmanet.Conn) { expect(t, c, data[:len(data)-1]); must(t, c.Close()) }, syscall.EPIPE},
		{"peer drops the bytes", func(t *testing.T, c *rdmanet.Conn) { must(t, c.CloseRead()); letBlock(); must(t, c.Close()) }, syscall.EPIPE},
		{"peer reads all and resets", func(t *testing.T, c *rdmanet.Conn) {
			readAll(t, c)
			must(t, c.SetLinger(0))
			must(t, c.Close())
		}, syscall.ECONNRESET},
	}
	onOurs(t, func(t *testing.T, tr transport) {
		for _, tc := range cases {
			t.Run(tc.name, func(t *testing.T) {
				a, b := tr.pair(t)
				write(t, a, data)
				wait := start(t, func() error { return a.(*rdmanet.Conn).Shutdown(testContext(t)) })
				tc.peer(t, b.(*rdmanet.Conn))
				wantErr(t, wait(), tc.want)
				wantErr(t, a.Close(), net.ErrClosed)
			})
		}
	})
}

func TestShutdownIsInterrupted(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		write(t, a, []byte("kept"))
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		wantOpError(t, a.(*rdmanet.Conn).Shutdown(ctx), "shutdown", context.DeadlineExceeded)
		expect(t, b, []byte("kept"))
		expectEOF(t, b)

		a, b = tr.pair(t)
		wait := start(t, func() error { return a.(*rdmanet.Conn).Shutdown(t.Context()) })
		expectEOF(t, b)
		must(t, a.Close())
		wantOpError(t, wait(), "shutdown", net.ErrClosed)
	})
}

func TestForgottenConnIsClosed(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		ln := tr.listen(t, rdmanet.ListenConfig{})
		_, err := rdmanet.Dial(tr.network, ln.Addr().String())
		must(t, err)
		server := accept(t, ln)
		eventually(t, func() error {
			runtime.GC()
			must(t, server.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
			if _, err := server.Read(make([]byte, 1)); err.Error() != "EOF" {
				return fmt.Errorf("the peer of a forgotten connection reads %w", err)
			}
			return nil
		})
	})
}

// Each of these sends a probe, which a device must answer in the middle of its sending.
func TestProbesWhileThePeerSends(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		s := tr.share(t, newRegion(t, 8), allRights)
		flood := start(t, func() error { _, err := s.owner.ReadFrom(patternReader()); return err })
		must(t, s.user.CloseRead())
		for range 100 {
			_, err := s.remote.WriteAt([]byte{1}, 0)
			must(t, err)
		}
		shutDown := start(t, func() error { return s.user.Shutdown(testContext(t)) })
		wantErr(t, flood(), syscall.EPIPE)
		must(t, s.owner.Close())
		must(t, shutDown())
	})
}

func TestFirstWriteAfterACleanCloseSucceeds(t *testing.T) {
	likeUnixTCP(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		exchange(t, a, b)
		must(t, b.Close())
		expectEOF(t, a)
		write(t, a, []byte("goodbye"))
		var err error
		eventually(t, func() error {
			if _, err = a.Write([]byte{1}); err == nil {
				return errors.New("later writes succeed too")
			}
			return nil
		})
		wantOpError(t, err, "write", syscall.EPIPE)
		must(t, a.Close())
	})
}

// tls.Conn.Close writes a last message, and net/smtp's Quit returns its error.
func TestTLSClosesAfterThePeerHas(t *testing.T) {
	donor := httptest.NewTLSServer(http.NotFoundHandler()) // for its certificate
	donor.Close()
	trust := donor.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	likeTCP(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		client, server := tls.Client(a, &tls.Config{RootCAs: trust, ServerName: "example.com"}), tls.Server(b, donor.TLS)
		served := start(t, func() error {
			_, err := server.Read(make([]byte, 4))
			return errors.Join(err, server.Close())
		})
		write(t, client, []byte("QUIT"))
		must(t, served())
		expectEOF(t, client)
		must(t, client.Close())
	})
}

func TestCleanClosesAreNotAbnormal(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		core, logs := observer.New(zap.WarnLevel)
		cfg := rdmanet.Config{Logger: zap.New(core)}
		ln := tr.listen(t, rdmanet.ListenConfig{Config: cfg})
		for range scaled(40, 3000) {
			client, server := dial(t, rdmanet.Dialer{Config: cfg}, tr.network, ln.Addr().String()), accept(t, ln)
			served := start(t, func() error {
				_, err := io.ReadAll(server)
				return errors.Join(err, server.Close())
			})
			write(t, client, []byte("hello"))
			must(t, client.Close())
			must(t, served())
		}
		if letBlock(); logs.Len() > 0 {
			t.Errorf("logged %v", logs.All())
		}
	})
}
