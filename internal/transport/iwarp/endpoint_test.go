package iwarp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"sync/atomic"
	"syscall"
	"testing"
	"unsafe"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/fabrictest"
)

// transfer moves messages of awkward sizes from a to b with each operation.
func transfer(t *testing.T, a, b *peer, largest int) {
	t.Helper()
	near, far := a.Memory(largest, fabric.RemoteWrite), b.Memory(largest, fabric.RemoteRead|fabric.RemoteWrite)
	longest := payloadLimit(maxFrame)
	for i, n := range []int{0, 1, 2, 3, 16, 1401, copyLimit, copyLimit + 1, readAhead, longest, longest + 1, 65552, largest} {
		src, dst := near.Bytes[:n], far.Bytes[:n]
		same := func(op string) {
			t.Helper()
			if !bytes.Equal(src, dst) {
				t.Fatalf("%s of %d bytes damaged them", op, n)
			}
		}

		scramble(src, 3*i)
		b.Recv(fabric.Recv{ID: 1, Buf: far.Bytes, Key: far.Key})
		a.Do(fabric.Send{ID: 2, Buf: src, Key: near.Key})
		if c := b.Expect(1); c.Len != n {
			t.Fatalf("received %d bytes of %d", c.Len, n)
		}
		same("send")

		scramble(src, 3*i+1)
		a.Do(fabric.Send{ID: 3, Op: fabric.OpWrite, Buf: src, Key: near.Key, RemoteKey: far.RemoteKey, Addr: far.Addr})
		a.Do(fabric.Send{ID: 4, Op: fabric.OpRead})
		same("write")

		scramble(dst, 3*i+2)
		a.Do(fabric.Send{ID: 5, Op: fabric.OpRead, Buf: src, Key: near.Key, RemoteKey: far.RemoteKey, Addr: far.Addr})
		same("read")
	}
}

func TestTransfer(t *testing.T) {
	eachProvider(t, func(t *testing.T, a, b *peer) {
		transfer(t, a, b, 8<<20+5)
		transfer(t, b, a, 1<<20)
	})
}

// Both ends overfill the socket at once, and neither owner polls until the end.
func TestBothWaysAtOnce(t *testing.T) {
	eachProvider(t, func(t *testing.T, a, b *peer) {
		const count, size = 100, 65552
		peers := []*peer{a, b}
		var in, out [2]fabrictest.Memory
		for i, p := range peers {
			in[i], out[i] = p.Memory(count*size, 0), p.Memory(count*size, fabric.RemoteRead)
			scramble(out[i].Bytes, i)
			for j := range count {
				p.Recv(fabric.Recv{ID: uint64(j), Buf: in[i].Bytes[j*size:][:size], Key: in[i].Key})
			}
		}
		for i, p := range peers {
			sends := make([]fabric.Send, count) // more reads than the depth, among sends
			for j := range sends {
				sends[j] = fabric.Send{Buf: out[i].Bytes[j*size:][:size], Key: out[i].Key}
				if j >= count/2 {
					sends[j] = fabric.Send{
						ID: uint64(j), Op: fabric.OpRead, Signaled: true, Buf: in[i].Bytes[j*size:][:size], Key: in[i].Key,
						RemoteKey: out[1-i].RemoteKey, Addr: out[1-i].Addr + uint64(j*size),
					}
				}
			}
			p.Send(sends...)
		}
		for i, p := range peers {
			due := [2]uint64{0, count / 2} // of receives and of reads
			for range count {
				c := p.Next()
				if group := c.ID / (count / 2); c.Err != nil || c.ID != due[group] {
					t.Fatalf("completion %+v, want one of %v", c, due)
				}
				due[c.ID/(count/2)]++
			}
			if !bytes.Equal(in[i].Bytes, out[1-i].Bytes) {
				t.Error("the bytes differ")
			}
		}
	})
}

func TestInlineBufferIsFreeOnReturn(t *testing.T) {
	a, b := pair(t, Provider{}) // without RTR the acceptor's sends must wait
	const count = 40
	got, buf := make([]byte, count*maxInline), make([]byte, maxInline)
	for i := range count {
		a.Recv(fabric.Recv{ID: uint64(i), Buf: got[i*maxInline:][:maxInline]})
		b.Send(fabric.Send{Buf: scramble(buf, i), Inline: true})
	}
	a.Do(fabric.Send{ID: 99, Op: fabric.OpWrite})
	for i := range count {
		if a.Expect(uint64(i)); !bytes.Equal(got[i*maxInline:][:maxInline], scramble(buf, i)) {
			t.Fatalf("message %d changed after Post had returned", i)
		}
	}
}

