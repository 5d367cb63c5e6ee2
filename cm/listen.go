package cm

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

const (
	defaultBacklog = 1024
	portAttempts   = 32 // to find a port that is free in TCP and on every address
)

// A Listener receives connection requests. Its methods are safe for concurrent
// use.
type Listener struct {
	addr netip.AddrPort
	opts Options

	mu      sync.Mutex // guards the rest
	changed sync.Cond
	ids     []*ID // one for each address
	waiting []*ID // requests, oldest first
	err     error // why no more can come
}

// Listen listens on addr, which may be a wildcard but not a loopback address,
// and whose port may be zero. A wildcard takes in devices that appear later,
// unless SkipIWARP has to pass one over.
func Listen(addr netip.AddrPort, opts Options) (*Listener, error) {
	addr = unmapped(addr)
	if !addr.Addr().IsValid() {
		return nil, &net.AddrError{Err: "missing address"}
	}
	if addr.Addr().IsLoopback() {
		return nil, errLoopback
	}
	// The kernel would listen on a wildcard with no device at all.
	if err := Available(); err != nil {
		return nil, err
	}
	if err := startEvents(); err != nil {
		return nil, err
	}
	ips, err := listenAddrs(addr.Addr(), opts)
	if err != nil {
		return nil, err
	}
	opts.Backlog = cmp.Or(max(opts.Backlog, 0), defaultBacklog)
	for attempt := 1; ; attempt++ {
		l := &Listener{addr: addr, opts: opts}
		l.changed.L = &l.mu
		if err = l.listenOn(ips); err == nil {
			return l, nil
		}
		l.Close()
		if addr.Port() != 0 || !errors.Is(err, syscall.EADDRINUSE) || attempt == portAttempts {
			return nil, err
		}
	}
}

// listenAddrs returns the addresses to bind in order to listen on ip.
func listenAddrs(ip netip.Addr, opts Options) ([]netip.Addr, error) {
	if !ip.IsUnspecified() {
		return []netip.Addr{ip}, nil
	}
	// Each family gets an ID, because the kernel finds no device for the mapped
	// IPv4 addresses that a dual-stack socket of siw reports.
	ips := []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}
	if opts.SkipIWARP {
		devices, err := Devices()
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(devices, func(d Device) bool { return d.IWARP }) {
			ips = addrsWithoutIWARP(devices)
		}
	}
	ips = slices.DeleteFunc(ips, func(a netip.Addr) bool {
		return a.Is6() && ip.Is4() || a.Is4() && ip.Is6() && opts.V6Only
	})
	if len(ips) == 0 {
		return nil, fmt.Errorf("%w: only iWARP devices, which share TCP's ports, have an address", fabric.ErrUnavailable)
	}
	return ips, nil
}

func addrsWithoutIWARP(devices []Device) []netip.Addr {
	var ips []netip.Addr
	for _, d := range devices {
		for _, p := range d.Ports {
			for _, ip := range p.Addrs {
				if !d.IWARP && !slices.Contains(ips, ip) {
					ips = append(ips, ip)
				}
			}
		}
	}
	return ips
}

// listenOn listens on all of ips that can be used, under one port.
func (l *Listener) listenOn(ips []netip.Addr) error {
	var err error
	listening := false
	for _, ip := range ips {
		err = l.add(ip)
		listening = listening || err == nil
		if err != nil && !errors.Is(err, fabric.ErrUnavailable) && !errors.Is(err, syscall.EAFNOSUPPORT) {
			return err
		}
	}
	if !listening {
		return err
	}
	return nil
}

// add listens on one more address. It makes the ID without l.mu, which the goroutine
// that hands out events may need for a request to an earlier address.
func (l *Listener) add(ip netip.Addr) error {
	id, err := l.newListeningID(netip.AddrPortFrom(ip, l.addr.Port()))
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ids = append(l.ids, id)
	l.addr = netip.AddrPortFrom(l.addr.Addr(), id.local.Port())
	return nil
}

