package iwarp

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"syscall"
	"testing"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A script is a socket that yields fixed bytes, step at a time, and takes all
// that is written, or fails every write.
type script struct {
	socket
	in       []byte
	step     int
	writeErr error
}

func (s *script) interrupt() {}

func (s *script) read(pieces [][]byte) (n int, _ error) {
	for _, p := range pieces {
		n += copy(p, s.in[n:min(s.step, len(s.in))])
	}
	s.in = s.in[n:]
	return n, nil
}

func (s *script) write(pieces [][]byte, _ bool) (int, error) {
	return len(slices.Concat(pieces...)), s.writeErr
}

func scripted(s *script, crc bool) *endpoint {
	e := &endpoint{opts: options, sock: s, crc: crc, info: fabric.Info{ReadDepth: fabric.MaxReadDepth}}
	e.tx.maxPayload = payloadLimit(minFrame)
	return e
}

func TestMessagesSurviveAWriteError(t *testing.T) {
	in := append(sendFrame(true, 1, 0, "one"), sendFrame(true, 2, 0, "three")...)
	e := scripted(&script{in: in, step: 5, writeErr: syscall.EPIPE}, false)
	b := fabric.Batch{
		Recvs: []fabric.Recv{{ID: 1, Buf: make([]byte, 8)}, {ID: 2, Buf: make([]byte, 8)}},
		Sends: []fabric.Send{{Signaled: true}},
	}
	check(t, e.Post(&b))
	poll := fabric.Poll{Done: make([]fabric.Completion, 4)}
	e.Poll(&poll)
	if want := []fabric.Completion{{ID: 1, Len: 3}, {ID: 2, Len: 5}}; !slices.Equal(poll.Done, want) || !errors.Is(e.err, fabric.ErrDisconnected) {
		t.Errorf("completions %v and the end %v", poll.Done, e.err)
	}
}

// The keys of the regions that the fuzzer meets.
const fuzzOpen, fuzzReadOnly = 0x100, 0x101

// An outcome is what a stream of bytes did to an endpoint.
type outcome struct {
	memory []byte
	done   []fabric.Completion
	err    error
}

// play feeds in to an endpoint whose buffers are the odd 64-byte cells of one
// array. Cell 1 is open to the peer, and 3 only to its reads.
func play(t *testing.T, in []byte, step int, crc bool) outcome {
	memory := make([]byte, 13*64)
	cell := func(i int) []byte { return memory[i*64:][:64] }
	s := &script{in: in, step: step}
	e := scripted(s, crc)
	e.regions = map[uint32]*region{
		fuzzOpen:     {mem: cell(1), access: allRights},
		fuzzReadOnly: {mem: cell(3), access: fabric.RemoteRead},
	}
	b := fabric.Batch{
		Recvs: []fabric.Recv{{ID: 1, Buf: cell(5)}, {ID: 2, Buf: cell(7)}},
		Sends: []fabric.Send{{ID: 3, Op: fabric.OpRead, Buf: cell(9)}, {ID: 4, Op: fabric.OpFetchAdd, Buf: cell(11)[:8]}},
	}
	check(t, e.Post(&b))
	var done []fabric.Completion
	poll := fabric.Poll{Done: make([]fabric.Completion, 8)}
	for len(s.in) > 0 && e.err == nil || e.done.Len() > 0 {
		e.Poll(&poll)
		done = append(done, poll.Done...)
	}
	for _, i := range []int{0, 2, 3, 4, 6, 8, 10, 12} {
		if !bytes.Equal(cell(i), make([]byte, 64)) {
			t.Fatalf("the peer wrote to cell %d", i)
		}
	}
	return outcome{memory, done, e.err}
}

// FuzzReceive checks that no bytes reach forbidden memory, and that what they do
// is the same however TCP cuts them up.
func FuzzReceive(f *testing.F) {
	frames := [][]byte{
		sendFrame(false, 1, 0, "hello"),
		taggedFrame(opWrite, fuzzOpen, 60, "edge"),
		sendFrame(true, 1, 5, ", world"),
		atomicFrame(atomicFetchAdd, fuzzOpen, 8),
		readFrame(2, fuzzReadOnly, 0, 64),
		taggedFrame(opReadResponse, plainTag, 0, string(scramble(make([]byte, 64), 1))),
		atomicAnswer(2),
		appendTerminate(nil, causeCRC, nil, false),
	}
	var summed []byte
	for _, frame := range frames {
		summed = appendTrailer(append(summed, frame[:header(frame).end()]...), len(summed), true)
	}
	f.Add(bytes.Join(frames, nil), uint8(0), false)
	f.Add(bytes.Join(frames, nil), uint8(22), false)
	f.Add(summed, uint8(2), true)
	f.Add(taggedFrame(opWrite, fuzzReadOnly, 0, "no"), uint8(6), false)
	f.Fuzz(func(t *testing.T, in []byte, step uint8, crc bool) {
		in = in[:min(len(in), maxServed*readRequestSize)] // beyond that, timing decides
		whole, cut := play(t, in, len(in), crc), play(t, in, int(step)+1, crc)
		if !reflect.DeepEqual(whole, cut) {
			t.Fatalf("whole: %v\ncut:   %v", whole, cut)
		}
	})
}

func FuzzGreeting(f *testing.F) {
	f.Add(Provider{CRC: true, RTR: RTRRead}.request([]byte("data")).encode(requestKey))
	f.Add(greeting{revision: 1}.encode(requestKey))
	f.Fuzz(func(t *testing.T, in []byte) {
		req, err := readGreeting(bytes.NewReader(in), requestKey)
		if err != nil || req.unusable() != nil {
			return
		}
		reply, err := readGreeting(bytes.NewReader(Provider{}.reply(req, nil).encode(replyKey)), replyKey)
		check(t, err)
		if checkReply(reply) != nil || reply.ord > req.ird || reply.crc != req.crc || reply.peerToPeer != req.peerToPeer {
			t.Fatalf("request %+v got reply %+v", req, reply)
		}
	})
}
