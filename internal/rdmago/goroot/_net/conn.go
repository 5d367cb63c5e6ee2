// This file and its neighbours are added to package net by rdmago, and compile only
// there. A function marked rdmago:replace takes the place of net's own, which is still
// there with the prefix "kernel".

package net

import (
	"internal/race"
	"internal/runtime/exithook"
	"io"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"github.com/rdmanet/rdmanet/internal/rdmago/nethook"
)

// rdmaState is added to netFD. Its fields do not change once the program has the netFD.
// If one is set, netFD's socket carries nothing. It is there for socket options.
type rdmaState struct {
	rdma         *nethook.Conn
	rdmaListener *nethook.Listener
}

func (s *rdmaState) usesRDMA() bool { return s.rdma != nil || s.rdmaListener != nil }

func init() { exithook.Add(exithook.Hook{F: nethook.CloseAll, RunOnFailure: true}) }

// adopt makes conn carry fd's bytes.
func (fd *netFD) adopt(conn *nethook.Conn) {
	local, remote := conn.Addrs()
	fd.rdma, fd.isConnected = conn, true
	fd.laddr, fd.raddr = TCPAddrFromAddrPort(local), TCPAddrFromAddrPort(remote)
	runtime.SetFinalizer(fd, closeInBackground)
}

// closeInBackground is the finalizer of a netFD that uses RDMA, whose Close may wait.
func closeInBackground(fd *netFD) { go fd.Close() }

// finish ends every call on fd.rdma. It keeps fd from its finalizer until then.
func (fd *netFD) finish(op string, err error) error {
	runtime.KeepAlive(fd)
	return nethook.Cause(op, err)
}

func (fd *netFD) opError(op string, err error) error {
	return &OpError{Op: op, Net: fd.net, Source: fd.laddr, Addr: fd.raddr, Err: err}
}

// rdmaSync tells the race detector that a write happens before the read of its bytes,
// as package syscall does for sockets.
var rdmaSync int64

// RDMANetInfo lets rdmanet.InfoOf describe c. The network is empty if c uses TCP.
func (c *TCPConn) RDMANetInfo() (network, device string, rate int64) {
	if !c.ok() || c.fd.rdma == nil {
		return "", "", 0
	}
	return c.fd.rdma.Info()
}

//rdmago:replace
func (fd *netFD) Read(p []byte) (int, error) {
	if fd.rdma == nil {
		return fd.kernelRead(p)
	}
	n, err := fd.rdma.Read(p)
	race.Acquire(unsafe.Pointer(&rdmaSync))
	return n, fd.finish("read", err)
}

//rdmago:replace
func (fd *netFD) Write(p []byte) (int, error) {
	if fd.rdma == nil {
		return fd.kernelWrite(p)
	}
	race.ReleaseMerge(unsafe.Pointer(&rdmaSync))
	n, err := fd.rdma.Write(p)
	return n, fd.finish("write", err)
}

//rdmago:replace
func (fd *netFD) writeBuffers(v *Buffers) (int64, error) {
	if fd.rdma == nil {
		return fd.kernelWriteBuffers(v)
	}
	race.ReleaseMerge(unsafe.Pointer(&rdmaSync))
	n, err := fd.rdma.WriteBuffers([][]byte(*v))
	v.consume(n)
	return n, fd.finish("write", err)
}

//rdmago:replace
func (c *TCPConn) readFrom(r io.Reader) (int64, error) {
	if c.fd.rdma == nil {
		return c.kernelReadFrom(r)
	}
	if race.Enabled { // Write tells the race detector of each piece
		return genericReadFrom(c, r)
	}
	n, readErr, writeErr := c.fd.rdma.CopyFrom(r)
	return n, c.finishCopy("write", writeErr, readErr)
}

//rdmago:replace
func (c *TCPConn) writeTo(w io.Writer) (int64, error) {
	if c.fd.rdma == nil {
		return c.kernelWriteTo(w)
	}
	if race.Enabled { // Read tells the race detector of each piece
		return genericWriteTo(c, w)
	}
	n, readErr, writeErr := c.fd.rdma.CopyTo(w)
	return n, c.finishCopy("read", readErr, writeErr)
}

// finishCopy returns the error of either side of a copy. It names op in c's own, so that
// the program can tell which side failed.
func (c *TCPConn) finishCopy(op string, own, other error) error {
	if own = c.fd.finish(op, own); own != nil {
		return c.fd.opError(op, own)
	}
	return nethook.UnlessExiting(other)
}

// spliceFrom is reached only if c uses TCP, but r may use RDMA.
//
//rdmago:replace
func spliceFrom(c *netFD, r io.Reader) (written int64, err error, handled bool) {
	source := r
	if limited, ok := r.(*io.LimitedReader); ok {
		source = limited.R
	}
	if hidden, ok := source.(tcpConnWithoutWriteTo); ok {
		source = hidden.TCPConn
	}
	if tcp, ok := source.(*TCPConn); ok && tcp.ok() && tcp.fd.rdma != nil {
		return 0, nil, false
	}
	return kernelSpliceFrom(c, r)
}

//rdmago:replace
func (fd *netFD) shutdown(how int) error {
	switch {
	case fd.rdma == nil:
		return fd.kernelShutdown(how)
	case how == syscall.SHUT_RD:
		return fd.finish("close", fd.rdma.CloseRead())
	}
	return fd.finish("close", fd.rdma.CloseWrite())
}

//rdmago:replace
func (fd *netFD) Close() error {
	if err := fd.kernelClose(); err != nil || !fd.usesRDMA() {
		return err
	}
	if fd.rdmaListener != nil {
		return fd.rdmaListener.Close()
	}
	return fd.finish("close", fd.rdma.Close())
}

//rdmago:replace
func (fd *netFD) SetDeadline(t time.Time) error {
	switch {
	case fd.rdma != nil:
		return fd.finish("set", fd.rdma.SetDeadline(t))
	case fd.rdmaListener != nil:
		return fd.rdmaListener.SetDeadline(t)
	}
	return fd.kernelSetDeadline(t)
}

//rdmago:replace
func (fd *netFD) SetReadDeadline(t time.Time) error {
	if fd.rdma == nil {
		return fd.kernelSetReadDeadline(t)
	}
	return fd.finish("set", fd.rdma.SetReadDeadline(t))
}

//rdmago:replace
func (fd *netFD) SetWriteDeadline(t time.Time) error {
	if fd.rdma == nil {
		return fd.kernelSetWriteDeadline(t)
	}
	return fd.finish("set", fd.rdma.SetWriteDeadline(t))
}
