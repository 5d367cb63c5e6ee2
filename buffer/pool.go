// Package buffer keeps pools of memory that is registered with an RDMA device.
//
// Registering is slow and registered memory is scarce, so a [Pool] maps it in
// slabs, cuts those into equal blocks, and gives a slab back once it has lain
// unused for a while. The memory is never Go's: the collector would hand its
// pages back to the system while the device still writes to them.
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
	maxSlab    = 1 << 20                // bytes in a slab of more than one block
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
	register RegisterFunc

	// resize is held while memory is registered or released, so that mu never
	// is. It is a channel because the wait may be long.
	resize chan struct{}

	mu      sync.Mutex // guards the rest, and every slab's free and used
	slabs   []*slab    // oldest first
	open    int        // no slab before this one has a free block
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
	index   int // in Pool.slabs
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
	return &Pool{size: size, register: register, resize: make(chan struct{}, 1), lent: map[*byte]*slab{}}
}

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
		if err := p.grow(true); err != nil {
			return nil, 0, err
		}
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
		go p.growAhead()
	}
	return block, key
}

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
	s.free = append(s.free, block[:p.size])
	p.open = min(p.open, s.index)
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
	slabs := p.slabs
	p.slabs, p.open, p.closed = nil, 0, true
	if p.trimmer != nil {
		p.trimmer.Stop()
	}
	p.mu.Unlock()
	releaseAll(slabs)
}

// take lends the most recently used block of the oldest slab that has one,
// which keeps caches warm and lets the newer slabs drain. p.mu is held.
func (p *Pool) take() ([]byte, uint32) {
	s := p.firstOpen()
	if s == nil {
		return nil, 0
	}
	block := s.free[len(s.free)-1]
	s.free = s.free[:len(s.free)-1]
	s.used = true
	p.lent[&block[0]] = s
	return block, s.key
}

// firstOpen returns the oldest slab with a free block, or nil. p.mu is held.
func (p *Pool) firstOpen() *slab {
	for ; p.open < len(p.slabs); p.open++ {
		if s := p.slabs[p.open]; len(s.free) > 0 {
			return s
		}
	}
	return nil
}

func (p *Pool) growAhead() {
	// A caller that wanted several blocks may have put back the few it got.
	err := p.grow(false)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.growing = false
	if err != nil {
		p.retry = time.Now().Add(retryAfter)
	}
}

// grow adds a slab, unless oneWillDo and a block has come free. It doubles the
// pool, up to maxSlab at a time, and settles for less where the device refuses
// that much.
func (p *Pool) grow(oneWillDo bool) error {
	p.resize <- struct{}{}
	defer func() { <-p.resize }()
	p.mu.Lock()
	closed, enough, total := p.closed, oneWillDo && p.firstOpen() != nil, 0
	for _, s := range p.slabs {
		total += s.blocks
	}
	p.mu.Unlock()
	if closed {
		return errClosed
	}
	if enough {
		return nil
	}
	blocks := max(1, min(total, maxSlab/p.size))
	s, err := p.newSlab(blocks)
	for err != nil && blocks > 1 {
		blocks /= 2
		s, err = p.newSlab(blocks)
	}
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s.index = len(p.slabs)
	p.slabs = append(p.slabs, s)
	p.trimLater()
	return nil
}

func (p *Pool) newSlab(blocks int) (*slab, error) {
	page := os.Getpagesize()
	mem, err := pages.Map((blocks*p.size + page - 1) / page * page)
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

// trim releases the slabs that have been empty since it last ran.
func (p *Pool) trim() {
	p.resize <- struct{}{}
	defer func() { <-p.resize }()
	var idle []*slab
	p.mu.Lock()
	p.trimmer = nil
	p.slabs = slices.DeleteFunc(p.slabs, func(s *slab) bool {
		if len(s.free) < s.blocks {
			return false
		}
		if s.used {
			s.used = false
			p.trimLater()
			return false
		}
		idle = append(idle, s)
		return true
	})
	for i, s := range p.slabs {
		s.index = i
	}
	p.open = 0
	p.mu.Unlock()
	releaseAll(idle)
}

func releaseAll(slabs []*slab) {
	for _, s := range slabs {
		s.release()
		pages.Unmap(s.mem)
	}
}
