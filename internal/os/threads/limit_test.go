package threads

import (
	"context"
	"errors"
	"testing"
)

func TestCancelledCallStopsWaitingForATurn(t *testing.T) {
	limit := make(Limit, 1)
	limit.Begin()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := limit.BeginContext(ctx); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v at the limit, want a cancellation", err)
	}
	limit.End()
	if err := limit.BeginContext(t.Context()); err != nil {
		t.Fatalf("got %v below the limit", err)
	}
}
