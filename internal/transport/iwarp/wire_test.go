package iwarp

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/fabrictest"
)

func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.Join(strings.Fields(s), ""))
	if err != nil {
		panic(err)
	}
	return b
}

// A wire is the far end of a connection, worked byte by byte.
type wire struct {
	*net.TCPConn
	t *testing.T
}

func newWire(t *testing.T, conn net.Conn, err error) wire {
	t.Helper()
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(fabrictest.Patience)))
	return wire{conn.(*net.TCPConn), t}
}

func dialWire(t *testing.T, l fabric.Listener) wire {
	t.Helper()
	conn, err := net.Dial("tcp", l.Addr().String())
	return newWire(t, conn, err)
}

func (w wire) put(frames ...[]byte) {
	w.t.Helper()
	_, err := w.Write(bytes.Join(frames, nil))
	check(w.t, err)
}

func (w wire) take(n int) []byte {
	w.t.Helper()
	b := make([]byte, n)
	_, err := io.ReadFull(w, b)
	check(w.t, err)
	return b
}

func (w wire) frame() header {
	w.t.Helper()
	h := header(w.take(lengthSize))
	return append(h, w.take(h.frameSize()-lengthSize)...)
}

func (w wire) want(what string, want []byte) {
	w.t.Helper()
	if got := w.take(len(want)); !bytes.Equal(got, want) {
		w.t.Fatalf("%s:\n got %x\nwant %x", what, got, want)
	}
}

// wired returns an acceptor that is free to send, and its dialer.
func wired(t *testing.T, p Provider) (*peer, wire) {
	t.Helper()
	l := fabrictest.Listen(t, p, loopback, options)
	w := dialWire(t, l)
	w.put(p.request(nil).encode(requestKey))
	a := accept(t, l)
	_, err := readGreeting(w, replyKey)
	check(t, err)
	w.put(appendTrailer(appendTagged(nil, opWrite, true, plainTag, 0, 0), 0, p.CRC))
	return a, w
}

// framed completes a frame that has no CRC.
func framed(head []byte, payload string) []byte {
	return appendTrailer(append(head, payload...), 0, false)
}

func sendFrame(last bool, msn uint32, offset int, payload string) []byte {
	return framed(appendUntagged(nil, opSend, last, msn, offset, len(payload)), payload)
}

func taggedFrame(op opcode, stag uint32, target uint64, payload string) []byte {
	return framed(appendTagged(nil, op, true, stag, target, len(payload)), payload)
}

func readFrame(msn, stag uint32, source uint64, size uint32) []byte {
	return framed(readRequest{sinkTag: 7, size: size, sourceTag: stag, source: source}.append(nil, msn), "")
}

func atomicFrame(op, stag uint32, target uint64) []byte {
	return framed(atomicRequest{op: op, id: 9, stag: stag, target: target, data: 1}.append(nil, 1), "")
}

func atomicAnswer(id uint32) []byte {
	return framed(be.AppendUint32(appendUntagged(nil, opAtomicResponse, true, 1, 0, 12), id), "12345678")
}

func TestGoldenFrames(t *testing.T) {
	a, w := wired(t, Provider{})
	buf := make([]byte, 8)
	for _, c := range []struct {
		send fabric.Send
		want string
	}{
		{fabric.Send{Buf: []byte("hi")}, "0014 4143 00000000 00000000 00000001 00000000 6869 0000 00000000"},
		{fabric.Send{}, "0012 4143 00000000 00000000 00000002 00000000 00000000"},
		{
			fabric.Send{Op: fabric.OpWrite, Buf: []byte("abc"), RemoteKey: 0x11223344, Addr: 0x0102030405060708},
			"0011 c140 11223344 0102030405060708 616263 00 00000000",
		},
		{
			fabric.Send{Op: fabric.OpRead, Buf: buf, RemoteKey: 0x11223344, Addr: 0x1000},
			"002e 4141 00000000 00000001 00000001 00000000 00000001 0000000000000000 00000008 11223344 0000000000001000 00000000",
		},
		{
			fabric.Send{Op: fabric.OpFetchAdd, Buf: buf, RemoteKey: 0x55, Addr: 8, Operand: 3},
			`0046 414a 00000000 00000001 00000002 00000000 00000000 00000002 00000055 0000000000000008
			0000000000000003 0000000000000000 0000000000000000 ffffffffffffffff 00000000`,
		},
		{
			fabric.Send{Op: fabric.OpCompareSwap, Buf: buf, RemoteKey: 0x55, Addr: 8, Operand: 3, Swap: 4},
			`0046 414a 00000000 00000001 00000003 00000000 00000002 00000003 00000055 0000000000000008
			0000000000000004 ffffffffffffffff 0000000000000003 ffffffffffffffff 00000000`,
		},
	} {
		a.Send(c.send)
		w.want("request", unhex(c.want))
	}

	m := a.Memory(4096, allRights)
	copy(m.Bytes, "xyz")
	w.put(atomicFrame(atomicFetchAdd, m.RemoteKey, m.Addr+8), readFrame(2, m.RemoteKey, m.Addr, 3))
	w.want("atomic response", unhex("001e 414b 00000000 00000003 00000001 00000000 00000009 0000000000000000 00000000"))
	w.want("read response", unhex("0011 c142 00000007 0000000000000000 78797a 00 00000000"))
	w.put(readFrame(3, 0x0b, 5, 1))
	w.want("terminate", unhex(`0046 4147 00000000 00000002 00000001 00000000 0100 e000
		002e 4141 00000000 00000001 00000003 00000000 00000007 0000000000000000 00000001 0000000b 0000000000000005 00000000`))
}

