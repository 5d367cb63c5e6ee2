//go:build linux

package hca

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"syscall"
	"testing"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

func TestInfo(t *testing.T) {
	a, b := pair(t, false)
	ours, theirs := a.Info(), b.Info()
	t.Logf("%+v", ours)
	if ours.Local != theirs.Remote || ours.Remote != theirs.Local || ours.Local.Port() == 0 {
		t.Errorf("the addresses disagree: %+v, %+v", ours, theirs)
	}
	if ours.ReadDepth != theirs.ReadDepth || ours.ReadDepth < 2 || ours.ReadDepth > fabric.MaxReadDepth {
		t.Errorf("read depths are %d and %d", ours.ReadDepth, theirs.ReadDepth)
	}
	if ours.Device == "" || ours.Rate <= 0 {
		t.Errorf("device %q has rate %d", ours.Device, ours.Rate)
	}
}

func TestFullBatch(t *testing.T) {
	a, b := pair(t, true)
	r := a.Memory(depth*slotSize, 0)
	mem := r.Bytes
	_, _ = rand.NewChaCha8([32]byte{}).Read(mem)
	var sends []fabric.Send
	for i := range depth {
		sends = append(sends, fabric.Send{ID: uint64(i), Buf: mem[i*slotSize:][:1+i], Key: r.Key, Signaled: i == depth-1})
	}
	a.Send(sends...)
	for i := range depth {
		c := b.Next()
		check(t, c.Err)
		if !bytes.Equal(b.slot(c.ID).Buf[:c.Len], sends[i].Buf) {
			t.Fatalf("message %d differs", i)
		}
	}
	if c := a.Next(); c.ID != depth-1 || c.Err != nil {
		t.Fatalf("got %+v, want the last send's success", c)
	}
}

func TestInlineIsCopied(t *testing.T) {
	a, b := pair(t, false)
	if why := roomOf(a.End).queue.driver.Features(ibverbs.Release{}).Inline; !why.OK() {
		if n := a.Info().MaxInline; n != 0 {
			t.Errorf("%d bytes go inline, although %s", n, why.WhyNot)
		}
		return
	}
	want := bytes.Repeat([]byte{7}, a.Info().MaxInline)
	buf := bytes.Clone(want)
	a.Send(fabric.Send{Buf: buf, Inline: true})
	clear(buf)
	if c := b.Next(); c.Err != nil || !bytes.Equal(b.slot(c.ID).Buf[:c.Len], want) {
		t.Fatalf("got %+v, want %d bytes intact", c, len(want))
	}
}

