package main

import (
	"context"
	"errors"
	"log"
	"sync"

	"github.com/rdmanet/rdmanet/internal/os/threads"
)

// runForward relays every connection until a signal comes, which resets those
// still open and is a success.
func runForward(ctx context.Context, o *options) error {
	threads.Reserve()
	memory := newMemoryBudget()
	ctx, cancel := context.WithCancel(ctx)
	var relays sync.WaitGroup
	defer relays.Wait()
	defer cancel()
	l, err := listen(ctx, o)
	if err != nil {
		return err
	}
	defer l.Close()
	for {
		client, err := l.accept(ctx)
		if errors.Is(err, errSignal) {
			return nil
		}
		if err != nil {
			return err
		}
		if !memory.admit() {
			log.Printf("refused %v, since the relay uses the %d MiB of memory that it allows itself", client, memory.most>>20)
			client.reset()
			continue
		}
		relays.Go(func() {
			defer memory.leave()
			err := client.handle(ctx, o.idle, func(ctx context.Context, client *peer) error {
				server, err := dial(ctx, o, o.target)
				if err != nil {
					return err
				}
				return server.handle(ctx, 0, func(ctx context.Context, server *peer) error { return relay(ctx, client, server) })
			})
			if err != nil && ctx.Err() == nil && (o.verbose || !errors.As(err, new(departure))) {
				log.Printf("%v: %v", client, err)
			}
		})
	}
}
