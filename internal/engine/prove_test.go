package engine

import (
	"strings"
	"testing"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
)

// Elsewhere has a higher number than Proved, so a proof that took it at the wrong time would count as given.
func TestOnlyTheFirstListenerOfADialMaySendItElsewhere(t *testing.T) {
	elsewhere := &wire.Frame{Type: wire.Elsewhere, Body: wire.ElsewhereBody(1, 7)}
	for _, a := range []*proofAttempt{
		{step: wire.Expecting},
		{step: wire.Announce, mayMove: true},
		{step: wire.Holding, mayMove: true},
		{step: wire.Taken, mayMove: true},
	} {
		if err := a.receive(elsewhere); err == nil || !strings.Contains(err.Error(), "out of turn") {
			t.Errorf("behind a frame of type %d, the error is %v", a.step, err)
		}
	}
}