func TestGoldenCRC(t *testing.T) {
	// The CRC-32C of 32 zero bytes, in the order that RFC 3720 (B.4) sends it.
	if frame := append(make([]byte, 32), 0xaa, 0x36, 0x91, 0x8a); !validCRC(frame) {
		t.Error("the known sum is refused")
	}
	a, w := wired(t, Provider{CRC: true})
	a.Send(fabric.Send{Buf: []byte("hi")})
	frame := w.frame()
	if !validCRC(frame) {
		t.Errorf("sent %x", frame)
	}

	buf := make([]byte, 2)
	a.Recv(fabric.Recv{Buf: buf})
	frame[untaggedSize] ^= 1
	w.put(frame)
	if err := await(t, a.Down); !errors.Is(err, syscall.EPROTO) || buf[0] != 0 {
		t.Errorf("a damaged frame gave down(%v) and placed %q", err, buf)
	}
	if got := w.frame(); cause(be.Uint16(got.body())) != causeCRC || !validCRC(got) {
		t.Errorf("answered with %x", got)
	}
}

func TestMaskedAtomics(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	// Runs of ones and zeros make carries that travel.
	word := func() uint64 { return []uint64{0, ^uint64(0), rng.Uint64()}[rng.IntN(3)] ^ rng.Uint64()>>rng.IntN(65) }
	for range 1000 {
		old, data, mask := word(), word(), word()
		var want, carry uint64
		for i := range 64 {
			sum := carry + old>>i&1 + data>>i&1
			want |= sum & 1 << i
			carry = sum >> 1 &^ (mask >> i & 1)
		}
		if got := (atomicRequest{op: atomicFetchAdd, data: data, mask: mask}).apply(old); got != want {
			t.Fatalf("got %#x, want %#x", got, want)
		}
	}
	swap := atomicRequest{op: atomicCompareSwap, data: 0xaabb, mask: 0x00ff, compare: 0x12ff, compareMask: 0xff00}
	if hit, miss := swap.apply(0x1234), swap.apply(0x1334); hit != 0x12bb || miss != 0x1334 {
		t.Errorf("a masked swap gave %#x and %#x", hit, miss)
	}
}

