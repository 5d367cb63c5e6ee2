package hca

import (
	"sync"

	"github.com/rdmanet/rdmanet/internal/os/pages"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A registeredByte is one byte of memory, which is mapped and registered when
// it is first needed.
type registeredByte struct {
	mu  sync.Mutex // guards the rest
	mem []byte
	reg fabric.Registration
}

func (b *registeredByte) get(d *domain, access fabric.Access) ([]byte, fabric.Registration, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.mem == nil {
		mem, err := pages.Map(1)
		if err != nil {
			return nil, b.reg, err
		}
		if b.reg, err = d.register(mem, access); err != nil {
			pages.Unmap(mem)
			return nil, b.reg, err
		}
		b.mem = mem
	}
	return b.mem, b.reg, nil
}

// close runs once the domain has no endpoints.
func (b *registeredByte) close() {
	if b.mem != nil {
		_ = b.reg.Close() // fails only for an unplugged NIC
		pages.Unmap(b.mem)
	}
}
