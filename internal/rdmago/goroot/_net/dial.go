package net

import (
	"context"
	"internal/nettrace"
	"internal/synctest"
	"net/netip"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/rdmago/nethook"
)

// dial keeps name resolution on TCP, also through a Resolver.Dial that passes on its context.
//
//rdmago:replace
func (r *Resolver) dial(ctx context.Context, network, server string) (Conn, error) {
	return r.kernelDial(nethook.PlainTCP(ctx), network, server)
}

// dial connects the new socket fd, or leaves it unconnected and gives fd an RDMA connection.
//
//rdmago:replace
func (fd *netFD) dial(ctx context.Context, laddr, raddr sockaddr, control func(context.Context, string, string, syscall.RawConn) error) error {
	remote, isTCP := raddr.(*TCPAddr)
	if !isTCP || remote == nil || nethook.IsPlainTCP(ctx) {
		return fd.kernelDial(ctx, laddr, raddr, control)
	}
	hooks, err := nethook.FromEnv()
	if err != nil {
		return err
	}
	d := nethook.Dial{Remote: addrPortIn(fd.family, remote)}
	if !validTCPAddr(remote, fd.family) || !hooks.SelectsDial(d.Remote) || inBubble(hooks, "dial") {
		return fd.kernelDial(ctx, laddr, raddr, control)
	}
	if local, _ := laddr.(*TCPAddr); local != nil {
		if !validTCPAddr(local, fd.family) {
			return fd.kernelDial(ctx, laddr, raddr, control)
		}
		d.Local = addrPortIn(fd.family, local)
	}
	if control != nil {
		d.Options, err = nethook.Watch(fd.pfd.Sysfd, func() error { return control(ctx, fd.ctrlNetwork(), raddr.String(), newRawConn(fd)) })
		if err != nil {
			return err
		}
	}
	d.TCP = func(ctx context.Context) error {
		err := fd.kernelDial(ctx, laddr, raddr, nil)
		if err != nil {
			// A cancelled attempt would go on for as long as the socket is open.
			_ = fd.pfd.Shutdown(syscall.SHUT_RDWR)
		}
		return err
	}
	d.Adopt = func(ctx context.Context, socket int) error {
		// The program's options were set on the socket that this one replaces.
		if control != nil && control(ctx, fd.ctrlNetwork(), raddr.String(), newRawConn(wrapSocket(socket, fd.family, fd.net))) != nil {
			return d.TCP(ctx)
		}
		return fd.becomeDuplicateOf(socket, raddr)
	}
	// The caller reports this attempt to httptrace. The library must not do so again.
	conn, err := hooks.Dial(context.WithValue(ctx, nettrace.TraceKey{}, nil), d)
	if err != nil {
		return mapErr(err)
	}
	if conn != nil {
		fd.adopt(conn)
	}
	return nil
}

// becomeDuplicateOf replaces fd's unconnected socket with one that is connected to remote.
func (fd *netFD) becomeDuplicateOf(socket int, remote Addr) error {
	if err := syscall.Dup3(socket, fd.pfd.Sysfd, syscall.O_CLOEXEC); err != nil {
		return wrapSyscallError("dup3", err)
	}
	if err := fd.init(); err != nil {
		return err
	}
	local, _ := syscall.Getsockname(fd.pfd.Sysfd) // as package net does, this ignores an error
	fd.isConnected = true
	fd.setAddr(fd.addrFunc()(local), remote)
	return nil
}

// inBubble reports whether the caller is in a bubble of testing/synctest. The library
// cannot work there: its goroutines serve all connections, and its timers need real time.
func inBubble(hooks *nethook.Hooks, op string) bool {
	if !synctest.IsInBubble() {
		return false
	}
	hooks.LogBubble(op)
	return true
}

// validTCPAddr reports whether a socket of the family can have the address. If not,
// package net's own code gives the error.
func validTCPAddr(addr *TCPAddr, family int) bool {
	_, err := addr.sockaddr(family)
	return err == nil && 0 <= addr.Port && addr.Port <= 0xffff
}

// addrPortIn converts addr, and gives a missing or unspecified host the family's wildcard.
func addrPortIn(family int, addr *TCPAddr) netip.AddrPort {
	ip := addr.AddrPort().Addr().Unmap()
	if addr.isWildcard() || !ip.IsValid() {
		ip = netip.IPv6Unspecified()
		if family == syscall.AF_INET {
			ip = netip.IPv4Unspecified()
		}
	}
	return netip.AddrPortFrom(ip, uint16(addr.Port))
}
