package proof

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/os/sockets"
)

// Siblings are processes that share a TCP port. They find each other through abstract Unix
// sockets, which belong to the network namespace as the port does, and vanish with their process.
// Any user can bind such a name, so each end checks the other's user.

func claimName(ends Ends) string {
	return fmt.Sprintf("@rdmanet-claim/%d/%d/%x%x", ends.Local.Port(), ends.Remote.Port(),
		ends.Local.Addr().AsSlice(), ends.Remote.Addr().AsSlice())
}

func portName(addr netip.AddrPort) string { return "@rdmanet-port/" + addr.String() }

// isSibling reports whether the peer of conn has this process's user.
func isSibling(conn *net.UnixConn) bool {
	peer, err := sockets.PeerCredentials(conn)
	return err == nil && int(peer.Uid) == os.Geteuid()
}

// dialSibling returns nil if no sibling has that name. It never waits.
func dialSibling(name string) *net.UnixConn {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: name})
	if err != nil {
		return nil
	}
	if !isSibling(conn) {
		conn.Close()
		return nil
	}
	return conn
}

// awaitHangUp closes conn once its peer has, or ctx has ended.
func awaitHangUp(ctx context.Context, conn *net.UnixConn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_, _ = conn.Read(make([]byte, 1)) // a sibling sends nothing here, so any result is the end
}

// PublishClaim lets FindClaim succeed for a connection until ctx ends. It calls ready when that
// has begun, and redirect if a sibling holds the connection.
func PublishClaim(ctx context.Context, ends Ends, ready func(), redirect func(port uint16)) error {
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: claimName(ends)})
	if err != nil {
		return fmt.Errorf("telling the port's other processes of a dial: %w", err)
	}
	defer l.Close()
	defer context.AfterFunc(ctx, func() { l.Close() })()
	ready()
	conn, err := l.AcceptUnix()
	for ; err == nil && !isSibling(conn); conn, err = l.AcceptUnix() {
		conn.Close()
	}
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	l.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var port [2]byte
	if _, err := io.ReadFull(conn, port[:]); err == nil && port != [2]byte{} {
		redirect(binary.BigEndian.Uint16(port[:]))
	}
	awaitHangUp(ctx, conn)
	return nil
}

// A Claimant is a sibling that has published a claim.
type Claimant struct{ conn *net.UnixConn }

// FindClaim returns the sibling that has published a claim to a connection, or nil. The caller
// must then call Redirect.
func FindClaim(ends Ends) *Claimant {
	if conn := dialSibling(claimName(ends)); conn != nil {
		return &Claimant{conn}
	}
	return nil
}

// Redirect has the dialer sent to an RDMA port. It returns once the claim is withdrawn, or ctx has ended.
func (c *Claimant) Redirect(ctx context.Context, port uint16) {
	_, _ = c.conn.Write(binary.BigEndian.AppendUint16(nil, port)) // it fails only if the claim is withdrawn
	awaitHangUp(ctx, c.conn)
}

// MarkPort makes AwaitPort wait for an RDMA address, until unmark is called. It needs no goroutine,
// since closing a listener also ends the connections that it has never accepted.
func MarkPort(addr netip.AddrPort) (unmark func()) {
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return func() {}
	}
	// After an error, siblings find out by trying the port every second.
	if syscall.Bind(fd, &syscall.SockaddrUnix{Name: portName(addr)}) == nil {
		_ = syscall.Listen(fd, unix.SOMAXCONN)
	}
	return func() { _ = syscall.Close(fd) }
}

// AwaitPort waits while a sibling has marked an RDMA address, and reports whether one had.
func AwaitPort(ctx context.Context, addr netip.AddrPort) bool {
	conn := dialSibling(portName(addr))
	if conn != nil {
		awaitHangUp(ctx, conn)
	}
	return conn != nil
}
