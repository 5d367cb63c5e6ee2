package onesided

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"reflect"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/deadline"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file tells the peer what is exported, and remembers what it exports.
// Knowing that, each end refuses a bad operation itself, which spares the
// connection; the owner's device is what enforces the rights.

// announceTimeout bounds Export's wait for the peer.
const announceTimeout = 10 * time.Second

var (
	errNoAtomics    = fmt.Errorf("%w: this connection's devices have no atomics", errors.ErrUnsupported)
	errUnknownToken = fabric.Failure(syscall.EACCES, "the token is revoked, damaged, or from another connection")
	errRevoked      = fabric.Failure(syscall.EACCES, "the grant has been revoked")
)

// An exportState is how far an export has got.
//
//	shared ─▶ revokeQueued ─▶ revokeSent ─▶ released
type exportState uint8

const (
	shared exportState = iota
	revokeQueued
	revokeSent
	released // the peer has stopped using it
)

// An Export is memory that this end has opened to the peer. The connection's lock
// guards it.
type Export struct {
	pin    *pin
	grant  wire.Grant
	state  exportState
	noted  bool // the peer has confirmed that it knows of the export
	issued bool // the application has the token, and may have passed it on
	owner  any  // see KeepAlive
}

// An imported is memory that the peer has opened to this end. The connection's lock guards it.
type imported struct {
	wire.Grant
	chunks  int // in flight
	revoked bool

	// These take the place of the Grant's, and change with the link.
	addr    uint64
	key     uint32
	atomics bool
}

// A notice is a frame about an export, waiting for a slot.
type notice struct {
	typ    wire.Type
	token  wire.Token
	export *Export // for Export, Rekey and Revoke
}

// Export opens r to the peer. It returns once the peer has noted it, so that
// the token is good however it gets there.
func (m *Memory) Export(r *Region, access fabric.Access) (*Export, error) {
	m.lock()
	x, err := m.export(r, access)
	m.unlock()
	if err != nil && x != nil {
		return nil, cmp.Or(x.Close(), err)
	}
	return x, err
}

// registrationFor returns the access to register r with, so as to grant the given rights.
func (m *Memory) registrationFor(r *Region, rights fabric.Access) (fabric.Access, error) {
	aligned := reflect.ValueOf(r.mem).Pointer()%8 == 0
	switch {
	case r.readOnly && rights != fabric.RemoteRead:
		return 0, errReadOnly
	case !aligned && rights&fabric.RemoteAtomic != 0:
		return 0, fabric.Failure(syscall.EINVAL, "atomics need a region that starts at a multiple of 8")
	case rights == fabric.RemoteRead:
		return rights | r.forReading(), nil
	}
	return rights, nil
}

func (m *Memory) export(r *Region, access fabric.Access) (*Export, error) {
	granted, err := m.registrationFor(r, access)
	if err != nil {
		return nil, err
	}
	p, err := m.pin(r, r.mem, granted)
	if err != nil {
		return nil, err
	}
	x := &Export{pin: p, grant: wire.Grant{Size: int64(len(r.mem)), Access: access}}
	if len(m.exports) == wire.MaxExports {
		return x, fabric.Failure(syscall.ENOSPC, fmt.Sprintf("a connection holds at most %d grants", wire.MaxExports))
	}
	_, _ = rand.Read(x.grant.Token[:]) // never fails
	p.export, m.exports[x.grant.Token] = x, x
	m.notices.Push(notice{wire.Export, x.grant.Token, x})
	if m.atomics && p.registered && p.granted != p.access {
		m.notices.Push(notice{wire.Rekey, x.grant.Token, x})
	}

	m.awaitPeer(func() bool { return x.noted || p.dropped || m.err != nil })
	switch {
	case p.dropped:
		return x, errRegionClosed
	case !x.noted:
		return x, cmp.Or(m.err, os.ErrDeadlineExceeded)
	}
	x.issued = true
	return x, nil
}

// awaitPeer waits for up to announceTimeout, in which the time of an outage does not count. It
// probes a device's link meanwhile, since nothing else may show that the peer has lost it.
func (m *Memory) awaitPeer(answered func() bool) {
	const step = time.Second
	for waited, number := step, m.conn.Number; !m.await(step, answered); waited += step {
		switch {
		case m.link != linked || m.conn.Number != number:
			waited, number = 0, m.conn.Number
		case waited >= announceTimeout:
			return
		case !m.conn.Info.Soft:
			m.conn.Host.Probe()
		}
	}
}

// KeepAlive keeps owner from being collected until x is closed or the connection ends.
func (x *Export) KeepAlive(owner any) {
	m := x.pin.m
	m.mu.Lock()
	defer m.mu.Unlock()
	if !x.pin.dropped && m.err == nil {
		x.owner = owner
	}
}

// Token returns the name of x.
func (x *Export) Token() wire.Token { return x.grant.Token }

// Close ends the peer's access.
func (x *Export) Close() error {
	x.pin.withdraw() // an export has no transfers of this end's
	return x.pin.close()
}

