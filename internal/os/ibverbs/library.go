//go:build linux && cgo

package ibverbs

/*
#cgo LDFLAGS: -ldl
#include "library.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"
)

var (
	loading sync.Mutex // is held while the libraries are being opened
	loaded  atomic.Bool
)

// Load opens the libraries, unless they are open. Its error matches [ErrNoCgo], [ErrNotLinux]
// or [ErrNoLibrary]. A failure is not remembered, since the process may only have been
// short of descriptors.
func Load() error {
	if loaded.Load() {
		return nil
	}
	loading.Lock()
	defer loading.Unlock()
	var why [512]C.char
	if !loaded.Load() && C.rn_load(&why[0], C.size_t(len(why))) != 0 {
		return fmt.Errorf("%w: %s", ErrNoLibrary, C.GoString(&why[0]))
	}
	loaded.Store(true)
	return nil
}

// loadedRelease returns the release of libibverbs, once Load has succeeded.
var loadedRelease = sync.OnceValue(func() Release { return releaseOf(C.GoString(C.rn_verbs_file())) })

// DeviceNames lists the devices for which libibverbs has a provider. Where the
// kernel has no RDMA support the error matches ENOSYS.
func DeviceNames() ([]string, error) {
	var names []string
	err := eachDevice(func(d *C.struct_rn_ibv_device) { names = append(names, C.GoString(&d.name[0])) })
	return names, err
}

// eachDevice calls f with every device, which is valid during that call only.
func eachDevice(f func(*C.struct_rn_ibv_device)) error {
	if err := Load(); err != nil {
		return err
	}
	var n C.int
	var list **C.struct_rn_ibv_device
	var err error
	onListingThread(func() { list, err = C.rn_ibv_get_device_list(&n) })
	if list == nil {
		return failed("ibv_get_device_list", err)
	}
	defer C.rn_ibv_free_device_list(list)
	for _, d := range unsafe.Slice(list, n) {
		f(d)
	}
	return nil
}

// failed is the error of a call that failed and should have set errno.
func failed(call string, errno error) error {
	if errno == nil {
		errno = errors.New("failed without saying why")
	}
	return os.NewSyscallError(call, errno)
}

// checked is the error of a call that returns 0, or else sets errno.
func checked(call string, result C.int, errno error) error {
	if result == 0 {
		return nil
	}
	return failed(call, errno)
}

// returned is the error of a call that returns 0 or an errno, which some
// providers negate.
func returned(call string, result C.int) error {
	if result == 0 {
		return nil
	}
	return os.NewSyscallError(call, syscall.Errno(max(result, -result)))
}
