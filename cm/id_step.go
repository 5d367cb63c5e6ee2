package cm

import (
	"context"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
)

// A dial has three steps: it resolves the address, resolves the route, and
// connects. Each begins with a call and ends with an event.
//
// Whoever fetches the last event also runs the firmware commands that make the
// queue pair ready. So a dialer borrows a channel of its own and fetches its
// events itself, which lets dials run side by side and spares each step a switch
// of goroutines. Once connected, it moves to the shared channel. A dialer that
// could not borrow a channel is on the shared one from the start.

// newDialer returns an ID that is ready for its first step.
func newDialer() (*ID, error) {
	own := borrowChannel()
	channel := own
	if own == nil {
		channel = events.shared
	}
	raw, err := channel.NewID()
	if err != nil {
		returnChannel(own)
		return nil, err
	}
	id := newID(raw, nil)
	id.mu.Lock()
	defer id.mu.Unlock()
	id.dialChannel = own
	return id, nil
}

// step calls start and waits for the event that completes the operation. If
// start may block, it gets a goroutine of its own, so that ctx can end the wait.
func (id *ID) step(ctx context.Context, mayBlock bool, start func() error) error {
	if err := id.failure(); err != nil {
		return err
	}
	switch {
	case ctx.Err() != nil:
	case mayBlock:
		go id.runStep(start)
	case ctx.Done() == nil:
		id.runStep(start)
	default:
		stop := context.AfterFunc(ctx, id.abandon)
		id.runStep(start)
		if !stop() {
			id.abandon()
			return ctx.Err()
		}
	}
	select {
	case err := <-id.steps:
		return err
	case <-ctx.Done():
		id.abandon()
		return ctx.Err()
	}
}

// runStep starts a step. On the ID's own channel it also fetches the outcome.
// Either way the outcome goes to id.steps.
func (id *ID) runStep(start func() error) {
	err := id.call(func() error {
		if id.failure() != nil {
			return nil // cancelled before it began
		}
		if err := start(); err != nil || id.dialChannel == nil {
			return err
		}
		err := id.dialChannel.Wait(func(event ibverbs.Event) (stop bool) {
			dispatch(event)
			return event.Kind != ibverbs.Other && event.Kind != ibverbs.AddrChange
		})
		if err != nil || !id.isEstablished() {
			return err
		}
		return id.moveToSharedChannel()
	})
	if err != nil {
		id.end(err)
	}
}

// failStep ends the wait of a step with id.err. id.mu is held.
func (id *ID) failStep() {
	id.steps <- id.err
	if id.dialChannel != nil {
		id.dialChannel.Interrupt()
	}
}

// moveToSharedChannel frees the channel of a connected dialer. id.calls is held.
func (id *ID) moveToSharedChannel() error {
	if err := id.raw.MoveTo(events.shared); err != nil {
		return err
	}
	id.returnDialChannel()
	// The peer may have disconnected already, and moving an event wakes nobody.
	_, err := events.shared.Drain(dispatchAndGoOn)
	return err
}

// returnDialChannel gives back the channel, if any, that id has left. id.calls
// is held.
func (id *ID) returnDialChannel() {
	id.mu.Lock()
	channel := id.dialChannel
	id.dialChannel = nil
	id.mu.Unlock()
	returnChannel(channel)
}
