package buffer

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var errFull = errors.New("no more locked memory")

// A device registers up to limit bytes.
type device struct {
	limit  int64
	pinned atomic.Int64
	calls  atomic.Uint32
}

func (d *device) register(mem []byte) (uint32, func(), error) {
	key, size := d.calls.Add(1), int64(len(mem))
	if d.pinned.Load()+size > d.limit {
		return 0, nil, errFull
	}
	d.pinned.Add(size)
	return key, func() { d.pinned.Add(-size) }, nil
}

const blockSize = 64 << 10

func TestBlocksDoNotOverlapAndAllMemoryReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, rng := &device{limit: 1 << 30}, rand.New(rand.NewPCG(1, 2))
		p := NewPool(1000, d.register)
		held := map[byte][]byte{}
		for range 5000 {
			id := byte(rng.IntN(256))
			if block := held[id]; block != nil {
				if len(block) != 1000 || bytes.Count(block, []byte{id}) != 1000 {
					t.Fatalf("block %d was overwritten", id)
				}
				p.Put(block[:1])
				delete(held, id)
				time.Sleep(trimEvery / 10)
				continue
			}
			block, _, err := p.Get()
			if err != nil {
				t.Fatal(err)
			}
			copy(block, bytes.Repeat([]byte{id}, 1000))
			held[id] = block
		}
		for _, block := range held {
			p.Put(block)
		}
		if time.Sleep(2*trimEvery + 1); d.pinned.Load() != 0 {
			t.Errorf("%d bytes are still registered", d.pinned.Load())
		}
	})
}

// borrow returns n blocks of p.
func borrow(t *testing.T, p *Pool, n int) [][]byte {
	t.Helper()
	blocks := make([][]byte, n)
	for i := range blocks {
		var err error
		if blocks[i], _, err = p.Get(); err != nil {
			t.Fatal(err)
		}
	}
	return blocks
}

func putAll(p *Pool, blocks [][]byte) {
	for _, block := range blocks {
		p.Put(block)
	}
}

func TestBlocksOnLoanKeepOnlyTheirOwnPages(t *testing.T) {
	if os.Getpagesize() != 4096 {
		t.Skip("the figures are for pages of 4 KiB")
	}
	for size, eachKiB := range map[int]int64{38 << 10: 40, 44 << 10: 44, 64<<10 + 64: 68} {
		synctest.Test(t, func(t *testing.T) {
			d := &device{limit: 1 << 30}
			p := NewPool(size, d.register)
			defer p.Close()
			blocks := borrow(t, p, 400)
			if got := d.pinned.Load(); got != 400*eachKiB<<10 {
				t.Errorf("400 blocks of %d bytes pin %d bytes, want %d KiB each", size, got, eachKiB)
			}
			for i, block := range blocks {
				if i%20 == 0 {
					defer p.Put(block)
				} else {
					p.Put(block)
				}
			}
			if time.Sleep(2*trimEvery + 1); d.pinned.Load() != 20*eachKiB<<10 {
				t.Errorf("20 blocks of %d bytes keep %d bytes, want %d KiB each", size, d.pinned.Load(), eachKiB)
			}
		})
	}
}

func TestSlabsFillTheirPages(t *testing.T) {
	for _, c := range []struct{ size, page, want int }{
		{1, 4 << 10, 64 << 10},
		{4 << 10, 4 << 10, 16},
		{38 << 10, 4 << 10, 1},
		{38 << 10, 16 << 10, 2},
		{38 << 10, 64 << 10, 3},
		{64<<10 + 64, 4 << 10, 1},
		{64<<10 + 64, 64 << 10, 7},
		{1 << 20, 64 << 10, 1},
	} {
		if got := blocksPerSlab(c.size, c.page); got != c.want {
			t.Errorf("a slab has %d blocks of %d bytes in pages of %d, want %d", got, c.size, c.page, c.want)
		}
	}
}

func TestChurnReusesBlocksAndReleasesTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &device{limit: 1 << 30}
		p := NewPool(blockSize, d.register)
		defer p.Close()
		putAll(p, borrow(t, p, 100))
		for range 100 {
			putAll(p, borrow(t, p, 16))
			time.Sleep(trimEvery / 10)
		}
		if calls, pinned := d.calls.Load(), d.pinned.Load(); calls != 100 || pinned != 16*blockSize {
			t.Errorf("%d registrations have left %d blocks, want 100 and 16", calls, pinned/blockSize)
		}
	})
}

func TestGetTakesWhatATrimHasNotYetReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, proceed := &device{limit: 10 * blockSize}, make(chan struct{})
		p := NewPool(blockSize, func(mem []byte) (uint32, func(), error) {
			key, release, err := d.register(mem)
			return key, func() { <-proceed; release() }, err
		})
		defer p.Close()
		putAll(p, borrow(t, p, 10))
		time.Sleep(2*trimEvery + 1) // the first release has begun
		blocks := borrow(t, p, 9)
		close(proceed)
		putAll(p, append(blocks, borrow(t, p, 1)...))
		if calls := d.calls.Load(); calls != 11 {
			t.Errorf("%d registrations, want 11", calls)
		}
	})
}

func TestGetUsesAllThatTheDeviceAllows(t *testing.T) {
	d := &device{limit: 23 * blockSize}
	p := NewPool(blockSize, d.register)
	var blocks [][]byte
	block, _, err := p.Get()
	for ; err == nil; block, _, err = p.Get() {
		blocks = append(blocks, block)
	}
	if len(blocks) != 23 || !errors.Is(err, errFull) {
		t.Errorf("got %d blocks, and then %v", len(blocks), err)
	}
	putAll(p, blocks)
	p.Close()
	if _, _, err := p.Get(); err == nil || d.pinned.Load() != 0 {
		t.Errorf("after Close, Get gives %v and %d bytes are registered", err, d.pinned.Load())
	}
}

func TestPrepareRegistersOneBlockForGet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &device{limit: 1 << 30}
		p := NewPool(blockSize, d.register)
		defer p.Close()
		p.Prepare()
		p.Prepare()
		synctest.Wait()
		before := d.calls.Load()
		putAll(p, borrow(t, p, 1))
		if after := d.calls.Load(); before != 1 || after != 1 {
			t.Errorf("%d registrations before Get and %d after it, want 1 and 1", before, after)
		}
	})
}

func TestTryGetRegistersInTheBackgroundAndBacksOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &device{limit: blockSize}
		p := NewPool(blockSize, d.register)
		defer p.Close()
		got := 0
		for range 100 {
			if block, _ := p.TryGet(); block != nil {
				defer p.Put(block)
				got++
			}
			synctest.Wait()
		}
		if got != 1 || d.calls.Load() != 2 {
			t.Errorf("got %d blocks from %d registrations", got, d.calls.Load())
		}
	})
}

func TestTryGetGrowsForACallerThatWantsAllOrNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPool(blockSize, (&device{limit: 1 << 30}).register)
		defer p.Close()
		var blocks [][]byte
		for try := 0; len(blocks) < 8; try++ {
			if try > 4 {
				t.Fatalf("only %d blocks", len(blocks))
			}
			blocks = nil
			for block, _ := p.TryGet(); block != nil; block, _ = p.TryGet() {
				blocks = append(blocks, block)
			}
			putAll(p, blocks)
			synctest.Wait()
		}
	})
}

func TestMisusePanics(t *testing.T) {
	for name, misuse := range map[string]func(*Pool, []byte){
		"second Put":    func(p *Pool, block []byte) { p.Put(block); p.Put(block) },
		"foreign Put":   func(p *Pool, block []byte) { p.Put(block[1:]) },
		"Close on loan": func(p *Pool, _ []byte) { p.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			p := NewPool(blockSize, (&device{limit: blockSize}).register)
			block, _, err := p.Get()
			if err != nil {
				t.Fatal(err)
			}
			defer func() {
				if recover() == nil {
					t.Error("no panic")
				}
			}()
			misuse(p, block)
		})
	}
}
