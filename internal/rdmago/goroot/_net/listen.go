package net

import (
	"context"
	"internal/poll"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/rdmago/nethook"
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
	if laddr.Port != 0 && canBind(laddr, family, v6Only) {
		return sl.listenRDMAFirst(ctx, hooks, request, laddr, proto)
	}
	return sl.listenTCPFirst(ctx, hooks, request, laddr, proto)
}

// canBind reports whether TCP's address is free. If it is not, RDMA must not listen even
// for a moment, or it would take the clients of the server that has it, and reset them.
func canBind(laddr *TCPAddr, family int, v6Only bool) bool {
	addr, err := laddr.sockaddr(family)
	if err != nil {
		return false
	}
	socket, err := sysSocket(family, syscall.SOCK_STREAM, 0)
	if err != nil {
		return false
	}
	defer poll.CloseFunc(socket)
	return setDefaultSockopts(socket, family, syscall.SOCK_STREAM, v6Only) == nil &&
		setDefaultListenerSockopts(socket) == nil && syscall.Bind(socket, addr) == nil
}

// listenTCPFirst lets TCP choose the port, or decide whether the program may have it.
func (sl *sysListener) listenTCPFirst(ctx context.Context, hooks *nethook.Hooks, request nethook.Listen, laddr *TCPAddr, proto int) (*TCPListener, error) {
	for try := 1; ; try++ {
		tcp, err := sl.kernelListenTCPProto(ctx, laddr, proto)
		if err != nil {
			return nil, err
		}
		request.Local = addrPortIn(tcp.fd.family, tcp.fd.laddr.(*TCPAddr))
		request.Options = nethook.OptionsOf(tcp.fd.pfd.Sysfd)
		request.CanRetry = laddr.Port == 0 && try < portTries
		l, err := hooks.Listen(request)
		if err == nil {
			return joinListeners(l, tcp)
		}
		tcp.close()
		if try == portTries {
			return nil, hooks.ExplainSharedPort(err)
		}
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
			err = hooks.ExplainSharedPort(err)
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
	// As in the kernel, the descriptor comes first, so that no connection is lost for lack of one.
	fd, err := unconnectedFD(ln.fd.family, ln.fd.net)
	if err != nil {
		return nil, err
	}
	accepted, err := ln.fd.rdmaListener.Accept()
	if err != nil {
		fd.Close()
		return nil, err
	}
	if tcp, ok := accepted.(*TCPConn); ok {
		fd.Close()
		ln.fd.rdmaListener.LogTCP(tcp.fd.laddr, tcp.fd.raddr)
		return tcp, nil
	}
	fd.adopt(accepted.(*nethook.Conn))
	return newTCPConn(fd, ln.lc.KeepAlive, ln.lc.KeepAliveConfig, nil, nil), nil
}

// FileListener only adds a line to the log, for a server that systemd has given its socket.
//
//rdmago:replace
func FileListener(f *os.File) (Listener, error) {
	l, err := kernelFileListener(f)
	if tcp, ok := l.(*TCPListener); ok {
		if hooks, err := nethook.FromEnv(); err == nil {
			hooks.LogFileListener(tcp.Addr())
		}
	}
	return l, err
}

// A kernelListener is a [nethook.Acceptor].
type kernelListener struct{ tcp *TCPListener }

func (l kernelListener) Accept() (nethook.Accepted, error) {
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
