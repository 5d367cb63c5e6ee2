package engine

import (
	"bytes"
	"context"
	"net/netip"
	"os"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/hca"
	"github.com/rdmanet/rdmanet/internal/transport/iwarp"
)

// A trespass is a peer that skips the local checks, and what it aims at.
type trespass struct {
	*rig
	attacker, owner *Conn
	region          *onesided.Region
	spy             *spy
}

// A spy is a transport that shows where its acceptors last registered a region.
type spy struct {
	fabric.Transport
	latest atomic.Pointer[wire.Grant]
}

type (
	spyListener struct {
		fabric.Listener
		spy *spy
	}
	spyRequest struct {
		fabric.Request
		spy *spy
	}
	spyEndpoint struct {
		fabric.Endpoint
		spy *spy
	}
)

func (s *spy) Listen(addr netip.AddrPort, opts fabric.Options) (fabric.Listener, error) {
	l, err := s.Transport.Listen(addr, opts)
	return spyListener{l, s}, err
}

func (l spyListener) Next() (fabric.Request, error) {
	r, err := l.Listener.Next()
	return spyRequest{r, l.spy}, err
}

func (r spyRequest) Open() (fabric.Endpoint, error) {
	ep, err := r.Request.Open()
	return spyEndpoint{ep, r.spy}, err
}

func (e spyEndpoint) Register(mem []byte, access fabric.Access) (fabric.Registration, error) {
	reg, err := e.Endpoint.Register(mem, access)
	e.spy.latest.Store(&wire.Grant{Key: reg.RemoteKey, Addr: reg.Addr})
	return reg, err
}

const secretSize = 4096

// export has owner export the region, and returns where that put it.
func (tp *trespass) export(owner *Conn, access fabric.Access) wire.Grant {
	_, err := owner.runner.memory.Export(tp.region, access)
	tp.must(err)
	return *tp.spy.latest.Load()
}

// useLocally has the owner write from the region, and returns where that put it.
func (tp *trespass) useLocally() wire.Grant {
	target, err := onesided.NewRegion(8)
	tp.must(err)
	tp.t.Cleanup(func() { _ = target.Close() })
	x, err := tp.attacker.runner.memory.Export(target, fabric.RemoteWrite)
	tp.must(err)
	token := x.Token()
	remote, err := tp.owner.runner.memory.Import(token[:])
	tp.must(err)
	var j onesided.Job
	tp.must(j.Add(onesided.Op{Kind: fabric.OpWrite, Remote: remote, Region: tp.region, Buf: tp.region.Bytes()[:8]}))
	j.Start()
	tp.must(j.Wait(context.Background()))
	return *tp.spy.latest.Load()
}

// reach posts one operation of 8 bytes straight to the device. It returns the
// attacker's buffer, and whether the link survived. On siw the owner is not told why a link has
// failed, so the trunk may go on with another.
func (tp *trespass) reach(op fabric.Op, w wire.Grant) (buf []byte, survived bool) {
	c := tp.attacker
	mem, err := onesided.NewRegion(8)
	tp.must(err)
	tp.t.Cleanup(func() { _ = mem.Close() })
	r := c.runner
	r.mu.Lock()
	defer r.unlock()
	e := r.ep
	reg, err := e.raw.Register(mem.Bytes(), fabric.RemoteWrite)
	tp.must(err)
	e.users++ // the endpoint must outlast reg

	// The operation takes the place of one probe, and another follows it.
	r.link.Probe()
	r.link.AddOwnWork(0, r.now)
	sends := r.link.Batch().Sends
	s := &sends[len(sends)-1]
	*s = fabric.Send{ID: s.ID, Op: op, Buf: mem.Bytes(), Key: reg.Key, Signaled: true, RemoteKey: w.Key, Addr: w.Addr, Operand: 1}
	r.link.Probe()
	for probing := true; probing && !r.life.ended && r.ep == e; _, probing = r.link.Probing() {
		r.flush()
		e.unlocked(func() { time.Sleep(time.Millisecond) })
	}
	tp.must(reg.Close())
	e.users--
	e.usersLeft.Wake()
	return mem.Bytes(), !r.life.ended && r.ep == e && e.phase == connected
}

