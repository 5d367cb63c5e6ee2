package sim

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A registration is memory that a key names. No key is ever used twice.
type registration struct {
	mem    []byte
	access fabric.Access
	domain *fabric.Domain // nil for a pool's block
}

func (n *Network) register(r registration) uint32 {
	n.lastKey++
	n.keys[n.lastKey] = r
	return n.lastKey
}

func address(mem []byte) uint64 { return uint64(reflect.ValueOf(&mem[0]).Pointer()) }

// find returns size bytes at addr, or nil unless e may reach them with key.
func (e *endpoint) find(key uint32, addr uint64, size int, access fabric.Access) []byte {
	r, ok := e.net.keys[key]
	if !ok || r.domain != nil && r.domain != e.domain || r.access&access != access {
		return nil
	}
	off := addr - address(r.mem)
	if off > uint64(len(r.mem)) || uint64(size) > uint64(len(r.mem))-off {
		return nil
	}
	return r.mem[off:][:size]
}

// checkLocal reports a violation unless e's device may use buf now.
func (e *endpoint) checkLocal(buf []byte, key uint32, access fabric.Access) error {
	if len(buf) > 0 && e.net.cfg.Mode != Instant && e.find(key, address(buf), len(buf), access) == nil {
		return e.net.violate("buffer of %d bytes is not registered under key %d", len(buf), key)
	}
	return nil
}

func (e *endpoint) Register(mem []byte, access fabric.Access) (fabric.Registration, error) {
	n := e.net
	n.mu.Lock()
	defer n.mu.Unlock()
	outlasts := access == fabric.ReadOnly
	if !e.opts.OwnDomain && !outlasts || e.closed {
		return fabric.Registration{}, n.violate("Register without a domain of its own")
	}
	if access&fabric.ReadOnly != 0 && access&(fabric.RemoteWrite|fabric.RemoteAtomic) != 0 {
		return fabric.Registration{}, n.violate("the right to write to memory that is read-only")
	}
	if err := n.fault(CallRegister); err != nil {
		return fabric.Registration{}, err
	}
	key := n.register(registration{mem, access, e.domain})
	if !outlasts {
		e.registered++
	}
	return fabric.Registration{Key: key, RemoteKey: key, Addr: address(mem), Close: func() error {
		n.mu.Lock()
		defer n.mu.Unlock()
		if _, ok := n.keys[key]; !ok {
			return n.violate("registration closed twice")
		}
		delete(n.keys, key)
		if !outlasts {
			e.registered--
		}
		return nil
	}}, nil
}

func (e *endpoint) RegisterDMABuf(fabric.DMABuf, fabric.Access) (fabric.Registration, error) {
	return fabric.Registration{}, fmt.Errorf("%w: the simulator cannot register a DMA-BUF", errors.ErrUnsupported)
}

func (e *endpoint) Domain() *fabric.Domain { return e.domain }

// chooseDomain returns the domain of a new endpoint.
func (n *Network) chooseDomain(own bool) *fabric.Domain {
	if !own {
		for _, e := range n.endpoints {
			if !e.opts.OwnDomain {
				return e.domain
			}
		}
	}
	return new(fabric.Domain)
}

// closeIfUnused closes a domain that has no endpoints. It drops the lock meanwhile.
func (n *Network) closeIfUnused(d *fabric.Domain) {
	if slices.ContainsFunc(n.endpoints, func(e *endpoint) bool { return e.domain == d }) {
		return
	}
	n.unlocked(d.Close)
	for _, r := range n.keys {
		if r.domain == d {
			_ = n.violate("a registration outlasts its domain")
		}
	}
}

// Blocks are on Go's heap, where the race detector can see them. They pass
// from one network to the next uncleared, as old bytes for an engine to leak.
var spareRings, spareSlots = spares{size: fabric.RingSize}, spares{size: fabric.SlotSize}

type spares struct {
	size   int
	mu     sync.Mutex // guards blocks
	blocks [][]byte
}

func (s *spares) get() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.blocks) == 0 {
		return make([]byte, s.size)
	}
	block := s.blocks[len(s.blocks)-1]
	s.blocks = s.blocks[:len(s.blocks)-1]
	return block
}

func (s *spares) put(block []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.blocks = append(s.blocks, block[:s.size])
}

type pool struct {
	net   *Network
	spare *spares
	lent  map[*byte]uint32 // the key of each block
}

func newPool(n *Network, spare *spares) pool { return pool{n, spare, map[*byte]uint32{}} }

func (p *pool) Get() ([]byte, uint32, error) { return p.lend(CallGet) }

func (p *pool) TryGet() ([]byte, uint32) {
	block, key, _ := p.lend(CallTryGet)
	return block, key
}

func (p *pool) lend(call Call) ([]byte, uint32, error) {
	p.net.mu.Lock()
	defer p.net.mu.Unlock()
	if err := p.net.fault(call); err != nil {
		return nil, 0, err
	}
	block := p.spare.get()
	key := p.net.register(registration{mem: block})
	p.lent[&block[0]] = key
	return block, key, nil
}

func (p *pool) Put(block []byte) {
	p.net.mu.Lock()
	defer p.net.mu.Unlock()
	key, ok := p.lent[&block[0]]
	if !ok {
		_ = p.net.violate("Put of a block that is not on loan")
		return
	}
	delete(p.lent, &block[0])
	delete(p.net.keys, key)
	p.spare.put(block)
}

// IsRegistered reports whether buf, which is not empty, lies in registered memory.
func (n *Network) IsRegistered(buf []byte) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, r := range n.keys {
		if address(buf)-address(r.mem) < uint64(len(r.mem)) {
			return true
		}
	}
	return false
}