// mayBeInUse reports whether withdrawing x now could fail an operation of the
// peer's, and with it the connection. One that is ending brings no Release, but
// still has the last of its stream to deliver.
func (x *Export) mayBeInUse() bool {
	return x.issued && x.state != released && x.pin.registered && !x.pin.m.peerIdle
}

func (m *Memory) revoke(x *Export) {
	if x.owner = nil; x.state == shared {
		x.state = revokeQueued
		m.notices.Push(notice{wire.Revoke, x.grant.Token, x})
	}
}

// A Remote is a handle on memory that the peer has exported.
type Remote struct {
	m        *Memory
	grant    *imported
	deadline *deadline.Deadline // guarded by the connection's lock
}

// Import returns a handle on the export with the given token.
func (m *Memory) Import(token []byte) (*Remote, error) {
	if len(token) != wire.TokenSize {
		return nil, fabric.Failure(syscall.EINVAL, fmt.Sprintf("a token has %d bytes, not %d", wire.TokenSize, len(token)))
	}
	m.setup.Lock()
	defer m.setup.Unlock()
	m.lock()
	defer m.unlock()
	if m.err != nil {
		return nil, m.err
	}
	w := m.imports[wire.Token(token)]
	if w == nil || w.revoked {
		return nil, errUnknownToken
	}
	if err := m.makeScratch(); err != nil {
		return nil, err
	}
	r := &Remote{m: m, grant: w}
	r.deadline = deadline.New(m.mu, func() {
		m.failJobs(os.ErrDeadlineExceeded, func(op *Op) bool { return op.Remote == r })
	})
	return r, nil
}

// Size returns the length of the memory.
func (r *Remote) Size() int64 { return r.grant.Size }

// SetDeadline sets when operations on r fail.
func (r *Remote) SetDeadline(t time.Time) error {
	r.m.lock()
	defer r.m.unlock()
	if errors.Is(r.m.err, net.ErrClosed) {
		return net.ErrClosed
	}
	if t.IsZero() {
		r.deadline.Stop() // nothing else does, and its timer keeps the connection in memory
	} else {
		r.deadline.Set(t)
	}
	return nil
}

// NoticeDue reports whether a frame about an export waits to be sent.
func (m *Memory) NoticeDue() bool { return m.notices.Len() > 0 && m.err == nil && m.link == linked }

// TakeNotice writes the body of that frame to the start of buf, which has room
// for a [wire.Grant], and returns its type and length. The caller sends it.
func (m *Memory) TakeNotice(buf []byte) (wire.Type, int) {
	n := m.notices.Pop()
	switch n.typ {
	case wire.Export, wire.Rekey:
		x := n.export
		grant := x.grant
		grant.Addr, grant.Key = x.pin.reg.Addr, x.pin.reg.RemoteKey
		if n.typ == wire.Rekey && x.pin.granted&fabric.RemoteAtomic == 0 {
			grant.Access = grant.Access&^fabric.RemoteAtomic | fabric.RemoteRead // which keeps it from being empty
		}
		grant.Put(buf)
		return n.typ, wire.GrantSize
	case wire.Rekeyed:
		binary.BigEndian.PutUint32(buf, m.conn.Number)
		return n.typ, wire.NumberSize
	case wire.Revoke:
		n.export.state = revokeSent
	case wire.Release:
		delete(m.imports, n.token)
	}
	return n.typ, copy(buf, n.token[:])
}

// ReceiveNotice handles a frame about an export. An error is the peer's fault.
func (m *Memory) ReceiveNotice(typ wire.Type, body []byte) error {
	if typ == wire.Rekeyed {
		m.peerLink = binary.BigEndian.Uint32(body)
		return nil
	}
	token := wire.Token(body)
	switch typ {
	case wire.Rekey:
		grant, err := wire.ParseGrant(body)
		if w := m.imports[token]; w != nil && err == nil { // there is none if it has crossed the end of the stream
			w.addr, w.key, w.atomics = grant.Addr, grant.Key, grant.Access&fabric.RemoteAtomic != 0
		}
		return err
	case wire.Export:
		w, err := wire.ParseGrant(body)
		if err != nil {
			return err
		}
		if m.imports[token] != nil || len(m.imports) == wire.MaxExports {
			return errors.New("export is repeated, or one too many")
		}
		m.imports[token] = &imported{Grant: w, addr: w.Addr, key: w.Key, atomics: true}
		m.notices.Push(notice{typ: wire.Noted, token: token})
	case wire.Noted:
		x := m.exports[token]
		if x == nil || x.noted {
			return errors.New("note of an export that awaits none")
		}
		x.noted = true
		m.changed.Wake()
	case wire.Revoke:
		w := m.imports[token]
		if w == nil || w.revoked {
			return errors.New("revocation of an unknown export")
		}
		w.revoked = true
		m.releaseIfIdle(w)
	case wire.Release:
		x := m.exports[token]
		if x == nil || x.state != revokeSent {
			return errors.New("release of an export that was not revoked")
		}
		x.state = released
		delete(m.exports, token)
		m.changed.Wake()
	}
	return nil
}

func (m *Memory) releaseIfIdle(w *imported) {
	if w.revoked && w.chunks == 0 {
		m.notices.Push(notice{typ: wire.Release, token: w.Token})
	}
}
