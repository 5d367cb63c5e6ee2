//go:build linux && cgo

package ibverbs

// #include "library.h"
import "C"

import (
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// A Context is an open device. If librdmacm has opened it, then it, and all that is
// made from it, is valid only while an ID on the device exists. See also OpenContext.
type Context struct {
	contextKey
	name   string
	iwarp  bool
	inline inlineLimit
	ports  portCache

	commandFD, asyncFD int
	node               unix.Stat_t // of commandFD
	sysfsInode         uint64      // of node's folder, when it was opened

	users   int           // IDs
	gone    bool          // the device is being removed
	removed chan struct{} // closed when gone is set
}

// A contextKey has both pointers because a new context often gets the address
// of the one that it replaces. Its device, which is made earlier, cannot.
type contextKey struct {
	c      *C.struct_rn_ibv_context
	device *C.struct_rn_ibv_device
}

// Name returns the device's name.
func (c *Context) Name() string { return c.name }

// IWARP reports whether the device speaks iWARP rather than InfiniBand or RoCE.
func (c *Context) IWARP() bool { return c.iwarp }

// Removed returns a channel that is closed once the device is being removed.
// The removal may wait until every ID on the device has been destroyed.
func (c *Context) Removed() <-chan struct{} { return c.removed }

// markGone records the removal. contexts.mu is held.
func (c *Context) markGone() {
	if !c.gone {
		c.gone = true
		close(c.removed)
	}
}

// Hold returns an ID that does nothing but keep c valid. local is an address of
// the device. It returns false if no such ID can be made.
func (c *Context) Hold(local netip.Addr) (ID, bool) {
	id, err := NewID()
	if err != nil {
		return ID{}, false
	}
	if id.Bind(netip.AddrPortFrom(local, 0)) != nil || id.Context() != c {
		id.Destroy()
		return ID{}, false
	}
	return id, true
}

func newContext(key contextKey) *Context {
	c := &Context{
		contextKey: key,
		name:       C.GoString(&key.device.name[0]),
		iwarp:      key.device.transport_type == C.RN_IBV_TRANSPORT_IWARP,
		commandFD:  int(key.c.cmd_fd),
		asyncFD:    int(key.c.async_fd),
		removed:    make(chan struct{}),
	}
	_ = unix.Fstat(c.commandFD, &c.node) // on failure disconnectDescriptors finds no match, and does nothing
	c.sysfsInode = c.lookUpInode()
	return c
}

// lookUpInode returns the inode of the device node's folder in sysfs, or zero.
func (c *Context) lookUpInode() uint64 {
	var folder unix.Stat_t
	number := uint64(c.node.Rdev) //nolint:unconvert // it has 32 bits on MIPS
	_ = unix.Stat(fmt.Sprintf("/sys/dev/char/%d:%d", unix.Major(number), unix.Minor(number)), &folder)
	return folder.Ino
}

// stillThere is a second opinion on a device that libibverbs no longer lists,
// since it leaves devices out when the process is short of descriptors.
func (c *Context) stillThere() bool { return c.sysfsInode != 0 && c.lookUpInode() == c.sysfsInode }

// disconnectDescriptors lets the kernel finish the removal of the device.
//
// The kernel cannot finish removing rxe, siw and some NICs while a process has
// them open, and librdmacm keeps a device open until it meets a new one. Closing
// the context behind its back would have it closed twice. So the descriptors are
// pointed at /dev/null, which librdmacm may close when it likes.
func (c *Context) disconnectDescriptors() {
	var now unix.Stat_t
	if unix.Fstat(c.commandFD, &now) != nil || now.Dev != c.node.Dev || now.Ino != c.node.Ino {
		return // librdmacm has closed it
	}
	null, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return // the removal waits for this process to end
	}
	defer unix.Close(null)
	_ = unix.Dup3(null, c.asyncFD, unix.O_CLOEXEC) // both are open, so this cannot fail
	_ = unix.Dup3(null, c.commandFD, unix.O_CLOEXEC)
}
