//go:build linux && cgo

package ibverbs

import (
	"errors"
	"strings"
	"syscall"
	"testing"
)

func TestRefusedDMABufNamesTheCause(t *testing.T) {
	for _, c := range []struct {
		errno syscall.Errno
		want  error
		text  string
	}{
		{syscall.EINVAL, syscall.EINVAL, "not a DMA-BUF"},
		{syscall.EOPNOTSUPP, errors.ErrUnsupported, "the driver of card0"},
		{syscall.EPROTONOSUPPORT, errors.ErrUnsupported, "the driver of card0"},
	} {
		if err := dmaBufError("card0", c.errno); !errors.Is(err, c.want) || !strings.Contains(err.Error(), c.text) {
			t.Errorf("%v became %q; want %v with %q", c.errno, err, c.want, c.text)
		}
	}
}
