//go:build linux || windows

// Librdmanet is rdmanet as a C library, which scripts/build-lib builds. rdmanet.h documents it.
//
// A call passes through rdmanet.c, which checks its pointers, and this file, which converts
// its arguments and errors, to package handle, which does the work.
package main

// #include <stddef.h>
// #include "process.h"
import "C"

import (
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"github.com/rdmanet/rdmanet/cmd/librdmanet/internal/handle"
	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/settings"
	"github.com/rdmanet/rdmanet/rdmanet"
)

func main() {}

var table = handle.Table{OnBackgroundClose: func(delta int) { C.count_closes(C.int(delta)) }}

func init() {
	table.OnPrivateDescriptor(func(fd int, private bool) { C.process_close_in_forks(C.int(fd), C.bool(private)) })
}

// fail records the message of a failure and returns its code. A goroutine that C has
// called stays on the caller's thread, so the message is that thread's.
func fail(errno syscall.Errno, message string) C.int {
	C.thread_set_message(C.CString(message))
	return -cErrno(errno)
}

// result returns value, or the code of err.
func result[T ~int | ~int32 | ~int64](value T, err error) C.int64_t {
	if err != nil {
		return C.int64_t(fail(handle.Errno(err), err.Error()))
	}
	return C.int64_t(value)
}

// store copies text to a buffer of the caller's, and returns its length.
func store(buf *C.char, size C.size_t, text string, err error) C.int64_t {
	switch {
	case err != nil:
	case C.size_t(len(text)) >= size:
		return C.int64_t(fail(syscall.ERANGE, fmt.Sprintf("the buffer has %d bytes, and needs %d", size, len(text)+1)))
	default:
		copy(unsafe.Slice((*byte)(unsafe.Pointer(buf)), len(text)+1), text+"\x00")
	}
	return result(len(text), err)
}

func milliseconds(n C.int) time.Duration { return time.Duration(n) * time.Millisecond }

// copySettings shows Go an RDMANET that the program has set since it started.
var copySettings = sync.OnceFunc(func() {
	if value := C.process_settings(); value != nil && C.GoString(value) != os.Getenv(settings.Variable) {
		_ = os.Setenv(settings.Variable, C.GoString(value)) // fails only for a bad name, or a zero byte
	}
})

// prepare comes before each dial and listen.
func prepare() {
	copySettings()
	C.process_adapt_handlers()
}

func direction(writable C.bool) engine.Direction {
	if writable {
		return engine.Writing
	}
	return engine.Reading
}

// Each of the following does all its work inside withHeadroom.

//export goDial
func goDial(address *C.char, timeout C.int) C.int64_t {
	return withHeadroom(func() C.int64_t {
		prepare()
		return result(table.Dial(C.GoString(address), milliseconds(timeout)))
	})
}

//export goFinishDial
func goFinishDial(id, timeout C.int) C.int64_t {
	return withHeadroom(func() C.int64_t { return result(0, table.FinishDial(handle.ID(id), milliseconds(timeout))) })
}

//export goListen
func goListen(address *C.char, reusePort C.bool) C.int64_t {
	return withHeadroom(func() C.int64_t {
		prepare()
		return result(table.Listen(C.GoString(address), bool(reusePort)))
	})
}

//export goAccept
func goAccept(id, timeout C.int) C.int64_t {
	return withHeadroom(func() C.int64_t { return result(table.Accept(handle.ID(id), milliseconds(timeout))) })
}

//export goRead
func goRead(id C.int, buf unsafe.Pointer, n C.size_t, timeout C.int) C.int64_t {
	return withHeadroom(func() C.int64_t {
		return result(table.Read(handle.ID(id), unsafe.Slice((*byte)(buf), n), milliseconds(timeout)))
	})
}

//export goWrite
func goWrite(id C.int, buf unsafe.Pointer, n C.size_t, timeout C.int) C.int64_t {
	return withHeadroom(func() C.int64_t {
		return result(table.Write(handle.ID(id), unsafe.Slice((*byte)(buf), n), milliseconds(timeout)))
	})
}

