package meeting

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/internal/deadline"
	"github.com/rdmanet/rdmanet/internal/engine/poller"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// crossTimeout bounds the wait for the first message's answer, whatever AckTimeout is.
// A listener waits ten seconds for the dialer, and should not give up first.
const crossTimeout = 8 * time.Second

var errUnanswered = fmt.Errorf("the peer's device has not answered in %v", crossTimeout)

// cross sends the peer's device an empty read, and waits for the answer. The meeting
// went over another network, so until then nothing shows that the fabric joins the two.
func (d *dialer) cross(ctx context.Context) error {
	probe, err := d.Probe(fabric.ProbeTarget{})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer deadline.AfterRunning(crossTimeout, func() { cancel(errUnanswered) }).Stop()

	// The completion queue is shared, so the read needs a place in its poller.
	var w readWaiter
	member := poller.Of(d.Queue(), poller.Options{}).Join(poller.MemberConfig{Lock: &w.mu, Handler: &w, Depth: 1})
	defer member.Leave()
	probe.ID = member.Tag()
	began := time.Now()
	if err := d.Post(&fabric.Batch{Sends: []fabric.Send{probe}}); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for !w.done && ctx.Err() == nil {
		member.Wait(ctx, &w.changed, nil)
	}
	if !w.done {
		member.Drain() // the answer may be lying in the queue
	}
	if ctx.Err() != nil && (!w.done || errors.Is(w.err, fabric.ErrFlushed)) {
		return context.Cause(ctx)
	}
	d.roundTrip.Store(int64(time.Since(began)))
	return w.err
}

// A readWaiter is the [poller.Handler] of one read.
type readWaiter struct {
	mu      sync.Mutex // guards the rest
	changed poller.Cond
	done    bool
	err     error
}

func (w *readWaiter) Complete(done []fabric.Completion, _ time.Duration) {
	w.done, w.err = true, done[0].Err
	w.changed.Wake()
}

func (w *readWaiter) Flush() {}
