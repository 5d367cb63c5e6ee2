package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/os/winsock"
	"github.com/rdmanet/rdmanet/rdmanet"
)

// relayBufferSize is held, in ordinary memory, by each direction of each relay.
const relayBufferSize = 64 << 10

// A departure is the error of an end that sent EOF and then left without waiting
// for the other, as many clients do. The other end is reset, so that it takes
// nothing for confirmed, but the relay has not failed.
type departure struct{ error }

func (d departure) Unwrap() error { return d.error }

// asDeparture marks err, which came from an end that had sent EOF, if all it says
// is that this end has gone.
func asDeparture(err error) error {
	if winsock.Is(err, syscall.ECONNRESET) || winsock.Is(err, syscall.EPIPE) || winsock.Is(err, syscall.ENOTCONN) {
		return departure{err}
	}
	return err
}

// A flow is one direction of a relay.
type flow struct {
	from, to *peer

	// copying ends when the flow has passed on all that it will. The errors belong
	// to the flow's goroutine until then.
	copying           context.Context
	readErr, writeErr error
}

func startFlow(from, to *peer) *flow {
	copying, end := context.WithCancel(context.Background())
	f := &flow{from: from, to: to, copying: copying}
	go func() {
		f.readErr, f.writeErr = copyBytes(to, from, relayBufferSize)
		if f.complete() {
			f.writeErr = asDeparture(to.closeWrite())
		}
		if end(); f.writeErr != nil {
			// An end that is blocked in sending may never read the answer that waits for it.
			_, _ = io.Copy(io.Discard, from) // until the relay closes the connection
		}
	}()
	return f
}

func (f *flow) ended() bool { return f.copying.Err() != nil }

// complete reports whether a flow that has ended passed on every byte, and EOF.
func (f *flow) complete() bool { return f.readErr == nil && f.writeErr == nil }

// deliver waits until the flow has ended and the host that it writes to has all it
// wrote, so that a reset loses none of that. If the bytes stand still for too long
// it reports false, and leaves a complete stream for the kernel to deliver.
func (f *flow) deliver(ctx context.Context) bool {
	delivered := awaitProgress(ctx, func() (mark int64, done bool) {
		ended := f.ended() // first, since the flow may add to the queue until then
		queued := f.to.unacknowledged()
		state, _ := f.to.state()
		return f.to.sent.Load() - int64(queued), state == rdmanet.PeerFailed || ended && queued == 0
	})
	if !delivered && ctx.Err() == nil && f.ended() && f.complete() {
		_ = f.to.close() // the caller has a better error
	}
	return delivered
}

// relay copies both ways. If it fails, the caller resets what is still open.
func relay(ctx context.Context, client, server *peer) error {
	first, second := startFlow(client, server), startFlow(server, client)
	select {
	case <-first.copying.Done():
	case <-second.copying.Done():
		first, second = second, first
	}
	if !first.complete() {
		return failRelay(ctx, first, second)
	}

	// The end that sent EOF may wait for an answer, for as long as that takes. Or it
	// has left, and the other end may never send or close to bring that to light.
	if await(second.copying, first.from.gone) && !second.ended() {
		return releaseRelay(ctx, first, second)
	}
	if !second.complete() {
		return failRelay(ctx, second, first)
	}
	if client.sent.Load() > server.sent.Load() {
		return finishRelay(ctx, client, server)
	}
	return finishRelay(ctx, server, client)
}

// failRelay ends a relay in which one flow has failed. The end that is still there
// first gets all that the other had sent.
func failRelay(ctx context.Context, failed, other *flow) error {
	if failed.readErr != nil {
		failed.deliver(ctx)
		return failed.readErr
	}
	if other.deliver(ctx); other.ended() {
		return cmp.Or(other.readErr, failed.writeErr)
	}
	return failed.writeErr
}

// releaseRelay ends a relay one of whose ends has sent EOF and left, while the
// other is silent. The first flow came from the end that left.
func releaseRelay(ctx context.Context, complete, silent *flow) error {
	left, remaining := complete.from, complete.to
	if !complete.deliver(ctx) {
		return departure{fmt.Errorf("%v has left, and %v does not read its last bytes", left, remaining)}
	}
	_ = remaining.conn.SetReadDeadline(time.Now()) // if it is closed, its Read ends too
	<-silent.copying.Done()
	switch _, failure := left.state(); {
	case silent.complete(): // just now, which also disconnects a TCP socket
	case silent.writeErr != nil:
		return silent.writeErr
	case !errors.Is(silent.readErr, os.ErrDeadlineExceeded):
		return asDeparture(silent.readErr)
	case failure != nil:
		return asDeparture(failure)
	}
	return finishRelay(ctx, left, remaining)
}

// finishRelay ends a relay that has nothing left to copy.
//
// Closing tells an end that its bytes were taken, and only one end can be told after
// the other has confirmed that. So receiver, the end that was sent more, is asked to
// confirm, for as long as sender is there to hear of it. A socket can do neither.
func finishRelay(ctx context.Context, receiver, sender *peer) error {
	if sender.isSocket() {
		return asDeparture(cmp.Or(sender.close(), receiver.close()))
	}
	wanted, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		await(wanted, sender.gone)
		cancel()
	}()
	if err := receiver.shutdown(wanted); err != nil && !errors.Is(err, context.Canceled) {
		return asDeparture(err)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return asDeparture(sender.close())
}
