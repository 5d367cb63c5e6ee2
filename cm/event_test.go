package cm

import (
	"errors"
	"syscall"
	"testing"

	"github.com/rdmanet/rdmanet/internal/verbs"
)

func TestEventError(t *testing.T) {
	for _, c := range []struct {
		kind     verbs.EventKind
		status   int
		want     syscall.Errno
		rejected bool
	}{
		{verbs.Rejected, rejectNoListener, syscall.ECONNREFUSED, false},
		{verbs.Rejected, rejectByConsumer, syscall.ECONNREFUSED, true},
		{verbs.Rejected, -int(syscall.ECONNRESET), syscall.ECONNREFUSED, true},
		{verbs.Rejected, rejectTimeout, syscall.ECONNABORTED, false},
		{verbs.Rejected, rejectStale, syscall.ESTALE, false},
		{verbs.Rejected, 3, syscall.ECONNREFUSED, false},
		{verbs.Unreachable, -int(syscall.ETIMEDOUT), syscall.ETIMEDOUT, false},
		{verbs.ConnectError, -1, syscall.ECONNABORTED, false},
		{verbs.AddrError, -int(syscall.ETIMEDOUT), syscall.EHOSTUNREACH, false},
		{verbs.AddrError, -int(syscall.ENETUNREACH), syscall.ENETUNREACH, false},
		{verbs.RouteError, -int(syscall.EINVAL), syscall.EHOSTUNREACH, false},
		{verbs.Disconnected, 0, syscall.ECONNRESET, false},
		{verbs.Disconnected, -int(syscall.ETIMEDOUT), syscall.ETIMEDOUT, false},
	} {
		err := eventError(verbs.Event{Kind: c.kind, Status: c.status}, false)
		if !errors.Is(err, c.want) || errors.As(err, new(*RejectedError)) != c.rejected {
			t.Errorf("%+v: got %#v", c, err)
		}
	}
}

func TestRejectionOfAnEstablishedConnectionIsAReset(t *testing.T) {
	err := eventError(verbs.Event{Kind: verbs.Rejected, Status: rejectByConsumer}, true)
	if !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %v", err)
	}
}
