//go:build linux && cgo

package verbs

// #include "library.h"
import "C"

// OpenContext opens the device with that name, without librdmacm. No ID can be on the
// result. It is valid until release is called.
func OpenContext(name string) (c *Context, release func(), err error) {
	events := watchHotplug() // first, so that no removal goes unheard
	stopWatching := func() {
		if events != nil {
			events.Close()
		}
	}
	if c, err = openByName(name); err != nil {
		stopWatching()
		return nil, nil, err
	}
	// rxe raises no event of its own, and its removal waits for the context to close.
	go func() {
		for awaitDeviceEvent(events) {
			if c.missing() {
				contexts.mu.Lock()
				c.markGone()
				contexts.mu.Unlock()
			}
		}
	}()
	return c, func() {
		stopWatching()
		C.rn_ibv_close_device(c.c) // it always succeeds
	}, nil
}

func openByName(name string) (c *Context, err error) {
	err = ErrRemoved
	listErr := eachDevice(func(d *C.struct_rn_ibv_device) {
		if C.GoString(&d.name[0]) != name {
			return
		}
		if raw, errno := C.rn_ibv_open_device(d); raw == nil {
			err = failed("ibv_open_device", errno)
		} else {
			c, err = newContext(contextKey{raw, d}), nil
		}
	})
	if listErr != nil {
		return nil, listErr
	}
	return c, err
}

// missing reports whether c's device is known to have been removed.
func (c *Context) missing() bool {
	listed := false
	err := eachDevice(func(d *C.struct_rn_ibv_device) { listed = listed || d == c.device })
	return err == nil && !listed && !c.stillThere()
}