func TestHostileFrames(t *testing.T) {
	const size = 4096
	patched := func(frame []byte, at int, b byte) []byte { frame[at] = b; return frame }
	type scene struct{ all, readOnly, writeOnly, none, closed fabrictest.Memory }
	for name, c := range map[string]struct {
		ask    fabric.Op // posted first, with an 8-byte buffer, unless it is OpSend
		frames func(scene) []byte
		want   cause
	}{
		"DDP version":        {0, func(scene) []byte { return patched(sendFrame(true, 1, 0, ""), 2, 0x42) }, causeUntaggedVersion},
		"tagged DDP version": {0, func(scene) []byte { return patched(taggedFrame(opWrite, 1, 0, ""), 2, 0xc0) }, causeTaggedVersion},
		"RDMAP version":      {0, func(scene) []byte { return patched(sendFrame(true, 1, 0, ""), 3, 0x83) }, causeVersion},
		"opcode":             {0, func(scene) []byte { return patched(sendFrame(true, 1, 0, ""), 3, 0x4f) }, causeOpcode},
		"invalidate":         {0, func(scene) []byte { return patched(sendFrame(true, 1, 0, ""), 3, 0x44) }, causeOpcode},
		"tagged send":        {0, func(scene) []byte { return taggedFrame(opSend, 1, 0, "abcd") }, causeOpcode},
		"short header":       {0, func(scene) []byte { return patched(sendFrame(true, 1, 0, ""), 1, 17) }, causeStream},
		"long request":       {0, func(scene) []byte { return patched(readFrame(1, 1, 0, 0), 1, 47) }, causeStream},
		"split request":      {0, func(scene) []byte { return patched(readFrame(1, 1, 0, 0), 2, 0x01) }, causeStream},
		"request offset":     {0, func(scene) []byte { return patched(readFrame(1, 1, 0, 0), 19, 4) }, causeOffset},
		"queue":              {0, func(scene) []byte { return patched(sendFrame(true, 1, 0, ""), 11, 9) }, causeQueue},
		"number":             {0, func(scene) []byte { return sendFrame(true, 2, 0, "") }, causeMSN},
		"offset":             {0, func(scene) []byte { return sendFrame(true, 1, 1, "x") }, causeOffset},
		"long send":          {0, func(scene) []byte { return sendFrame(true, 1, 0, "123456789") }, causeTooLong},
		"long in two":        {0, func(scene) []byte { return append(sendFrame(false, 1, 0, "12345"), sendFrame(true, 1, 5, "6789")...) }, causeTooLong},
		"no receive":         {0, func(scene) []byte { return append(sendFrame(true, 1, 0, ""), sendFrame(true, 2, 0, "")...) }, causeNoBuffer},

		"write pool":      {0, func(scene) []byte { return taggedFrame(opWrite, poolKey, 0, "x") }, causeTaggedSTag},
		"write sink":      {fabric.OpRead, func(scene) []byte { return taggedFrame(opWrite, plainTag, 0, "x") }, causeTaggedSTag},
		"write revoked":   {0, func(s scene) []byte { return taggedFrame(opWrite, s.closed.RemoteKey, s.closed.Addr, "x") }, causeTaggedSTag},
		"write read-only": {0, func(s scene) []byte { return taggedFrame(opWrite, s.readOnly.RemoteKey, s.readOnly.Addr, "x") }, causeRights},
		"write local":     {0, func(s scene) []byte { return taggedFrame(opWrite, s.none.RemoteKey, s.none.Addr, "x") }, causeRights},
		"write before":    {0, func(s scene) []byte { return taggedFrame(opWrite, s.all.RemoteKey, s.all.Addr-1, "xy") }, causeTaggedBounds},
		"write beyond":    {0, func(s scene) []byte { return taggedFrame(opWrite, s.all.RemoteKey, s.all.Addr+size-1, "xy") }, causeTaggedBounds},
		"write wraps":     {0, func(s scene) []byte { return taggedFrame(opWrite, s.all.RemoteKey, math.MaxUint64, "xy") }, causeTaggedBounds},

		"read revoked":    {0, func(s scene) []byte { return readFrame(1, s.closed.RemoteKey, s.closed.Addr, 1) }, causeSTag},
		"read write-only": {0, func(s scene) []byte { return readFrame(1, s.writeOnly.RemoteKey, s.writeOnly.Addr, 1) }, causeRights},
		"read beyond":     {0, func(s scene) []byte { return readFrame(1, s.all.RemoteKey, s.all.Addr+1, math.MaxUint32) }, causeBounds},

		"atomic rights":     {0, func(s scene) []byte { return atomicFrame(0, s.writeOnly.RemoteKey, s.writeOnly.Addr) }, causeRights},
		"atomic beyond":     {0, func(s scene) []byte { return atomicFrame(0, s.all.RemoteKey, s.all.Addr+size) }, causeBounds},
		"atomic misaligned": {0, func(s scene) []byte { return atomicFrame(0, s.all.RemoteKey, s.all.Addr+4) }, causeStream},
		"atomic unknown":    {0, func(s scene) []byte { return atomicFrame(1, s.all.RemoteKey, s.all.Addr) }, causeOpcode},

		"answer unasked":     {0, func(s scene) []byte { return taggedFrame(opReadResponse, s.all.RemoteKey, s.all.Addr, "x") }, causeOpcode},
		"answer elsewhere":   {fabric.OpRead, func(s scene) []byte { return taggedFrame(opReadResponse, s.all.RemoteKey, 0, "12345678") }, causeTaggedSTag},
		"answer displaced":   {fabric.OpRead, func(scene) []byte { return taggedFrame(opReadResponse, plainTag, 1, "12345678") }, causeTaggedBounds},
		"answer short":       {fabric.OpRead, func(scene) []byte { return taggedFrame(opReadResponse, plainTag, 0, "1234567") }, causeTaggedBounds},
		"answer long":        {fabric.OpRead, func(scene) []byte { return taggedFrame(opReadResponse, plainTag, 0, "123456789") }, causeTaggedBounds},
		"read for an atomic": {fabric.OpFetchAdd, func(scene) []byte { return taggedFrame(opReadResponse, plainTag, 0, "12345678") }, causeOpcode},
		"atomic for a read":  {fabric.OpRead, func(scene) []byte { return atomicAnswer(1) }, causeOpcode},
		"another's atomic":   {fabric.OpFetchAdd, func(scene) []byte { return atomicAnswer(2) }, causeOpcode},
	} {
		t.Run(name, func(t *testing.T) {
			a, w := wired(t, Provider{})
			s := scene{
				a.Memory(size, allRights), a.Memory(size, fabric.RemoteRead), a.Memory(size, fabric.RemoteWrite),
				a.Memory(size, 0), a.Memory(size, allRights),
			}
			check(t, s.closed.Close())
			a.Recv(fabric.Recv{Buf: make([]byte, 8)})
			if c.ask != fabric.OpSend {
				a.Send(fabric.Send{Op: c.ask, Buf: s.none.Bytes[:8], Key: s.none.Key, Signaled: true})
				w.frame()
			}
			w.put(c.frames(s))
			if err := await(t, a.Down); !errors.Is(err, syscall.EPROTO) {
				t.Errorf("down(%v)", err)
			}
			if got := w.frame(); got.opcode() != opTerminate || cause(be.Uint16(got.body())) != c.want {
				t.Errorf("answered with %x, want a Terminate of %#04x", got, c.want)
			}
			for _, m := range []fabrictest.Memory{s.all, s.readOnly, s.writeOnly, s.none} {
				if !bytes.Equal(m.Bytes, make([]byte, size)) {
					t.Error("memory has changed")
				}
			}
		})
	}
}