func TestPostAndPollDoNotAllocate(t *testing.T) {
	a, b := pair(t, false)
	probe, err := a.Probe(b.Info().ProbeTarget)
	check(t, err)
	batch := fabric.Batch{Sends: []fabric.Send{probe}}
	poll := fabric.Poll{Retries: 10, Done: make([]fabric.Completion, 4)}
	queue := a.Queue()
	allocs := testing.AllocsPerRun(100, func() {
		check(t, a.Post(&batch))
		for queue.Poll(&poll); len(poll.Done) == 0; {
			queue.Poll(&poll)
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations for each request", allocs)
	}
}

// A peer on any device may name a target, though only some need one.
func TestProbe(t *testing.T) {
	a, b := pair(t, true)
	named := b.Memory(1, fabric.RemoteRead)
	for _, target := range []fabric.ProbeTarget{b.Info().ProbeTarget, {Key: named.RemoteKey, Addr: named.Addr}} {
		probe, err := a.Probe(target)
		check(t, err)
		for probe.ID = 0; probe.ID < 3; probe.ID++ {
			a.Send(probe)
			a.Expect(probe.ID)
		}
	}
}

// The send queue wraps, so that the read takes a place that a send has had.
func TestEmptyReadAfterSends(t *testing.T) {
	a, b := pair(t, false)
	for range 2 * depth {
		a.tell(b, "fills a place")
	}
	a.Do(fabric.Send{Op: fabric.OpRead})
	b.Do(fabric.Send{Op: fabric.OpRead})
	a.tell(b, "still connected")
}

func TestEmptyReadInOneBatchWithASend(t *testing.T) {
	a, b := pair(t, false)
	a.Send(a.message("has a length"), fabric.Send{ID: 1, Op: fabric.OpRead, Signaled: true}, a.message("last"))
	a.Expect(1)
	for _, want := range []string{"has a length", "last"} {
		if c := b.Next(); c.Err != nil || string(b.slot(c.ID).Buf[:c.Len]) != want {
			t.Fatalf("got %+v, want the message %q", c, want)
		}
	}
}

func TestReadAndWrite(t *testing.T) {
	a, b := pair(t, true)
	const size = 100 << 10
	var sink fabric.Access
	if a.Info().ReadsNeedRemoteWrite {
		sink = fabric.RemoteWrite
	}
	ours := a.Memory(2*size, sink)
	local := ours.Bytes
	theirs := b.Memory(size, fabric.RemoteRead|fabric.RemoteWrite)
	remote := theirs.Bytes
	_, _ = rand.NewChaCha8([32]byte{}).Read(local[:size])
	a.Do(fabric.Send{Op: fabric.OpWrite, Buf: local[:size], Key: ours.Key, Addr: theirs.Addr, RemoteKey: theirs.RemoteKey})
	a.Do(fabric.Send{Op: fabric.OpRead, Buf: local[size:], Key: ours.Key, Addr: theirs.Addr, RemoteKey: theirs.RemoteKey})
	if !bytes.Equal(remote, local[:size]) || !bytes.Equal(remote, local[size:]) {
		t.Fatal("the bytes differ")
	}
}

func TestAtomics(t *testing.T) {
	a, b := pair(t, true)
	if !a.Info().Atomics {
		t.Skipf("%s has no atomics", a.Info().Device)
	}
	ours := a.Memory(8, 0)
	old := ours.Bytes
	theirs := b.Memory(8, fabric.RemoteAtomic)
	word := theirs.Bytes
	binary.NativeEndian.PutUint64(word, 40)
	for _, step := range []struct {
		op                        fabric.Op
		operand, swap, old, after uint64
	}{
		{fabric.OpFetchAdd, 2, 0, 40, 42},
		{fabric.OpCompareSwap, 41, 9, 42, 42},
		{fabric.OpCompareSwap, 42, 9, 42, 9},
	} {
		a.Do(fabric.Send{Op: step.op, Buf: old, Key: ours.Key, Addr: theirs.Addr, RemoteKey: theirs.RemoteKey, Operand: step.operand, Swap: step.swap})
		if old, after := binary.NativeEndian.Uint64(old), binary.NativeEndian.Uint64(word); old != step.old || after != step.after {
			t.Fatalf("%+v: got %d, then %d", step, old, after)
		}
	}
}

func TestKeyOfAnotherConnection(t *testing.T) {
	a, _ := pair(t, true)
	_, other := pair(t, true)
	theirs := other.Memory(8, fabric.RemoteRead)
	secret := theirs.Bytes
	copy(secret, "a secret")
	ours := a.Memory(8, fabric.RemoteWrite)
	local := ours.Bytes
	err := a.try(fabric.Send{Op: fabric.OpRead, Buf: local, Key: ours.Key, Addr: theirs.Addr, RemoteKey: theirs.RemoteKey})
	// An iWARP peer may just close the connection.
	if err == nil || !errors.Is(err, syscall.EACCES) && !a.Info().ReadsNeedRemoteWrite || bytes.Equal(local, secret) {
		t.Fatalf("read %q with error %v", local, err)
	}
}

func TestSharedDomainCannotRegister(t *testing.T) {
	a, _ := pair(t, false)
	if _, err := a.Register(a.ring, fabric.RemoteRead); err == nil {
		t.Fatal("memory was exposed to every connection of the device")
	}
}

func TestDisconnectFlushesBehindData(t *testing.T) {
	for _, closer := range []string{"dialer", "acceptor"} {
		t.Run(closer, func(t *testing.T) {
			a, b := pair(t, false)
			if closer == "acceptor" {
				a, b = b, a
			}
			a.Send(a.message("last"))
			a.Do(fabric.Send{Op: fabric.OpRead})
			a.Close()
			wantErr(t, b.whyDown(), fabric.ErrDisconnected)
			if c := b.Next(); c.Err != nil || c.Len != len("last") {
				t.Fatalf("first came %+v, want the message", c)
			}
			for range depth - 1 {
				wantErr(t, b.Next().Err, fabric.ErrFlushed)
			}
		})
	}
}
