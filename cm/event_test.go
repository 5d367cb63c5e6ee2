package cm

import (
	"errors"
	"syscall"
	"testing"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
)

func TestEventError(t *testing.T) {
	for _, c := range []struct {
		kind     ibverbs.EventKind
		status   int
		want     syscall.Errno
		rejected bool
	}{
		{ibverbs.Rejected, rejectNoListener, syscall.ECONNREFUSED, false},
		{ibverbs.Rejected, rejectByConsumer, syscall.ECONNREFUSED, true},
		{ibverbs.Rejected, -int(syscall.ECONNRESET), syscall.ECONNREFUSED, true},
		{ibverbs.Rejected, rejectTimeout, syscall.ECONNABORTED, false},
		{ibverbs.Rejected, rejectStale, syscall.ESTALE, false},
		{ibverbs.Rejected, 3, syscall.ECONNREFUSED, false},
		{ibverbs.Unreachable, -int(syscall.ETIMEDOUT), syscall.ETIMEDOUT, false},
		{ibverbs.ConnectError, -1, syscall.ECONNABORTED, false},
		{ibverbs.AddrError, -int(syscall.ETIMEDOUT), syscall.EHOSTUNREACH, false},
		{ibverbs.AddrError, -int(syscall.ENETUNREACH), syscall.ENETUNREACH, false},
		{ibverbs.RouteError, -int(syscall.EINVAL), syscall.EHOSTUNREACH, false},
		{ibverbs.Disconnected, 0, syscall.ECONNRESET, false},
		{ibverbs.Disconnected, -int(syscall.ETIMEDOUT), syscall.ETIMEDOUT, false},
	} {
		err := eventError(ibverbs.Event{Kind: c.kind, Status: c.status}, false)
		if !errors.Is(err, c.want) || errors.As(err, new(*RejectedError)) != c.rejected {
			t.Errorf("%+v: got %#v", c, err)
		}
	}
}

func TestRejectionOfAnEstablishedConnectionIsAReset(t *testing.T) {
	err := eventError(ibverbs.Event{Kind: ibverbs.Rejected, Status: rejectByConsumer}, true)
	if !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %v", err)
	}
}