//export goCloseWrite
func goCloseWrite(id C.int) C.int64_t {
	return withHeadroom(func() C.int64_t { return result(0, table.CloseWrite(handle.ID(id))) })
}

//export goCloseRead
func goCloseRead(id C.int) C.int64_t {
	return withHeadroom(func() C.int64_t { return result(0, table.CloseRead(handle.ID(id))) })
}

//export goSetOption
func goSetOption(id, option, value C.int) C.int64_t {
	return withHeadroom(func() C.int64_t { return result(0, table.SetOption(handle.ID(id), handle.Option(option), int(value))) })
}

//export goGetOption
func goGetOption(id, option C.int, value *C.int) C.int64_t {
	return withHeadroom(func() C.int64_t {
		n, err := table.Option(handle.ID(id), handle.Option(option))
		if err == nil {
			*value = C.int(n)
		}
		return result(0, err)
	})
}

//export goSocket
func goSocket(id C.int) C.int64_t {
	return withHeadroom(func() C.int64_t { return result(table.Socket(handle.ID(id))) })
}

//export goAdopt
func goAdopt(fd C.int) C.int64_t {
	return withHeadroom(func() C.int64_t { return result(table.Adopt(int(fd))) })
}

//export goSocketsBusy
func goSocketsBusy() C.int64_t {
	return withHeadroom(func() C.int64_t {
		if table.SocketsBusy() {
			return 1
		}
		return 0
	})
}

//export goClose
func goClose(id C.int) C.int64_t {
	return withHeadroom(func() C.int64_t { return result(0, table.Close(handle.ID(id))) })
}

//export goDescriptor
func goDescriptor(id C.int) C.int64_t {
	return withHeadroom(func() C.int64_t { return result(table.Descriptor(handle.ID(id))) })
}

// goNotify takes arg as a number, because Go must not see a pointer that is really one.
//
//export goNotify
func goNotify(id C.int, writable C.bool, callback unsafe.Pointer, arg C.uintptr_t, blocked C.uint64_t) C.int64_t {
	return withHeadroom(func() C.int64_t {
		run := func() { C.thread_run_callback((*[0]byte)(callback), arg, blocked) }
		return result(0, table.Notify(handle.ID(id), direction(writable), run))
	})
}

//export goWait
func goWait(id C.int, writable C.bool, timeout C.int) C.int64_t {
	return withHeadroom(func() C.int64_t {
		return result(0, table.Wait(handle.ID(id), direction(writable), milliseconds(timeout)))
	})
}

//export goPoll
func goPoll(entries unsafe.Pointer, n C.size_t) C.int64_t {
	return withHeadroom(func() C.int64_t { return C.int64_t(table.Poll(unsafe.Slice((*handle.Readiness)(entries), n))) })
}

//export goLocalAddress
func goLocalAddress(id C.int, buf *C.char, size C.size_t) C.int64_t {
	return withHeadroom(func() C.int64_t {
		address, err := table.LocalAddress(handle.ID(id))
		return store(buf, size, address, err)
	})
}

//export goRemoteAddress
func goRemoteAddress(id C.int, buf *C.char, size C.size_t) C.int64_t {
	return withHeadroom(func() C.int64_t {
		address, err := table.RemoteAddress(handle.ID(id))
		return store(buf, size, address, err)
	})
}

//export goAvailable
func goAvailable() C.int64_t {
	return withHeadroom(func() C.int64_t { return result(0, rdmanet.Available()) })
}

//export goDevice
func goDevice(id C.int, buf *C.char, size C.size_t) C.int64_t {
	return withHeadroom(func() C.int64_t {
		link, err := table.Link(handle.ID(id))
		return store(buf, size, link.Device, err)
	})
}

//export goRate
func goRate(id C.int) C.int64_t {
	return withHeadroom(func() C.int64_t {
		link, err := table.Link(handle.ID(id))
		return result(link.Rate, err)
	})
}
