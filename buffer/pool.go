// Package buffer keeps pools of memory that is registered with an RDMA device.
//
// Registering is slow and registered memory is scarce, so a [Pool] lends the same
// blocks again and again, and gives their memory back once it has lain unused for
// a while. It registers memory in slabs, which hold one large block or several
// small ones, so a block that stays on loan keeps little else registered. The
// memory is never Go's: the collector would hand its pages back to the system
// while the device still writes to them.
package buffer

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/internal/os/pages"
)

const (
	slabSize   = 64 << 10               // bytes of small blocks that share a slab
	maxAhead   = 1 << 20                // bytes that one TryGet may register in the background
	trimEvery  = 500 * time.Millisecond // a slab unused for this long is released
	retryAfter = 100 * time.Millisecond // TryGet's pause after a failed registration
)

var errClosed = errors.New("buffer: pool is closed")

// A RegisterFunc registers mem with a device. It returns the key that names
// mem in work requests, and a function that undoes the registration.
type RegisterFunc func(mem []byte) (key uint32, release func(), err error)

// A Pool lends blocks of one size. It is safe for concurrent use. A block
// holds whatever its last borrower left in it.
type Pool struct {
	size     int
	perSlab  int // the most blocks in a slab
	register RegisterFunc

	// resize is held while memory is registered or released, so that mu never
	// is. It is a channel because the wait may be long.
	resize chan struct{}

	mu      sync.Mutex // guards the rest, and every slab's free and used
	open    []*slab    // those with a free block; take uses the last
	idle    []*slab    // those that a trim is about to release, unless take needs them first
	blocks  int        // in all slabs
	lent    map[*byte]*slab
	growing bool      // TryGet has started a registration
	retry   time.Time // TryGet starts none before this
	trimmer *time.Timer
	closed  bool
}

// A slab is one mapping and one registration.
type slab struct {
	mem     []byte
	key     uint32
	release func()
	blocks  int
	free    [][]byte
	used    bool // since the last trim
}

// NewPool returns an empty pool of blocks of size bytes. Blocks are aligned to
// the largest power of two, up to a page, that divides size. NewPool panics if
// size is not positive.
func NewPool(size int, register RegisterFunc) *Pool {
	if size <= 0 {
		panic("buffer: block size must be positive")
	}
	return &Pool{
		size: size, perSlab: blocksPerSlab(size, os.Getpagesize()), register: register,
		resize: make(chan struct{}, 1), lent: map[*byte]*slab{},
	}
}

// blocksPerSlab returns how many blocks fit in slabSize. Memory is pinned in whole
// pages, so it returns more where over an eighth of those would be left unused.
func blocksPerSlab(size, page int) int {
	blocks := max(1, slabSize/size)
	for blocks*size < roundUp(blocks*size, page)/8*7 {
		blocks++
	}
	return blocks
}

func roundUp(bytes, page int) int { return (bytes + page - 1) / page * page }

// Get returns a block and its key, registering more memory if none is free.
// The block is the caller's until Put.
func (p *Pool) Get() (block []byte, key uint32, err error) {
	for {
		p.mu.Lock()
		block, key = p.take()
		p.mu.Unlock()
		if block != nil {
			return block, key, nil
		}
		if err := p.growIfEmpty(); err != nil {
			return nil, 0, err
		}
	}
}

// Prepare says that a call of Get is coming. If no block is free, one is registered
// in the background, while the caller does other slow work.
func (p *Pool) Prepare() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isEmpty() {
		go func() { _ = p.growIfEmpty() }() // after a failure, Get tries again and reports it
	}
}

// TryGet is Get for callers that cannot wait. If no block is free it returns
// nil, and registers more memory in the background for a later call.
func (p *Pool) TryGet() (block []byte, key uint32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	block, key = p.take()
	if block == nil && !p.growing && !p.closed && !time.Now().Before(p.retry) {
		p.growing = true
		go p.growAhead(max(1, min(p.blocks, maxAhead/p.size)))
	}
	return block, key
}

// isEmpty reports whether no block is free. p.mu is held.
func (p *Pool) isEmpty() bool { return len(p.open)+len(p.idle) == 0 }

// Put takes back a block, which neither the caller nor a device may touch
// afterwards. It panics if the block is not on loan from p.
func (p *Pool) Put(block []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.lent[&block[0]]
	if s == nil {
		panic("buffer: Put of a block that is not on loan")
	}
	delete(p.lent, &block[0])
	if len(s.free) == 0 {
		p.open = append(p.open, s)
	}
	s.free = append(s.free, block[:p.size])
	if len(s.free) == s.blocks {
		p.trimLater()
	}
}

