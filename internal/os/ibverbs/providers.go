//go:build linux && cgo

package ibverbs

// #include "library.h"
import "C"

import "unsafe"

// Providers describes the provider of each device that can be opened.
func Providers() []Provider {
	var providers []Provider
	_ = eachDevice(func(d *C.struct_rn_ibv_device) { // without a list there are none
		c := C.rn_ibv_open_device(d)
		if c == nil {
			return
		}
		defer C.rn_ibv_close_device(c)
		var attr C.struct_rn_ibv_device_attr
		if C.rn_ibv_query_device(c, &attr) != 0 {
			return
		}
		device := C.GoString(&d.name[0])
		driver, features := identify(device, &attr)
		library := C.GoString(C.rn_file_of(unsafe.Pointer(c.post_send)))
		providers = append(providers, Provider{device, providerName(library, driver), loadedRelease(), features})
	})
	return providers
}