func TestAtomics(t *testing.T) {
	eachProvider(t, func(t *testing.T, a, b *peer) {
		far := b.Memory(4096, fabric.RemoteAtomic)
		word := (*atomic.Uint64)(unsafe.Pointer(&far.Bytes[8]))
		do := func(op fabric.Op, operand, swap uint64) uint64 {
			old := make([]byte, 8)
			a.Do(fabric.Send{Op: op, Buf: old, RemoteKey: far.RemoteKey, Addr: far.Addr + 8, Operand: operand, Swap: swap})
			return binary.NativeEndian.Uint64(old)
		}
		got := [...]uint64{
			do(fabric.OpFetchAdd, 1<<40, 0), do(fabric.OpFetchAdd, 1<<64-1, 0),
			do(fabric.OpCompareSwap, 5, 6), do(fabric.OpCompareSwap, 1<<40-1, 7), word.Swap(0),
		}
		if want := [...]uint64{0, 1 << 40, 1<<40 - 1, 1<<40 - 1, 7}; got != want {
			t.Fatalf("got %#x, want %#x", got, want)
		}

		const remote, local = 300, 1 << 20
		finished := make(chan struct{})
		go func() {
			defer close(finished)
			for range local {
				word.Add(1)
			}
		}()
		for range remote {
			do(fabric.OpFetchAdd, 1<<32, 0)
		}
		if await(t, finished); word.Load() != remote<<32+local {
			t.Errorf("the contended counter is %#x", word.Load())
		}
	})
}

func TestMessagesCompleteBeforeTheFlush(t *testing.T) {
	eachProvider(t, func(t *testing.T, a, b *peer) {
		for i := range 5 {
			b.Recv(fabric.Recv{ID: uint64(i), Buf: make([]byte, 8)})
		}
		a.Send(fabric.Send{Buf: []byte("a")}, fabric.Send{Buf: []byte("b")}, fabric.Send{Buf: []byte("c")})
		a.Do(fabric.Send{Op: fabric.OpRead})
		a.Stop()
		if err := await(t, b.Down); !errors.Is(err, fabric.ErrDisconnected) {
			t.Errorf("down(%v)", err)
		}
		b.Send(fabric.Send{ID: 5, Op: fabric.OpRead, Signaled: true})
		for i := range uint64(6) {
			if c := b.Next(); c.ID != i || errors.Is(c.Err, fabric.ErrFlushed) != (i >= 3) {
				t.Errorf("completion %d is %+v", i, c)
			}
		}
	})
}

func TestArming(t *testing.T) {
	a, b := pair(t, Transport)
	poll := fabric.Poll{Arm: true, Done: make([]fabric.Completion, 4)}
	if b.Queue().Poll(&poll); len(poll.Done) != 0 {
		t.Fatalf("an idle poll gave %+v", poll.Done)
	}
	// One message more than a poll can return.
	count := cap(poll.Done) + 1
	for range count {
		b.Recv(fabric.Recv{Buf: make([]byte, 1)})
		a.Send(fabric.Send{Buf: []byte("x")})
	}
	a.Do(fabric.Send{Op: fabric.OpRead}) // proves that they have arrived
	await(t, b.Ready)
	for _, want := range []int{count - 1, 1, 0} {
		if b.Queue().Poll(&poll); len(poll.Done) != want {
			t.Fatalf("a poll gave %d completions, want %d", len(poll.Done), want)
		}
	}
}

// A send that the socket takes at once completes in the batch, and only there.
func TestPostReportsFinishedSends(t *testing.T) {
	a, b := pair(t, Transport)
	b.Recv(fabric.Recv{Buf: make([]byte, 1)})
	batch := fabric.Batch{Sends: []fabric.Send{{ID: 7, Buf: []byte("x"), Signaled: true}}}
	check(t, a.Post(&batch))
	poll := fabric.Poll{Done: make([]fabric.Completion, 4)}
	a.Queue().Poll(&poll)
	if len(batch.Done) != 1 || batch.Done[0] != (fabric.Completion{ID: 7}) || len(poll.Done) != 0 {
		t.Errorf("the batch has %+v, and the queue %+v", batch.Done, poll.Done)
	}
}

func TestOwnerMistakes(t *testing.T) {
	for name, c := range map[string]struct {
		batch fabric.Batch
		want  error
	}{
		"receives":    {fabric.Batch{Recvs: make([]fabric.Recv, options.RecvDepth+1)}, syscall.ENOMEM},
		"sends":       {fabric.Batch{Sends: make([]fabric.Send, options.SendDepth+1)}, syscall.ENOMEM},
		"long inline": {fabric.Batch{Sends: []fabric.Send{{Inline: true, Buf: make([]byte, maxInline+1)}}}, syscall.EINVAL},
		"atomic size": {fabric.Batch{Sends: []fabric.Send{{Op: fabric.OpFetchAdd, Buf: make([]byte, 4)}}}, syscall.EINVAL},
	} {
		a, _ := pair(t, Transport)
		if err := a.Post(&c.batch); !errors.Is(err, c.want) {
			t.Errorf("%s: %v, want %v", name, err, c.want)
		}
	}
}

func TestKeyOfAnotherConnection(t *testing.T) {
	_, owner := pair(t, Transport)
	secret := owner.Memory(4096, allRights)
	a, b := pair(t, Transport)
	a.Send(fabric.Send{Op: fabric.OpWrite, Buf: []byte{1}, RemoteKey: secret.RemoteKey, Addr: secret.Addr})
	if err := await(t, b.Down); !errors.Is(err, syscall.EPROTO) || secret.Bytes[0] != 0 {
		t.Errorf("down(%v), and the memory holds %d", err, secret.Bytes[0])
	}
	const want = "the peer sent iWARP Terminate 0x1100 (unknown memory key)"
	if err := await(t, a.Down); err.Error() != fabric.Failure(syscall.ECONNRESET, want).Error() {
		t.Errorf("the writer got %v", err)
	}
}