// Close releases all memory. It panics if a block is still on loan, since a
// device might be writing to it.
func (p *Pool) Close() {
	p.resize <- struct{}{}
	defer func() { <-p.resize }()
	p.mu.Lock()
	if len(p.lent) > 0 {
		p.mu.Unlock()
		panic("buffer: Close with blocks on loan")
	}
	slabs := slices.Concat(p.open, p.idle)
	p.open, p.idle, p.closed = nil, nil, true
	if p.trimmer != nil {
		p.trimmer.Stop()
	}
	p.mu.Unlock()
	for _, s := range slabs {
		s.close()
	}
}

// take lends a block that was used recently, which keeps caches warm and lets the
// other slabs fall idle. p.mu is held.
func (p *Pool) take() ([]byte, uint32) {
	if len(p.open) == 0 {
		if len(p.idle) == 0 {
			return nil, 0
		}
		p.open = append(p.open, pop(&p.idle))
	}
	s := p.open[len(p.open)-1]
	block := pop(&s.free)
	if len(s.free) == 0 {
		pop(&p.open)
	}
	s.used = true
	p.lent[&block[0]] = s
	return block, s.key
}

func pop[T any](stack *[]T) T {
	last := len(*stack) - 1
	top := (*stack)[last]
	*stack = slices.Delete(*stack, last, last+1)
	return top
}

// growIfEmpty adds a slab, unless a block has come free.
func (p *Pool) growIfEmpty() error {
	p.resize <- struct{}{}
	defer func() { <-p.resize }()
	p.mu.Lock()
	empty := p.isEmpty()
	p.mu.Unlock()
	if !empty {
		return nil
	}
	_, err := p.addSlab()
	return err
}

// growAhead adds that many blocks even if some have come free, because a caller
// that wanted several may have put back the few that it got.
func (p *Pool) growAhead(blocks int) {
	var err error
	for blocks > 0 && err == nil {
		var added int
		p.resize <- struct{}{}
		added, err = p.addSlab()
		<-p.resize
		blocks -= added
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.growing = false
	if err != nil {
		p.retry = time.Now().Add(retryAfter)
	}
}

// addSlab at most doubles the pool, and settles for less where the device refuses
// a whole slab. p.resize is held.
func (p *Pool) addSlab() (blocks int, err error) {
	p.mu.Lock()
	closed := p.closed
	blocks = max(1, min(p.blocks, p.perSlab))
	p.mu.Unlock()
	if closed {
		return 0, errClosed
	}
	s, err := p.newSlab(blocks)
	for err != nil && blocks > 1 {
		blocks /= 2
		s, err = p.newSlab(blocks)
	}
	if err != nil {
		return 0, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open = append(p.open, s)
	p.blocks += blocks
	p.trimLater()
	return blocks, nil
}

func (p *Pool) newSlab(blocks int) (*slab, error) {
	mem, err := pages.Map(roundUp(blocks*p.size, os.Getpagesize()))
	if err != nil {
		return nil, fmt.Errorf("buffer: %w", err)
	}
	key, release, err := p.register(mem)
	if err != nil {
		pages.Unmap(mem)
		return nil, err
	}
	s := &slab{mem: mem, key: key, release: release, blocks: blocks, used: true}
	s.free = slices.Collect(slices.Chunk(mem[:blocks*p.size], p.size))
	return s, nil
}

// trimLater makes sure that a trim is coming. p.mu is held.
func (p *Pool) trimLater() {
	if p.trimmer == nil {
		p.trimmer = time.AfterFunc(trimEvery, p.trim)
	}
}

// trim releases the slabs that have been empty since it last ran. It takes one at a
// time, so that Get never waits for more than one.
func (p *Pool) trim() {
	p.findIdle()
	for more := true; more; {
		more = p.releaseIdle()
	}
}

// findIdle moves those slabs from p.open to p.idle.
func (p *Pool) findIdle() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trimmer = nil
	p.open = slices.DeleteFunc(p.open, func(s *slab) bool {
		if len(s.free) < s.blocks {
			return false
		}
		if s.used {
			s.used = false
			p.trimLater()
			return false
		}
		p.idle = append(p.idle, s)
		return true
	})
}

// releaseIdle releases an idle slab, and reports whether there was one.
func (p *Pool) releaseIdle() bool {
	p.resize <- struct{}{}
	defer func() { <-p.resize }()
	p.mu.Lock()
	if len(p.idle) == 0 {
		p.mu.Unlock()
		return false
	}
	s := pop(&p.idle)
	p.blocks -= s.blocks
	p.mu.Unlock()
	s.close()
	return true
}

func (s *slab) close() {
	s.release()
	pages.Unmap(s.mem)
}
