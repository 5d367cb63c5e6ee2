//go:build linux && cgo

package ibverbs

// #include "library.h"
import "C"

import "sync"

// ownContexts holds the results of OpenContext that have not been released. contexts.mu guards it.
var ownContexts = map[*Context]bool{}

// WatchWithoutCM makes Changes rise, and the contexts of OpenContext hear of their removal,
// for the rest of the process's life. rxe raises no event of its own, and its removal
// waits for the context to close. It fails only for a shortage.
func WatchWithoutCM() error {
	watchingWithoutCM.mu.Lock()
	defer watchingWithoutCM.mu.Unlock()
	if watchingWithoutCM.started {
		return nil
	}
	events, err := watchChanges()
	if err != nil {
		return err
	}
	watchingWithoutCM.started = true
	go func() {
		for awaitDeviceEvent(events) {
			surveyOwn()
		}
	}()
	return nil
}

var watchingWithoutCM struct {
	mu      sync.Mutex // guards started
	started bool
}

func surveyOwn() {
	contexts.mu.Lock()
	defer contexts.mu.Unlock()
	for c := range ownContexts {
		if c.missing() {
			c.markGone()
		}
	}
}

// OpenContext opens the device with that name, without librdmacm. No ID can be on the
// result. It is valid until release is called.
func OpenContext(name string) (c *Context, release func(), err error) {
	if err = WatchWithoutCM(); err != nil {
		return nil, nil, err
	}
	if c, err = openByName(name); err != nil {
		return nil, nil, err
	}
	contexts.mu.Lock()
	ownContexts[c] = true
	contexts.mu.Unlock()
	surveyOwn() // its removal may have been announced already
	return c, func() {
		contexts.mu.Lock()
		delete(ownContexts, c)
		contexts.mu.Unlock()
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