func TestTrespassReachesNothing(t *testing.T) {
	const all = fabric.RemoteRead | fabric.RemoteWrite | fabric.RemoteAtomic
	aims := map[string]func(tp *trespass, needs fabric.Access) wire.Grant{
		"a true grant": func(tp *trespass, _ fabric.Access) wire.Grant { return tp.export(tp.owner, all) },
		"a forged key": func(tp *trespass, _ fabric.Access) wire.Grant {
			w := tp.export(tp.owner, all)
			w.Key ^= 1
			return w
		},
		"a revoked grant": func(tp *trespass, _ fabric.Access) wire.Grant {
			x, err := tp.owner.runner.memory.Export(tp.region, all)
			tp.must(err)
			tp.must(x.Close())
			return *tp.spy.latest.Load()
		},
		"another connection's grant": func(tp *trespass, _ fabric.Access) wire.Grant {
			_, other := tp.pair()
			return tp.export(other, all)
		},
		"other rights": func(tp *trespass, needs fabric.Access) wire.Grant { return tp.export(tp.owner, all&^needs) },
		"beyond the end": func(tp *trespass, _ fabric.Access) wire.Grant {
			w := tp.export(tp.owner, all)
			w.Addr += secretSize
			return w
		},
		"a region in local use": func(tp *trespass, _ fabric.Access) wire.Grant { return tp.useLocally() },
		"a plain connection's ring": func(tp *trespass, _ fabric.Access) wire.Grant {
			tp.listen(Config{})
			tp.attacker, tp.owner = tp.pair()
			r := tp.owner.runner
			r.mu.Lock()
			defer r.unlock()
			slot := r.link.Batch().Recvs[:1][0] // one that has been posted
			return wire.Grant{Key: max(slot.Key, 1), Addr: uint64(reflect.ValueOf(&slot.Buf[0]).Pointer())}
		},
	}
	ops := map[fabric.Op]fabric.Access{
		fabric.OpRead: fabric.RemoteRead, fabric.OpWrite: fabric.RemoteWrite, fabric.OpFetchAdd: fabric.RemoteAtomic,
	}
	transport, host := fabric.Transport(iwarp.Transport), "127.0.0.1"
	if addr := os.Getenv("RDMANET_TEST_ADDR"); addr != "" {
		transport, host = hca.Transport, addr
	}
	for name, aim := range aims {
		t.Run(name, func(t *testing.T) {
			for op, needs := range ops {
				// Should a device drop a request in silence, a probe ends the wait.
				cfg := Config{RemoteMemory: true, KeepAlive: 10 * time.Second}
				spy := &spy{Transport: transport}
				tp := &trespass{spy: spy, rig: &rig{t: t, engine: NewEngine(spy, nil), host: netip.MustParseAddr(host), cfg: cfg}}
				tp.listen(cfg)
				if tp.attacker, tp.owner = tp.pair(); op == fabric.OpFetchAdd && !tp.owner.runner.info.Atomics {
					continue
				}
				var err error
				tp.region, err = onesided.NewRegion(secretSize)
				tp.must(err)
				copy(tp.region.Bytes(), source)

				got, survived := tp.reach(op, aim(tp, needs))
				reached := !bytes.Equal(tp.region.Bytes(), source[:secretSize]) || !bytes.Equal(got, make([]byte, 8))
				if want := name == "a true grant"; reached != want || survived != want {
					t.Errorf("operation %d: reached %v, and the link survived: %v (%v)", op, reached, survived, tp.attacker.linkFailure())
				}
				tp.must(tp.region.Close())
			}
		})
	}
}
