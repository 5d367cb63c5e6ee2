package rdmanet_test

import (
	"net"
	"strconv"
	"syscall"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// reservePort returns a port that the kernel gives to nobody else, but on which a listener can still be opened.
func reservePort(t *testing.T) string {
	t.Helper()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { must(t, syscall.Close(fd)) })
	must(t, syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	must(t, syscall.Bind(fd, &syscall.SockaddrInet4{}))
	bound, err := syscall.Getsockname(fd)
	must(t, err)
	return strconv.Itoa(bound.(*syscall.SockaddrInet4).Port)
}

func TestAutoOpensRDMABeforeTCP(t *testing.T) {
	host, usable := autoFabric(t)
	for _, bind := range []string{host, ""} {
		port, opened := reservePort(t), false
		core, _ := observer.New(zap.InfoLevel)
		log := zap.New(core, zap.Hooks(func(e zapcore.Entry) error {
			if e.Message == "listening" {
				opened = true
				_, err := net.Dial("tcp", net.JoinHostPort(host, port))
				wantErr(t, err, syscall.ECONNREFUSED)
			}
			return nil
		}))
		ln := listen(t, rdmanet.ListenConfig{Config: rdmanet.Config{Logger: log}}, "auto", net.JoinHostPort(bind, port))
		if usable && !opened {
			t.Error("RDMA was not opened")
		}
		exchange(t, dial(t, rdmanet.Dialer{}, "tcp", net.JoinHostPort(host, port)), accept(t, ln))
	}
}

// For as long as RDMA was open, it would take the clients of the server that has the port.
func TestAutoLeavesATakenPortAlone(t *testing.T) {
	host, _ := autoFabric(t)
	other := listen(t, rdmanet.ListenConfig{}, "tcp", net.JoinHostPort(host, "0"))
	for _, bind := range []string{host, ""} {
		core, logs := observer.New(zap.InfoLevel)
		lc := rdmanet.ListenConfig{Config: rdmanet.Config{Logger: zap.New(core)}}
		_, err := lc.Listen(t.Context(), "auto", net.JoinHostPort(bind, portOf(other)))
		wantOpError(t, err, "listen", syscall.EADDRINUSE)
		if logs.Len() != 0 {
			t.Errorf("the log has %v", logs.All())
		}
	}
}
