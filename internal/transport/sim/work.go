package sim

import (
	"cmp"
	"encoding/binary"
	"slices"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

var errAccess = fabric.Failure(syscall.EACCES, "remote access error")

// enqueue checks s and sends it on its way. A push takes effect when it
// arrives; a pull only as its answer leaves, so later pushes may overtake it.
func (e *endpoint) enqueue(s fabric.Send) error {
	if err := e.check(&s); err != nil {
		return err
	}
	if s.Inline {
		s.Buf = slices.Clone(s.Buf)
	}
	g := groupOf(s.Op)
	e.inQueue[g]++
	e.outstanding[g] = append(e.outstanding[g], s.ID)
	lost := func() bool {
		if e.broken || e.peer.broken || e.net.cut {
			e.jam()
		}
		return e.jammed
	}
	e.wire.add(e.transit(len(s.Buf)+len(s.Tail)), func() {
		if lost() || g == pushes && !e.execute(&s) {
			return
		}
		e.completed[g].add(e.net.cfg.Delay, func() {
			// The acknowledgement of a push has left already, whatever has become of the peer.
			if g == pushes && e.net.cut {
				e.ackLost = true
				e.jam()
			}
			answer := func() {
				if !e.broken {
					e.outstanding[g] = e.outstanding[g][1:]
					e.complete(&s)
				}
			}
			switch {
			case g == pushes && e.ackLost, g == pulls && (lost() || !e.execute(&s)):
			case g == pulls && e.net.cfg.Retries > 0: // so that a fault can come between an atomic and its answer
				e.completed[g].add(0, answer)
			default:
				answer()
			}
		})
	})
	return nil
}

func (e *endpoint) runNow(s *fabric.Send) {
	if !e.peer.broken && e.execute(s) {
		e.complete(s)
	}
}

func (e *endpoint) check(s *fabric.Send) error {
	n, pull := e.net, groupOf(s.Op) == pulls
	switch {
	case e.peer == nil:
		return n.violate("send before the handshake")
	case e.request != nil && !e.heard:
		return n.violate("the acceptor speaks first")
	case e.inQueue[pushes]+e.inQueue[pulls] == e.opts.SendDepth:
		return n.violate("send queue overflows")
	case s.Inline && (pull || len(s.Buf) > n.cfg.MaxInline):
		return n.violate("%d bytes inline", len(s.Buf))
	case s.Op == fabric.OpSend && len(s.Buf) == 0:
		return n.violate("empty send")
	case len(s.Tail) > 0 && (s.Op != fabric.OpSend || s.Inline || !s.Signaled):
		return n.violate("a tail on anything but a signalled send from memory")
	case pull && (!s.Signaled || s.RemoteKey == 0):
		return n.violate("read without a signal or a key")
	case pull && len(s.Buf) == 0 && n.cfg.ProbeTargets:
		return n.violate("empty read of a peer with a probe target")
	case pull && len(e.outstanding[pulls]) == n.cfg.ReadDepth:
		return n.violate("reads beyond the depth")
	case pull && s.Op != fabric.OpRead && (n.cfg.NoAtomics || len(s.Buf) != 8):
		return n.violate("atomic that the device cannot do")
	}
	return nil
}

// transit returns how long from now a request of size bytes takes to arrive.
func (e *endpoint) transit(size int) time.Duration {
	cfg := &e.net.cfg
	if cfg.Rate == 0 {
		return cfg.Delay
	}
	now := time.Now()
	if e.linkFree.Before(now) {
		e.linkFree = now
	}
	e.linkFree = e.linkFree.Add(time.Duration(int64(size) * 8 * int64(time.Second) / cfg.Rate))
	return e.linkFree.Sub(now) + cfg.Delay
}

// execute does s at the peer. If that fails, so does the connection.
func (e *endpoint) execute(s *fabric.Send) bool {
	var err error
	if !s.Inline {
		var access fabric.Access
		if s.Op == fabric.OpRead && e.net.cfg.ReadsNeedRemoteWrite {
			access = fabric.RemoteWrite
		}
		err = cmp.Or(e.checkLocal(s.Buf, s.Key, access), e.checkLocal(s.Tail, s.TailKey, 0))
	}
	if err == nil && groupOf(s.Op) == pulls && e.net.keys[s.Key].access&fabric.ReadOnly != 0 {
		err = e.net.violate("read into memory that is read-only")
	}
	if err == nil && s.Op == fabric.OpSend {
		err = e.peer.receive(s.Buf, s.Tail)
	} else if err == nil {
		err = e.peer.serve(s)
	}
	if err != nil {
		e.disconnect(err)
	}
	return err == nil
}

func (e *endpoint) receive(head, tail []byte) error {
	if e.nextRecv == len(e.recvs) {
		return e.net.violate("SEND finds no receive")
	}
	r := &e.recvs[e.nextRecv]
	size := len(head) + len(tail)
	if size > len(r.Buf) {
		return e.net.violate("SEND of %d bytes finds a receive of %d", size, len(r.Buf))
	}
	if err := e.checkLocal(r.Buf, r.Key, 0); err != nil {
		return err
	}
	e.nextRecv++
	e.heard = true
	copy(r.Buf[copy(r.Buf, head):], tail)
	e.pushLater(&e.received, r.ID, size, nil)
	return nil
}

// serve does a one-sided request to e's memory.
func (e *endpoint) serve(s *fabric.Send) error {
	if len(s.Buf) == 0 {
		return nil
	}
	access := fabric.RemoteAtomic
	switch s.Op {
	case fabric.OpRead:
		access = fabric.RemoteRead
	case fabric.OpWrite:
		access = fabric.RemoteWrite
	}
	mem := e.find(s.RemoteKey, s.Addr, len(s.Buf), access)
	if mem == nil || access == fabric.RemoteAtomic && s.Addr%8 != 0 {
		return errAccess
	}
	if s.Op == fabric.OpWrite {
		copy(mem, s.Buf)
		return nil
	}
	copy(s.Buf, mem)
	if s.Op == fabric.OpFetchAdd {
		binary.NativeEndian.PutUint64(mem, binary.NativeEndian.Uint64(mem)+s.Operand)
	} else if s.Op == fabric.OpCompareSwap && binary.NativeEndian.Uint64(mem) == s.Operand {
		binary.NativeEndian.PutUint64(mem, s.Swap)
	}
	return nil
}

// complete notes that s has succeeded.
func (e *endpoint) complete(s *fabric.Send) {
	g := groupOf(s.Op)
	if e.unsignalled[g]++; s.Signaled {
		e.push(s.ID, garbage, nil, g, e.unsignalled[g])
		e.unsignalled[g] = 0
	}
}
