//go:build linux && cgo

package ibverbs

// #include "library.h"
import "C"

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// contexts follows which devices librdmacm has opened, and which IDs are on them.
var contexts = struct {
	// library is held for reading during every call in which librdmacm may open a
	// device or close another, and until the result has been recorded. It is held
	// for writing, which is rare, to compare the records with the real devices and
	// descriptors.
	library sync.RWMutex

	mu       sync.Mutex // guards the maps, and every Context's users, gone and node
	byKey    map[contextKey]*Context
	attached map[Tag]*Context // of each ID that has a device

	unsurveyed atomic.Bool // a context is new since the last survey
	zeroGUID   atomic.Bool // some device's GUID is zero
}{byKey: map[contextKey]*Context{}, attached: map[Tag]*Context{}}

// beginLibraryCall precedes a call that may give an ID its device. Any number of
// such calls run at once.
func beginLibraryCall() { contexts.library.RLock() }

// endLibraryCall follows that call, and attach.
func endLibraryCall() {
	contexts.library.RUnlock()
	if contexts.unsurveyed.Load() {
		Survey() // the new device's removal may have been announced already
	}
}

// attach counts id as a user of its device, if it has one.
func attach(id *C.struct_rn_rdma_cm_id) {
	contexts.mu.Lock()
	defer contexts.mu.Unlock()
	tag := Tag(id.context)
	if id.verbs == nil || contexts.attached[tag] != nil {
		return
	}
	key := contextKey{id.verbs, id.verbs.device}
	c := contexts.byKey[key]
	if c == nil {
		c = newContext(key)
		for oldKey, old := range contexts.byKey {
			if old.commandFD == c.commandFD { // so librdmacm has closed old
				old.node = unix.Stat_t{}
				delete(contexts.byKey, oldKey)
			}
		}
		contexts.byKey[key] = c
		contexts.unsurveyed.Store(true)
	}
	c.users++
	contexts.attached[tag] = c
}

// detach undoes attach for an ID that has been destroyed.
func detach(tag Tag) {
	contexts.mu.Lock()
	c := contexts.attached[tag]
	delete(contexts.attached, tag)
	if c != nil {
		c.users--
	}
	unwanted := c != nil && c.gone && c.users == 0
	contexts.mu.Unlock()
	if unwanted {
		defer lockAll()()
		release(c)
	}
}

// lockAll takes both locks of contexts, and returns the function that unlocks them.
func lockAll() (unlock func()) {
	contexts.library.Lock()
	contexts.mu.Lock()
	return func() {
		contexts.mu.Unlock()
		contexts.library.Unlock()
	}
}

// contextOf returns the device of the ID with that tag, or nil if there is none
// or it has been removed.
func contextOf(tag Tag) *Context {
	contexts.mu.Lock()
	defer contexts.mu.Unlock()
	if c := contexts.attached[tag]; c != nil && !c.gone {
		return c
	}
	return nil
}

// markRemoved records the removal of the device of the ID with that tag.
func markRemoved(tag Tag) {
	contexts.mu.Lock()
	defer contexts.mu.Unlock()
	if c := contexts.attached[tag]; c != nil {
		c.markGone()
	}
}

// Survey looks for devices that have been removed. It returns the IDs on them,
// whose destruction the removal may be waiting for, and whether any device is
// left.
func Survey() (stranded []Tag, anyLeft bool) {
	defer lockAll()()
	contexts.unsurveyed.Store(false)
	anyLeft = markMissing()
	for tag, c := range contexts.attached {
		if c.gone {
			stranded = append(stranded, tag)
		}
	}
	return stranded, anyLeft
}

// markMissing marks the contexts whose device is gone. Both locks are held.
func markMissing() (anyLeft bool) {
	present := map[*C.struct_rn_ibv_device]bool{}
	zeroGUID := false
	err := eachDevice(func(d *C.struct_rn_ibv_device) {
		present[d] = true
		zeroGUID = zeroGUID || C.rn_ibv_get_device_guid(d) == 0
	})
	if err != nil {
		return true // not knowing is no reason to end connections
	}
	contexts.zeroGUID.Store(zeroGUID)
	for _, c := range contexts.byKey {
		if !present[c.device] && !c.stillThere() {
			c.markGone()
		}
		anyLeft = anyLeft || !c.gone
		release(c)
	}
	return anyLeft || len(present) > 0
}

// MustBind reports whether an ID has to be bound, and found to have a Context,
// before it resolves an address. Up to version 55, librdmacm crashes when
// resolution leads to a device whose GUID is zero.
func MustBind() bool { return contexts.zeroGUID.Load() }

// release lets go of c if it has been removed and has no users. Both locks are held.
func release(c *Context) {
	if !c.gone || c.users > 0 {
		return
	}
	if contexts.byKey[c.contextKey] == c {
		delete(contexts.byKey, c.contextKey)
	}
	c.disconnectDescriptors()
}