// newListeningID returns an ID that listens on addr, and passes its requests to l.
func (l *Listener) newListeningID(addr netip.AddrPort) (*ID, error) {
	raw, err := ibverbs.NewID()
	if err != nil {
		return nil, err
	}
	id := newID(raw, l)
	err = id.call(func() error {
		if err := cmp.Or(raw.SetOneFamily(), l.opts.apply(raw)); err != nil {
			return err
		}
		if err := id.bind(addr); err != nil {
			return err
		}
		if l.opts.SkipIWARP && id.device != nil && id.device.IWARP() {
			return errIWARP(id.Device())
		}
		return raw.Listen()
	})
	if err != nil {
		id.Close()
		return nil, err
	}
	watchSIWListeners()
	return id, nil
}

// Addr returns the address given to Listen, with the port that was bound.
func (l *Listener) Addr() netip.AddrPort { return l.addr }

// Next waits for a request, which the caller accepts or rejects, and closes.
// An error is final: net.ErrClosed after Close, or ENODEV once the listener's
// device, or a wildcard's last, has been removed.
func (l *Listener) Next() (*ID, error) {
	for {
		id, err := l.dequeue()
		if err != nil {
			return nil, err
		}
		if id.describe() && (!l.opts.SkipIWARP || !id.device.IWARP()) && l.opts.apply(id.raw) == nil {
			return id, nil
		}
		id.refuse()
	}
}

func (l *Listener) dequeue() (*ID, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.err == nil && len(l.waiting) == 0 {
		l.changed.Wait()
	}
	if l.err != nil {
		return nil, l.err
	}
	id := l.waiting[0]
	l.waiting[0], l.waiting = nil, l.waiting[1:]
	return id, nil
}

// offer queues a request if there is room. The kernel's own backlog counts only
// the requests that have not been fetched from the channel.
func (l *Listener) offer(request *ID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil || len(l.waiting) >= l.opts.Backlog {
		return false
	}
	l.waiting = append(l.waiting, request)
	l.changed.Signal()
	return true
}

// lose gives up one of l's own IDs, and with the last one fails l.
func (l *Listener) lose(id *ID, err error) {
	id.Close()
	l.mu.Lock()
	l.ids = slices.DeleteFunc(l.ids, func(own *ID) bool { return own == id })
	last := len(l.ids) == 0 && l.err == nil
	l.mu.Unlock()
	if last {
		_ = l.shut(err) // a Close may have come first
	}
}

// Close frees the port and refuses the requests that Next has not returned.
// A second call returns net.ErrClosed.
func (l *Listener) Close() error {
	if before := l.shut(net.ErrClosed); errors.Is(before, net.ErrClosed) {
		return before
	}
	return nil
}

// shut makes Next fail with err, and returns what it failed with before.
func (l *Listener) shut(err error) (before error) {
	l.mu.Lock()
	ids, waiting, before := l.ids, l.waiting, l.err
	l.ids, l.waiting = nil, nil
	if !errors.Is(before, net.ErrClosed) {
		l.err = err
	}
	l.changed.Broadcast()
	l.mu.Unlock()
	for _, id := range ids {
		id.Close()
	}
	for _, request := range waiting {
		request.refuse()
	}
	return before
}

// Configure gives a request the TOS and AckTimeout of opts, in place of those of
// its listener. It must come before Accept.
func (id *ID) Configure(opts Options) error {
	return id.call(func() error { return cmp.Or(id.raw.SetTOS(opts.TOS), opts.apply(id.raw)) })
}

// SameHost reports whether a request comes from this host. It judges by where
// the answers will go, not by the address that the dialer claims. A request
// from another InfiniBand port of this host does not count.
func (id *ID) SameHost() bool {
	if id.device.IWARP() { // TCP's handshake vouches for the address
		return id.remote.Addr() == id.local.Addr() || fabric.IsOwnAddr(id.remote.Addr())
	}
	var path ibverbs.Path
	var known bool
	id.callIfOpen(func() { path, known = id.raw.Path() })
	return known && leadsHome(path, fabric.IsOwnAddr)
}

// leadsHome reports whether packets on path stay on this host. InfiniBand
// switches them by LID. RoCE has none, and its GIDs are IP addresses.
func leadsHome(path ibverbs.Path, own func(netip.Addr) bool) bool {
	if !path.RoCE {
		return path.RemoteGID == path.LocalGID && path.RemoteLID == path.LocalLID
	}
	return path.RemoteGID == path.LocalGID || own(netip.AddrFrom16(path.RemoteGID).Unmap())
}
