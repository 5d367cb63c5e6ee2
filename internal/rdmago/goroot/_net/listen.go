package net

import (
	"context"
	"internal/poll"
	"net/netip"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/policy"
	"github.com/rdmanet/rdmanet/internal/rdmago/nethook"
)

//rdmago:replace
func (sl *sysListener) listenTCPProto(ctx context.Context, laddr *TCPAddr, proto int) (*TCPListener, error) {
	family, v6Only := favoriteAddrFamily(sl.network, laddr, nil, "listen")
	if nethook.IsPlainTCP(ctx) || !validTCPAddr(laddr, family) {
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
	l, tcp, err := hooks.ListenBeside(ctx, request, sl.tcpSide(ctx, laddr, proto))
	if err != nil {
		return nil, err
	}
	return joinListeners(l, tcp.(kernelListener).tcp)
}

// tcpSide opens the program's own socket, and reports the options that its Control has set.
func (sl *sysListener) tcpSide(ctx context.Context, laddr *TCPAddr, proto int) nethook.TCPSide {
	return func(beforeBind func(*nethook.Change) error) (policy.TCPListener, error) {
		hooked := *sl
		hooked.Control = func(network, address string, c syscall.RawConn) error {
			options, err := sl.control(network, address, c.(*rawConn).fd)
			if err != nil {
				return err
			}
			return beforeBind(options)
		}
		tcp, err := hooked.kernelListenTCPProto(ctx, laddr, proto)
		if err != nil {
			return nil, err
		}
		tcp.lc = sl.ListenConfig
		return kernelListener{tcp}, nil
	}
}

// control runs the program's Control function, if it has one.
func (sl *sysListener) control(network, address string, fd *netFD) (*nethook.Change, error) {
	if sl.Control == nil {
		return nil, nil
	}
	return nethook.Watch(fd.pfd.Sysfd, func() error { return sl.Control(network, address, newRawConn(fd)) })
}

// joinListeners returns the program's listener for l, which owns tcp. If l is nil, that is tcp itself.
func joinListeners(l *nethook.Listener, tcp *TCPListener) (*TCPListener, error) {
	if l == nil {
		return tcp, nil
	}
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
	options, err := sl.control(fd.ctrlNetwork(), laddr.String(), fd)
	if err != nil {
		fd.Close()
		return nil, err
	}
	l, err := hooks.ListenAlone(request, options)
	if err != nil {
		fd.Close()
		return nil, err
	}
	bound := TCPAddrFromAddrPort(request.Local)
	bound.Port = l.Port()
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
	conn, socket, err := ln.fd.rdmaListener.Accept()
	if err != nil {
		fd.Close()
		return nil, err
	}
	if conn == nil {
		fd.Close()
		return socket.(*TCPConn), nil
	}
	fd.adopt(conn)
	return newTCPConn(fd, ln.lc.KeepAlive, ln.lc.KeepAliveConfig, nil, nil), nil
}

// fileListener adds RDMA to a socket that systemd or a predecessor has given the program.
//
//rdmago:replace
func fileListener(f *os.File) (Listener, error) {
	l, err := kernelFileListener(f)
	tcp, isTCP := l.(*TCPListener)
	if !isTCP {
		return l, err
	}
	var rdma *nethook.Listener
	hooks, err := nethook.FromEnv()
	if err == nil && !inBubble(hooks, "listen") {
		rdma, err = hooks.Inherit(kernelListener{tcp}, tcp.fd.pfd.Sysfd, tcp.fd.family)
	}
	if err != nil {
		tcp.close()
		return nil, err
	}
	if tcp, err = joinListeners(rdma, tcp); err != nil {
		return nil, err
	}
	return tcp, nil
}

// A kernelListener is a [policy.TCPListener].
type kernelListener struct{ tcp *TCPListener }

// Accept waits for a connection before it asks for one. The socket is in blocking mode while it is
// being handed to a successor, and neither a deadline nor Close could then end that call.
func (l kernelListener) Accept() policy.Accepted {
	if err := l.tcp.fd.pfd.RawRead(nethook.IsReadable); err != nil {
		return policy.Accepted{Err: err}
	}
	c, err := l.tcp.kernelAccept()
	if err != nil {
		return policy.Accepted{Err: err}
	}
	local, _ := c.fd.laddr.(*TCPAddr) // a nil one gives an invalid address
	remote, _ := c.fd.raddr.(*TCPAddr)
	return policy.Accepted{Conn: c, Local: local.AddrPort(), Remote: remote.AddrPort()}
}

func (l kernelListener) AddrPort() netip.AddrPort {
	return addrPortIn(l.tcp.fd.family, l.tcp.fd.laddr.(*TCPAddr))
}

func (l kernelListener) SetDeadline(t time.Time) error { return l.tcp.SetDeadline(t) }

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
