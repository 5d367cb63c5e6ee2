package iwarp

import (
	"cmp"

	"github.com/rdmanet/rdmanet/internal/fifo"
)

// Bytes whose place is not yet known are read into a scratch and copied. These
// bound how many, so that most of a long payload goes straight to its place.
const (
	readAhead     = 16 << 10 // between frames
	readAheadLong = 2 << 10  // behind a payload of more than readAhead
)

// A receiver is the receiving half of an endpoint.
type receiver struct {
	posted  fifo.Queue[sink]     // receives
	awaited fifo.Queue[question] // our reads and atomics that have been framed
	msn     [queueCount]uint32
	heard   bool // a whole frame has come
	empties emptyLimit

	// The frame under way, if head is not empty.
	head   header
	dst    []byte  // takes the rest of its payload
	region *region // behind dst
	skip   int     // bytes between the payload and the next frame

	scratch *scratch // starts with held bytes that are too few to act on
	held    int

	headArray [maxHeader]byte // behind head
	pieces    [2][]byte       // of a read
}

// A sink is a buffer of the owner's that a message of the peer's fills.
type sink struct {
	id     uint64
	buf    []byte
	region *region // behind buf
	filled int
}

// A question is a read or an atomic that awaits its answer.
type question struct {
	sink
	msn    uint32
	atomic bool
	hidden bool
}

func (q question) ticket() ticket {
	return ticket{id: q.id, signaled: true, answered: true, hidden: q.hidden}
}

// receive reads the socket once and acts on what came. It reports whether
// anything did, and the stream goes on. e.mu is held.
func (e *endpoint) receive() bool {
	if !e.flowing() {
		return false
	}
	r := &e.rx
	if r.scratch == nil {
		r.scratch = scratches.Get().(*scratch)
	}
	n, err := e.guardedIO(func() (int, error) { return e.sock.read(e.readInto()) })
	if err != nil {
		// A write that failed has taken the socket's error and left only EOF.
		e.end(linkError(cmp.Or(e.tx.err, err)))
	} else if n > 0 {
		e.guarded(func() {
			if f := e.consume(n); f != nil {
				e.abort(f, r.head)
			}
		})
	}
	if r.held == 0 {
		scratches.Put(r.scratch)
		r.scratch, r.pieces = nil, [2][]byte{}
	}
	return n > 0 && e.err == nil
}

// readInto returns the buffers for the next read. Its first piece is the rest
// of the payload under way, if there is one.
func (e *endpoint) readInto() [][]byte {
	r := &e.rx
	ahead := r.scratch[r.held:]
	switch {
	case e.crc: // nothing is placed before its whole frame has been checked
	case len(r.dst) > readAhead:
		ahead = ahead[:readAheadLong]
	default:
		ahead = ahead[:readAhead]
	}
	if len(r.dst) == 0 || r.region.gone() {
		return append(r.pieces[:0], ahead)
	}
	return append(r.pieces[:0], r.dst, ahead)
}

// consume acts on n bytes that were read into the buffers of readInto.
func (e *endpoint) consume(n int) *fault {
	r := &e.rx
	if len(r.dst) > 0 && r.region.gone() {
		if r.head.opcode() == opWrite {
			return violation(causeTaggedSTag, "memory was revoked while the peer wrote it")
		}
		return errDeregistered
	}
	placed := min(n, len(r.dst))
	r.dst = r.dst[placed:]
	rest, f := e.parse(r.scratch[:r.held+n-placed])
	r.held = copy(r.scratch[:], rest)
	return f
}

// parse acts on the bytes in p, and returns those that must wait for more.
func (e *endpoint) parse(p []byte) (rest []byte, _ *fault) {
	r := &e.rx
	for e.err == nil {
		if len(r.head) == 0 {
			size, f := e.headerSize(p)
			if f != nil {
				return nil, f
			}
			if size == 0 {
				return p, nil
			}
			r.head, p = append(r.headArray[:0], p[:size]...), p[size:]
			if f := e.begin(r.head); f != nil {
				return nil, f
			}
			r.skip = r.head.frameSize() - size - len(r.dst)
		}
		placed := copy(r.dst, p)
		skipped := min(r.skip, len(p)-placed)
		r.dst, r.skip, p = r.dst[placed:], r.skip-skipped, p[placed+skipped:]
		if r.skip > 0 {
			break
		}
		r.heard = true
		if f := e.finish(r.head); f != nil {
			return nil, f
		}
		r.head, r.dst, r.region = nil, nil, nil
	}
	return nil, nil
}

// headerSize checks the form of the frame that starts p. It returns the size of
// its header, or zero if more bytes must come first.
func (e *endpoint) headerSize(p header) (int, *fault) {
	if len(p) < controlSize || e.crc && len(p) < p.frameSize() {
		return 0, nil
	}
	l := layouts[p.opcode()]
	switch {
	case e.crc && !validCRC(p[:p.frameSize()]):
		return 0, violation(causeCRC, "a frame with a bad CRC")
	case p[2]&0x03 != ddpVersion && p.tagged():
		return 0, violation(causeTaggedVersion, "a frame of DDP version %d", p[2]&0x03)
	case p[2]&0x03 != ddpVersion:
		return 0, violation(causeUntaggedVersion, "a frame of DDP version %d", p[2]&0x03)
	case p[3]&0xc0 != rdmapVersion:
		return 0, violation(causeVersion, "a frame of RDMAP version %d", p[3]>>6)
	case l.header == 0 || l.tagged != p.tagged():
		return 0, violation(causeOpcode, "an unexpected frame with opcode %d", p.opcode())
	case p.end() < l.header, !l.payload && (p.end() > l.header || !p.last()):
		return 0, violation(causeStream, "a frame of the wrong size for opcode %d", p.opcode())
	case len(p) < l.header:
		return 0, nil
	}
	return l.header, nil
}
