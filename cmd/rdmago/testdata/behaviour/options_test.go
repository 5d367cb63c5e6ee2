package behaviour

import (
	"errors"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
)

// Package syscall lacks these numbers.
const (
	soReusePort     = 15
	soMaxPacingRate = 47
	tcpUserTimeout  = 18
)

// onAuto says that a connection may use TCP in place of RDMA.
var onAuto = want == "rdma" && !strings.Contains(os.Getenv("RDMANET"), "network=")

func setInt(level, option, value int) func(fd int) error {
	return func(fd int) error { return syscall.SetsockoptInt(fd, level, option, value) }
}

var limits = map[string]func(fd int) error{
	"SO_MAX_PACING_RATE": setInt(syscall.SOL_SOCKET, soMaxPacingRate, 1<<30),
	"SO_RCVLOWAT":        setInt(syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, 2),
	"SO_BINDTODEVICE":    func(fd int) error { return syscall.BindToDevice(fd, "lo") },
	"IP_TTL":             setInt(syscall.IPPROTO_IP, syscall.IP_TTL, 1),
	"IP_MINTTL":          setInt(syscall.IPPROTO_IP, syscall.IP_MINTTL, 2),
	"filter": func(fd int) error {
		return syscall.AttachLsf(fd, []syscall.SockFilter{{Code: syscall.BPF_RET, K: 1 << 20}})
	},
}

func wantRefusal(t *testing.T, err error, option string) {
	t.Helper()
	if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), option) {
		t.Errorf("got %v, want an error that names %s", err, option)
	}
}

func TestADialWithALimitUsesTCPOrFails(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	for name, set := range limits {
		d := net.Dialer{Control: setsockopt(set)}
		if onAuto || want == "tcp" {
			client, server := connect(t, l, d.Dial)
			wantCarrier(t, "tcp", client, server)
		} else {
			_, err := d.Dial("tcp", l.Addr().String())
			wantRefusal(t, err, name)
		}
	}
}

func TestAListenerWithALimitUsesTCPOrFails(t *testing.T) {
	config := net.ListenConfig{Control: setsockopt(limits["SO_MAX_PACING_RATE"])}
	config.SetMultipathTCP(false) // it has no such option
	l, err := config.Listen(t.Context(), "tcp", "127.0.0.1:0")
	if !onAuto && want != "tcp" {
		wantRefusal(t, err, "SO_MAX_PACING_RATE")
		return
	}
	defer must(l, err).Close()
	client, server := connect(t, l, net.Dial)
	wantCarrier(t, "tcp", client, server)
}

func TestALimitThatComesTooLateIsAnError(t *testing.T) {
	for name, set := range limits {
		l := listen(t, "127.0.0.1:0")
		client, _ := connect(t, l, net.Dial)
		err := setsockopt(set)("", "", must(client.SyscallConn()))
		if want == "tcp" {
			check(err)
			continue
		}
		wantRefusal(t, err, name)
		if onAuto {
			client, server := connect(t, l, net.Dial)
			wantCarrier(t, "tcp", client, server)
		}
	}
}

// withOption runs test for each way in which a connection can get an option.
func withOption(t *testing.T, set func(fd int) error, test func(t *testing.T, c, peer *net.TCPConn)) {
	t.Run("dial", func(t *testing.T) {
		client, server := connect(t, listen(t, "127.0.0.1:0"), (&net.Dialer{Control: setsockopt(set)}).Dial)
		wantCarrier(t, want, client, server)
		test(t, client, server)
	})
	t.Run("listen", func(t *testing.T) {
		config := net.ListenConfig{Control: setsockopt(set)}
		config.SetMultipathTCP(false)
		l := must(config.Listen(t.Context(), "tcp", "127.0.0.1:0"))
		defer l.Close()
		client, server := connect(t, l, net.Dial)
		wantCarrier(t, want, client, server)
		test(t, server, client)
	})
	t.Run("later", func(t *testing.T) {
		client, server := pair(t)
		check(setsockopt(set)("", "", must(client.SyscallConn())))
		test(t, client, server)
	})
}

func TestLingerHasItsEffect(t *testing.T) {
	set := func(fd int) error {
		return syscall.SetsockoptLinger(fd, syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1})
	}
	withOption(t, set, func(t *testing.T, c, peer *net.TCPConn) {
		check(c.Close())
		_, err := peer.Read(make([]byte, 1))
		wantOpError(t, err, "read", syscall.ECONNRESET)
	})
}

func TestBufferSizesNeedNoTCP(t *testing.T) {
	for _, option := range []int{syscall.SO_RCVBUF, syscall.SO_SNDBUF} {
		withOption(t, setInt(syscall.SOL_SOCKET, option, 100<<10), func(t *testing.T, c, peer *net.TCPConn) {
			go sendPayload(peer)
			wantPayload(t, c)
		})
	}
}

func TestUserTimeoutHasItsEffect(t *testing.T) {
	withOption(t, setInt(syscall.IPPROTO_TCP, tcpUserTimeout, 300), func(t *testing.T, c, _ *net.TCPConn) {
		var err error
		for err == nil {
			_, err = c.Write(payload)
		}
		wantOpError(t, err, "write", syscall.ETIMEDOUT)
		check(c.Close())
	})
}
