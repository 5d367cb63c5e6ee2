package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"
	"time"
)

// This file holds selftest's trials of the byte stream and of its ends.

// A trial is one check of selftest. Each of its two handlers ends its connection.
type trial struct {
	name           string
	shows          string // what it means that the trial passes
	client, server handler
	connections    int  // dialled at once, if more than one
	remoteMemory   bool // whether the client asks for it
}

var trials = []trial{
	{name: "sizes", shows: fmt.Sprintf("%d sizes from 1 byte to 1 MiB arrive intact, each way", len(trialSizes())),
		client: askSizes, server: answerSizes},
	{name: "both ways", shows: "4 MiB in uneven writes arrive intact, both ways at once",
		client: duplex("upstream", "downstream"), server: duplex("downstream", "upstream")},
	{name: "pauses", shows: "a reader that sleeps is woken, and one that is late loses nothing",
		client: sendWithPauses, server: receiveWithPauses},
	{name: "burst", shows: "16 connections that are dialled at once all work", connections: 16,
		client: askAndHalfClose, server: answerAfterEOF},
	{name: "half-close", shows: "an answer arrives after CloseWrite",
		client: askAndHalfClose, server: answerAfterEOF},
	{name: "close", shows: "Close right after Write delivers every byte, and then EOF",
		client: writeAndClose, server: readUntilEOF},
	{name: "unread", shows: "Shutdown reports bytes that the peer did not read",
		client: shutDownUnread, server: closeUnread},
	{name: "reset", shows: "a reset is an error, not EOF",
		client: expectReset, server: sendReset},
	{name: "memory", shows: "remote reads and writes arrive intact, and a revoked grant is refused", remoteMemory: true,
		client: useMemory, server: ownMemory},
	{name: "atomics", shows: "FetchAdd and CompareAndSwap work in the owner's byte order", remoteMemory: true,
		client: useAtomics, server: ownAtomics},
}

// trialSizes lists the sizes around which a device or the library changes its ways:
// the powers of two, each also less the 16 bytes of a frame's header.
func trialSizes() []int {
	var sizes []int
	for size := 1; size <= 64<<10; size *= 2 {
		sizes = append(sizes, size-17, size-16, size-15, size-1, size, size+1)
	}
	sizes = slices.DeleteFunc(append(sizes, 1<<20), func(size int) bool { return size < 1 })
	slices.Sort(sizes)
	return slices.Compact(sizes)
}

func askSizes(ctx context.Context, p *peer) error {
	for _, size := range trialSizes() {
		if err := sendPattern(p, "question", size); err != nil {
			return err
		}
		if err := receivePattern(p, "answer", size); err != nil {
			return err
		}
	}
	return p.shutdown(ctx)
}

func answerSizes(ctx context.Context, p *peer) error {
	for _, size := range trialSizes() {
		if err := receivePattern(p, "question", size); err != nil {
			return err
		}
		if err := sendPattern(p, "answer", size); err != nil {
			return err
		}
	}
	return p.shutdown(ctx)
}

// duplex returns a handler that sends one pattern while it receives another.
func duplex(sends, receives string) handler {
	const size = 4 << 20
	return func(ctx context.Context, p *peer) error {
		sent := make(chan error, 1)
		go func() { sent <- writeUnevenly(p, pattern(sends, size)) }()
		if err := receivePattern(p, receives, size); err != nil {
			return err
		}
		if err := <-sent; err != nil {
			return err
		}
		return p.shutdown(ctx)
	}
}

// writeUnevenly writes b in runs of small writes, which share frames, and in large ones.
func writeUnevenly(w io.Writer, b []byte) error {
	for i := 1; len(b) > 0; i++ {
		n := i % 200
		if i%50 == 0 {
			n = i * 4099 % (300 << 10)
		}
		n, err := w.Write(b[:min(n, len(b))])
		if err != nil {
			return err
		}
		b = b[n:]
	}
	return nil
}

const (
	// trialPause is far longer than a Read spins, so the device must interrupt.
	trialPause  = 20 * time.Millisecond
	trialPauses = 4
	shortText   = 100
	longText    = 512 << 10
)

func sendWithPauses(ctx context.Context, p *peer) error {
	for i := range trialPauses {
		time.Sleep(trialPause)
		if err := sendPattern(p, "after a pause", shortText+i); err != nil {
			return err
		}
		if err := awaitPeer(p); err != nil {
			return err
		}
	}
	if err := sendPattern(p, "read late", longText); err != nil {
		return err
	}
	return p.shutdown(ctx)
}

func receiveWithPauses(ctx context.Context, p *peer) error {
	for i := range trialPauses {
		if err := receivePattern(p, "after a pause", shortText+i); err != nil {
			return err
		}
		if err := signalPeer(p); err != nil {
			return err
		}
	}
	time.Sleep(trialPauses * trialPause)
	return receiveLast(ctx, p, "read late", longText)
}

// receiveLast expects a pattern and then EOF, and ends the connection.
func receiveLast(ctx context.Context, p *peer, label string, size int) error {
	if err := receivePattern(p, label, size); err != nil {
		return err
	}
	if err := receiveEOF(p); err != nil {
		return err
	}
	return p.shutdown(ctx)
}

func askAndHalfClose(ctx context.Context, p *peer) error {
	if err := cmp.Or(sendPattern(p, "question", shortText), p.conn.CloseWrite()); err != nil {
		return err
	}
	return receiveLast(ctx, p, "answer", shortText)
}

func answerAfterEOF(ctx context.Context, p *peer) error {
	if err := receivePattern(p, "question", shortText); err != nil {
		return err
	}
	if err := receiveEOF(p); err != nil {
		return err
	}
	if err := sendPattern(p, "answer", shortText); err != nil {
		return err
	}
	return p.shutdown(ctx)
}

func writeAndClose(_ context.Context, p *peer) error {
	if err := sendPattern(p, "before Close", longText); err != nil {
		return err
	}
	return p.close()
}

func readUntilEOF(ctx context.Context, p *peer) error {
	return receiveLast(ctx, p, "before Close", longText)
}

func shutDownUnread(ctx context.Context, p *peer) error {
	if _, err := p.Write(slices.Concat(pattern("read", shortText), pattern("unread", shortText))); err != nil {
		return err
	}
	return expectError("Shutdown", p.shutdown(ctx), syscall.EPIPE)
}

func closeUnread(_ context.Context, p *peer) error {
	if err := receivePattern(p, "read", shortText); err != nil {
		return err
	}
	return p.close()
}

func expectReset(_ context.Context, p *peer) error {
	defer p.reset()
	if err := receivePattern(p, "before the reset", shortText); err != nil {
		return err
	}
	if err := signalPeer(p); err != nil {
		return err
	}
	_, err := p.Read(make([]byte, 1))
	return expectError("Read", err, syscall.ECONNRESET)
}

func sendReset(_ context.Context, p *peer) error {
	defer p.reset()
	if err := sendPattern(p, "before the reset", shortText); err != nil {
		return err
	}
	return awaitPeer(p)
}

func expectError(call string, got error, want syscall.Errno) error {
	switch {
	case got == nil:
		return fmt.Errorf("%s succeeded, and should have failed with %q", call, want.Error())
	case !errors.Is(got, want):
		return fmt.Errorf("%s should have failed with %q: %w", call, want.Error(), got)
	}
	return nil
}