// More than any socket buffers, so that an answer of this size stalls.
const flood = 64 << 20

func TestUnansweredReadsAreBounded(t *testing.T) {
	a, w := wired(t, Provider{})
	m := a.Memory(flood, fabric.RemoteRead)
	var frames [][]byte
	for i := range uint32(maxServed + 1) {
		frames = append(frames, readFrame(i+1, m.RemoteKey, m.Addr, flood))
	}
	w.put(frames...)
	if err := await(t, a.Down); !errors.Is(err, syscall.EPROTO) {
		t.Errorf("down(%v)", err)
	}
}

// A memory's Close unmaps it, so these crash if it is touched afterwards.
func TestDeregisterInMidFrame(t *testing.T) {
	for name, c := range map[string]struct {
		start  func(*peer, wire, fabrictest.Memory)
		resume string
		want   error
	}{
		"peer reads": {func(_ *peer, w wire, m fabrictest.Memory) {
			w.put(readFrame(1, m.RemoteKey, m.Addr, flood))
			w.frame()
		}, "", syscall.EPROTO},
		"owner sends": {func(a *peer, w wire, m fabrictest.Memory) {
			a.Send(fabric.Send{Buf: m.Bytes, Key: m.Key})
			w.frame()
		}, "", syscall.EFAULT},
		"peer writes": {func(a *peer, w wire, m fabrictest.Memory) {
			a.Recv(fabric.Recv{Buf: make([]byte, 8)})
			w.put(sendFrame(true, 1, 0, ""), appendTagged(nil, opWrite, true, m.RemoteKey, m.Addr, 100))
			a.Expect(0)
		}, "more", syscall.EPROTO},
		"owner reads": {func(a *peer, w wire, m fabrictest.Memory) {
			a.Send(fabric.Send{Op: fabric.OpRead, Buf: m.Bytes[:100], Key: m.Key, Signaled: true})
			a.Recv(fabric.Recv{Buf: make([]byte, 8)})
			w.frame()
			w.put(sendFrame(true, 1, 0, ""), appendTagged(nil, opReadResponse, true, plainTag, 0, 100))
			a.Expect(0)
		}, "more", syscall.EFAULT},
	} {
		t.Run(name, func(t *testing.T) {
			a, w := wired(t, Provider{})
			m := a.Memory(flood, allRights)
			c.start(a, w, m)
			check(t, m.Close())
			w.put([]byte(c.resume))
			_, _ = io.Copy(io.Discard, w) // it may end with a reset
			if err := await(t, a.Down); !errors.Is(err, c.want) {
				t.Errorf("down(%v), want %v", err, c.want)
			}
		})
	}
}
