package memlock

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

func TestErrorMatches(t *testing.T) {
	err := Error(syscall.ENOMEM, 0, fabric.RingSize)
	if !errors.Is(err, syscall.ENOMEM) || !errors.Is(err, fabric.ErrUnavailable) {
		t.Errorf("%v does not match both its cause and ErrUnavailable", err)
	}
}

func TestErrorText(t *testing.T) {
	e := shortage{cause: syscall.ENOMEM, limited: true, limit: 64 << 10, pinned: 20 << 10, need: 48<<10 + 1}
	for _, want := range []string{"RLIMIT_MEMLOCK is 64 KiB", "need 49 KiB", "20 KiB in use", "ulimit -l"} {
		if !strings.Contains(e.Error(), want) {
			t.Errorf("%q lacks %q", e.Error(), want)
		}
	}
	if e.bindsRoot = true; strings.Contains(e.Error(), "CAP_IPC_LOCK") || !strings.Contains(e.Error(), "even to root") {
		t.Errorf("%q does not say that no privilege helps", e.Error())
	}
	if e.limited = false; strings.Contains(e.Error(), "ulimit") {
		t.Errorf("%q blames a limit that does not apply", e.Error())
	}
}

func TestHugeRegistrationBlamesTheLimitOnlyIfItIsExceeded(t *testing.T) {
	for _, c := range []struct {
		limit int64 // 0 for none
		want  string
	}{{0, "smaller regions"}, {4 << 30, "smaller regions"}, {1 << 30, "ulimit -l"}} {
		e := shortage{cause: syscall.ENOMEM, limited: c.limit > 0, limit: c.limit, need: 1<<30 + 4096}
		if !strings.Contains(e.Error(), c.want) {
			t.Errorf("limit %d: %q lacks %q", c.limit, e.Error(), c.want)
		}
	}
}
