package hca

import (
	"cmp"
	"net/netip"
	"slices"
	"sync"

	"github.com/rdmanet/rdmanet/cm"
)

// A dial to a loopback address arrives on an address of a device, so listeners that
// TCP would keep apart may need the same address and port from rdma_cm, which gives
// it out once. The listeners of a process therefore share what they have bound, and
// each request goes to the one whose address was dialled.

// ports holds the bindings and listeners of the process.
var ports = struct {
	// binding is held while anything is bound or unbound. It guards bindings, and is
	// taken before routing.
	binding  sync.Mutex
	bindings map[uint16][]*binding

	// routing is held to read listeners without binding. A change takes both.
	routing   sync.Mutex
	listeners map[uint16][]*listener
}{bindings: map[uint16][]*binding{}, listeners: map[uint16][]*listener{}}

// A binding is a port in rdma_cm, on one address or on the wildcard of one family.
// It lasts until its last user has let go of it.
type binding struct {
	*cm.Listener
	opts  cm.Options
	users []*listener // ports.binding guards it
}

// without returns a copy of list that lacks v.
func without[T comparable](list []T, v T) []T {
	return slices.DeleteFunc(slices.Clone(list), func(other T) bool { return other == v })
}

// removeFromPort takes v out of the list of a port.
func removeFromPort[T comparable](lists map[uint16][]T, port uint16, v T) {
	if lists[port] = without(lists[port], v); len(lists[port]) == 0 {
		delete(lists, port)
	}
}

// use makes l a user of b. ports.binding is held.
func (l *listener) use(b *binding) {
	if !slices.Contains(l.bindings, b) {
		l.bindings, b.users = append(l.bindings, b), append(b.users, l)
	}
}

// register lets requests find l. ports.binding is held.
func (l *listener) register() {
	ports.routing.Lock()
	defer ports.routing.Unlock()
	ports.listeners[l.addr.Port()] = append(ports.listeners[l.addr.Port()], l)
}

// unbind undoes register and use. ports.binding is held.
func (l *listener) unbind() {
	ports.routing.Lock()
	removeFromPort(ports.listeners, l.addr.Port(), l)
	ports.routing.Unlock()
	for _, b := range l.bindings {
		if b.users = without(b.users, l); len(b.users) == 0 {
			b.close()
		}
	}
	l.bindings = nil
}

// close frees b's port. ports.binding is held.
func (b *binding) close() {
	removeFromPort(ports.bindings, b.Addr().Port(), b)
	_ = b.Close() // it fails only the second time
}

// serve hands out b's requests until it is closed or fails.
func (b *binding) serve() {
	for {
		id, err := b.Next()
		if err != nil {
			b.fail(err)
			return
		}
		if !b.deliver(id) {
			refuse(id)
		}
	}
}

// fail takes b from its users, and fails those that have no other binding.
func (b *binding) fail(err error) {
	ports.binding.Lock()
	defer ports.binding.Unlock()
	b.close()
	for _, l := range b.users {
		if l.bindings = without(l.bindings, b); len(l.bindings) == 0 {
			l.unbind()
			l.fail(err)
		}
	}
	b.users = nil
}

// deliver passes a request to a listener, and reports whether one took it.
func (b *binding) deliver(id *cm.ID) bool {
	l := recipient(id, b.Addr().Port())
	if l == nil {
		return false
	}
	if opts := l.cmOptions(); opts.TOS != b.opts.TOS || opts.AckTimeout != b.opts.AckTimeout {
		if id.Configure(opts) != nil {
			return false
		}
	}
	return l.offer(id)
}

// recipient returns the listener that a request is for. If it is for none, it goes
// to the port's first, whose owner tells the dialer so.
func recipient(id *cm.ID, port uint16) *listener {
	ports.routing.Lock()
	defer ports.routing.Unlock()
	listeners := ports.listeners[port]
	if len(listeners) == 0 {
		return nil
	}
	local, _ := id.Addrs()
	for _, l := range listeners[1:] {
		var loopback netip.Addr
		if l.loopbackOf != nil {
			loopback = l.loopbackOf(id.Peer().Data)
		}
		if l.accepts(cmp.Or(loopback, local.Addr())) {
			return l
		}
	}
	return listeners[0]
}
