//go:build linux && cgo

package ibverbs

import (
	"errors"
	"syscall"
	"testing"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// allErrors returns every error that d can give for a completion, a post or a
// failed queue pair.
func allErrors(d *Device) []error {
	errs := []error{d.queuePairError("failed")}
	for _, err := range statusErrors {
		errs = append(errs, err)
	}
	for errno := syscall.EPERM; errno <= syscall.ECANCELED; errno++ {
		errs = append(errs, d.postError(errno, "failed"))
	}
	return errs
}

func TestNoFailureOfACardIsAReset(t *testing.T) {
	for _, driver := range []Driver{OtherDriver, MLX5, IRDMA, ERDMA, RXE, MANA, BNXT} {
		for _, iwarp := range []bool{false, true} {
			for _, err := range allErrors(&Device{Context: &Context{iwarp: iwarp}, Limits: Limits{Driver: driver}}) {
				if errors.Is(err, syscall.ECONNRESET) {
					t.Errorf("%v, iWARP %v: %v", driver, iwarp, err)
				}
			}
		}
	}
}

func TestPostOnSIW(t *testing.T) {
	d := &Device{Context: &Context{iwarp: true}, Limits: Limits{Driver: SIW}}
	for errno, want := range map[syscall.Errno]error{
		syscall.ENOTCONN: fabric.ErrFlushed, syscall.ENOMEM: syscall.ECONNABORTED, syscall.EINVAL: syscall.ECONNABORTED,
	} {
		if err := d.postError(errno, "failed"); !errors.Is(err, want) {
			t.Errorf("%v gave %v, want %v", errno, err, want)
		}
	}
}

func TestLostDeviceIsTheCauseOfEveryError(t *testing.T) {
	for name, lose := range map[string]func(*Device){
		"removed": func(d *Device) { d.markGone() },
		"failed":  func(d *Device) { d.failed.Store(true) },
	} {
		d := &Device{Context: &Context{iwarp: true, removed: make(chan struct{})}, Limits: Limits{Driver: SIW}}
		lose(d)
		errs := []error{d.queuePairError("failed"), d.postError(syscall.ENOTCONN, "failed")}
		for status := range statusErrors {
			errs = append(errs, d.statusError(status))
		}
		for _, err := range errs {
			if !errors.Is(err, syscall.ENODEV) {
				t.Errorf("a %s device gave %v", name, err)
			}
		}
	}
}
