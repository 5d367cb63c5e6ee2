package net

import (
	"context"
	"internal/poll"
	"io"
	"runtime"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/nethook"
)

// portTries is how many of TCP's free ports are tried for one that RDMA has free too.
const portTries = 8

//rdmago:replace
func (sl *sysListener) listenTCPProto(ctx context.Context, laddr *TCPAddr, proto int) (*TCPListener, error) {
	family, v6Only := favoriteAddrFamily(sl.network, laddr, nil, "listen")
	if callerNeedsTCP() || !validTCPAddr(laddr, family) {
		return sl.kernelListenTCPProto(ctx, laddr, proto)
	}
	hooks, err := nethook.FromEnv()
	if err != nil {
		return nil, err
	}
	request := nethook.Listen{Local: addrPortIn(family, laddr), V6Only: v6Only}
	switch hooks.ListenMode(request.Local) {
	case nethook.TCPAlone:
		return sl.kernelListenTCPProto(ctx, laddr, proto)
	case nethook.RDMAAlone:
		return sl.listenRDMAAlone(hooks, request, family, laddr)
	}
	for try := 1; ; try++ {
		tcp, err := sl.kernelListenTCPProto(ctx, laddr, proto)
		if err != nil {
			return nil, err
		}
		request.CanRetry = laddr.Port == 0 && try < portTries
		l, err := listenBeside(hooks, request, tcp)
		if err == nil {
			return l, nil
		}
		tcp.close()
		if err != nethook.ErrRetry {
			return nil, err
		}
	}
}

// listenBeside adds RDMA to a TCP listener.
func listenBeside(hooks *nethook.Hooks, request nethook.Listen, tcp *TCPListener) (*TCPListener, error) {
	// The result needs a netFD of its own, or the goroutine that accepts from tcp would
	// keep it from its finalizer. With a duplicate, its Control reaches the real socket.
	socket, call, err := tcp.fd.pfd.Dup()
	if err != nil {
		return nil, wrapSyscallError(call, err)
	}
	fd := wrapSocket(socket, tcp.fd.family, tcp.fd.net)
	request.Local = addrPortIn(fd.family, tcp.fd.laddr.(*TCPAddr))
	request.Options, request.TCP = nethook.OptionsOf(socket), kernelListener{tcp}
	l, err := hooks.Listen(request)
	if l == nil {
		fd.Close()
		return tcp, err
	}
	return fd.adoptListener(l, tcp.fd.laddr, tcp.lc), nil
}

func (sl *sysListener) listenRDMAAlone(hooks *nethook.Hooks, request nethook.Listen, family int, laddr *TCPAddr) (*TCPListener, error) {
	fd, err := unconnectedFD(family, sl.network)
	if err != nil {
		return nil, err
	}
	if sl.Control != nil {
		if err := sl.Control(fd.ctrlNetwork(), laddr.String(), newRawConn(fd)); err != nil {
			fd.Close()
			return nil, err
		}
		request.Options = nethook.OptionsOf(fd.pfd.Sysfd)
	}
	l, err := hooks.Listen(request)
	if err != nil {
		fd.Close()
		return nil, err
	}
	bound := TCPAddrFromAddrPort(request.Local)
	bound.Port = int(l.Port())
	return fd.adoptListener(l, bound, sl.ListenConfig), nil
}

func (fd *netFD) adoptListener(l *nethook.Listener, addr Addr, lc ListenConfig) *TCPListener {
	fd.rdmaListener, fd.laddr = l, addr
	runtime.SetFinalizer(fd, closeInBackground)
	return &TCPListener{fd: fd, lc: lc}
}

//rdmago:replace
func (ln *TCPListener) accept() (*TCPConn, error) {
	if ln.fd.rdmaListener == nil {
		return ln.kernelAccept()
	}
	accepted, err := ln.fd.rdmaListener.Accept()
	if err != nil {
		return nil, err
	}
	conn, isRDMA := accepted.(*nethook.Conn)
	if !isRDMA {
		return accepted.(*TCPConn), nil
	}
	fd, err := unconnectedFD(ln.fd.family, ln.fd.net)
	if err != nil {
		_ = conn.SetLinger(0)
		_ = conn.Close()
		return nil, err
	}
	fd.adopt(conn)
	return newTCPConn(fd, ln.lc.KeepAlive, ln.lc.KeepAliveConfig, nil, nil), nil
}

// A kernelListener is a [nethook.Acceptor].
type kernelListener struct{ tcp *TCPListener }

func (l kernelListener) Accept() (io.Closer, error) {
	c, err := l.tcp.kernelAccept()
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (l kernelListener) Close() error { return l.tcp.close() }

// unconnectedFD returns a netFD whose socket is there only for socket options.
func unconnectedFD(family int, network string) (*netFD, error) {
	socket, err := sysSocket(family, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	return wrapSocket(socket, family, network), nil
}

// wrapSocket does not add the socket to Go's poller, since nothing will wait for it.
func wrapSocket(socket, family int, network string) *netFD {
	return &netFD{pfd: poll.FD{Sysfd: socket, IsStream: true}, family: family, sotype: syscall.SOCK_STREAM, net: network}
}
