package net

import (
	"context"
	"internal/poll"
	"io"
	"runtime"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/nethook"
)

// portTries is how many of TCP's free ports are tried for one that RDMA has free too.
const portTries = 8

// refusalsSettle is how long TCP's listener starts after RDMA's, so that a dial that RDMA
// refused just before is refused by TCP too.
const refusalsSettle = 20 * time.Millisecond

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
	switch mode := hooks.ListenMode(request.Local); {
	case mode == nethook.TCPAlone || inBubble(hooks, "listen"):
		return sl.kernelListenTCPProto(ctx, laddr, proto)
	case mode == nethook.RDMAAlone:
		return sl.listenRDMAAlone(hooks, request, family, laddr)
	}
	if laddr.Port != 0 {
		return sl.listenRDMAFirst(ctx, hooks, request, laddr, proto)
	}
	for try := 1; ; try++ {
		tcp, err := sl.kernelListenTCPProto(ctx, laddr, proto)
		if err != nil {
			return nil, err
		}
		request.Local = addrPortIn(tcp.fd.family, tcp.fd.laddr.(*TCPAddr))
		request.Options, request.CanRetry = nethook.OptionsOf(tcp.fd.pfd.Sysfd), try < portTries
		l, err := hooks.Listen(request)
		if err == nil {
			return joinListeners(l, tcp)
		}
		tcp.close()
		if err != nethook.ErrRetry {
			return nil, err
		}
	}
}

// listenRDMAFirst listens on a port that peers may be dialling already, as they do while
// a server restarts. One that RDMA refused and TCP then accepted would stay on TCP. So
// RDMA starts after the program has set its socket options, but before TCP does.
func (sl *sysListener) listenRDMAFirst(ctx context.Context, hooks *nethook.Hooks, request nethook.Listen, laddr *TCPAddr, proto int) (*TCPListener, error) {
	var l *nethook.Listener
	hooked := *sl
	hooked.Control = func(network, address string, c syscall.RawConn) (err error) {
		if sl.Control != nil {
			if err := sl.Control(network, address, c); err != nil {
				return err
			}
		}
		request.Options = nethook.OptionsOf(c.(*rawConn).fd.pfd.Sysfd)
		if l, err = hooks.Listen(request); l != nil {
			time.Sleep(refusalsSettle)
		}
		return err
	}
	tcp, err := hooked.kernelListenTCPProto(ctx, laddr, proto)
	if err != nil {
		if l != nil {
			_ = l.Close()
		}
		return nil, err
	}
	tcp.lc = sl.ListenConfig
	return joinListeners(l, tcp)
}

// joinListeners returns a listener that owns both. If l is nil, that is tcp itself.
func joinListeners(l *nethook.Listener, tcp *TCPListener) (*TCPListener, error) {
	if l == nil {
		return tcp, nil
	}
	l.AddTCP(kernelListener{tcp})
	// The result needs a netFD of its own, or the goroutine that accepts from tcp would
	// keep it from its finalizer. With a duplicate, its Control reaches the real socket.
	socket, call, err := tcp.fd.pfd.Dup()
	if err != nil {
		_ = l.Close()
		return nil, wrapSyscallError(call, err)
	}
	return wrapSocket(socket, tcp.fd.family, tcp.fd.net).adoptListener(l, tcp.fd.laddr, tcp.lc), nil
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
