package fabric

import "sync"

// A Domain stands for a protection domain: a set of endpoints that can all use each
// other's registrations. The zero value is open.
type Domain struct {
	mu      sync.Mutex // guards onClose
	onClose map[*func()]struct{}
}

// OnClose has f called when the domain closes, unless cancel has been called before.
// The caller keeps one of the domain's endpoints open during the call.
func (d *Domain) OnClose(f func()) (cancel func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.onClose == nil {
		d.onClose = map[*func()]struct{}{}
	}
	d.onClose[&f] = struct{}{}
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.onClose, &f)
	}
}

// Close calls the functions that were given to OnClose. The transport calls it once
// the domain has no endpoints, and frees the domain afterwards.
func (d *Domain) Close() {
	d.mu.Lock()
	due := d.onClose
	d.onClose = nil
	d.mu.Unlock()
	for f := range due {
		(*f)()
	}
}
