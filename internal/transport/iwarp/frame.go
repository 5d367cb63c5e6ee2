package iwarp

import (
	"encoding/binary"
	"hash/crc32"
)

// A frame (an FPDU) is a 2-byte length, a DDP segment of that length, padding to
// a multiple of four, and a CRC. Sizes and offsets here count from its start.
const (
	lengthSize   = 2
	controlSize  = 4 // the length, and the control bytes that tell the header's size
	taggedSize   = 16
	untaggedSize = 20
	crcSize      = 4

	readRequestSize    = untaggedSize + 28
	atomicRequestSize  = untaggedSize + 52
	atomicResponseSize = untaggedSize + 12
	terminateSize      = untaggedSize + 4
	maxHeader          = atomicRequestSize
	maxTrailer         = 3 + crcSize

	// The bounds on the frames that we cut a message into, within those that
	// RFC 5044 sets for a segment. The peer's may have any length.
	minFrame = 256
	maxFrame = 64768

	ddpTagged    = 0x80
	ddpLast      = 0x40
	ddpVersion   = 0x01 // under the mask 0x03
	rdmapVersion = 0x40 // under the mask 0xc0
)

type opcode uint8

const (
	opWrite opcode = iota
	opReadRequest
	opReadResponse
	opSend
	opSendInvalidate
	opSendSolicited
	opSendSolicitedInvalidate
	opTerminate
	opAtomicRequest  opcode = 10
	opAtomicResponse opcode = 11
)

// The queues of untagged messages. Each numbers its messages from 1.
const (
	queueSend = iota
	queueRequest
	queueTerminate
	queueAtomicResponse
	queueCount
)

// The operations of an atomic request.
const (
	atomicFetchAdd    = 0
	atomicCompareSwap = 2
)

// A layout is what an opcode implies.
type layout struct {
	header  int // zero if the opcode is not supported
	queue   uint32
	tagged  bool
	payload bool // else the header is the whole message
}

var layouts = [16]layout{
	opWrite:          {header: taggedSize, tagged: true, payload: true},
	opReadResponse:   {header: taggedSize, tagged: true, payload: true},
	opSend:           {header: untaggedSize, queue: queueSend, payload: true},
	opSendSolicited:  {header: untaggedSize, queue: queueSend, payload: true},
	opReadRequest:    {header: readRequestSize, queue: queueRequest},
	opAtomicRequest:  {header: atomicRequestSize, queue: queueRequest},
	opAtomicResponse: {header: atomicResponseSize, queue: queueAtomicResponse},
	opTerminate:      {header: terminateSize, queue: queueTerminate, payload: true},
}

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// A header is the start of a frame. Each method needs the bytes that it names.
type header []byte

func (h header) end() int       { return lengthSize + int(be.Uint16(h)) } // of the segment
func (h header) frameSize() int { return h.end() + padding(h.end()) + crcSize }
func (h header) tagged() bool   { return h[2]&ddpTagged != 0 }
func (h header) last() bool     { return h[2]&ddpLast != 0 }
func (h header) opcode() opcode { return opcode(h[3] & 0x0f) }
func (h header) stag() uint32   { return be.Uint32(h[4:]) }
func (h header) target() uint64 { return be.Uint64(h[8:]) }
func (h header) queue() uint32  { return be.Uint32(h[8:]) }
func (h header) msn() uint32    { return be.Uint32(h[12:]) }
func (h header) offset() uint32 { return be.Uint32(h[16:]) }
func (h header) body() []byte   { return h[untaggedSize:] }

func padding(n int) int { return -n & 3 }

// payloadLimit is the most payload that keeps any frame within size bytes.
func payloadLimit(size int) int {
	return (min(max(size, minFrame), maxFrame) - untaggedSize - crcSize) &^ 3
}

// appendTagged starts a frame that carries n bytes for target in stag.
func appendTagged(b []byte, op opcode, last bool, stag uint32, target uint64, n int) []byte {
	b = be.AppendUint16(b, uint16(taggedSize-lengthSize+n))
	b = append(b, ddpTagged|flag[uint8](last, ddpLast)|ddpVersion, rdmapVersion|byte(op))
	return be.AppendUint64(be.AppendUint32(b, stag), target)
}

// appendUntagged starts a frame that carries n bytes, from offset, of message msn.
func appendUntagged(b []byte, op opcode, last bool, msn uint32, offset, n int) []byte {
	b = be.AppendUint16(b, uint16(untaggedSize-lengthSize+n))
	b = append(b, flag[uint8](last, ddpLast)|ddpVersion, rdmapVersion|byte(op), 0, 0, 0, 0)
	b = be.AppendUint32(b, layouts[op].queue)
	return be.AppendUint32(be.AppendUint32(b, msn), uint32(offset))
}

// appendTrailer ends the frame that starts at b[start]. With crc, all of the
// frame must be in b.
func appendTrailer(b []byte, start int, crc bool) []byte {
	var zeros [3]byte
	b = append(b, zeros[:padding(header(b[start:]).end())]...)
	var sum uint32
	if crc {
		sum = crc32.Checksum(b[start:], castagnoli)
	}
	return binary.LittleEndian.AppendUint32(b, sum)
}

func validCRC(frame []byte) bool {
	n := len(frame) - crcSize
	return crc32.Checksum(frame[:n], castagnoli) == binary.LittleEndian.Uint32(frame[n:])
}

// A readRequest is the body of an RDMA Read Request.
type readRequest struct {
	sinkTag, size, sourceTag uint32
	sink, source             uint64
}

func (r readRequest) append(b []byte, msn uint32) []byte {
	b = appendUntagged(b, opReadRequest, true, msn, 0, readRequestSize-untaggedSize)
	b = be.AppendUint64(be.AppendUint32(b, r.sinkTag), r.sink)
	b = be.AppendUint32(b, r.size)
	return be.AppendUint64(be.AppendUint32(b, r.sourceTag), r.source)
}

func parseReadRequest(b []byte) readRequest {
	return readRequest{
		sinkTag: be.Uint32(b), sink: be.Uint64(b[4:]), size: be.Uint32(b[12:]),
		sourceTag: be.Uint32(b[16:]), source: be.Uint64(b[20:]),
	}
}

// An atomicRequest is the body of an Atomic Request.
type atomicRequest struct {
	op, id, stag         uint32
	target               uint64
	data, mask           uint64 // to add or to store
	compare, compareMask uint64
}

func (r atomicRequest) append(b []byte, msn uint32) []byte {
	b = appendUntagged(b, opAtomicRequest, true, msn, 0, atomicRequestSize-untaggedSize)
	for _, v := range [...]uint32{r.op, r.id, r.stag} {
		b = be.AppendUint32(b, v)
	}
	for _, v := range [...]uint64{r.target, r.data, r.mask, r.compare, r.compareMask} {
		b = be.AppendUint64(b, v)
	}
	return b
}

func parseAtomicRequest(b []byte) atomicRequest {
	return atomicRequest{
		op: be.Uint32(b) & 0x0f, id: be.Uint32(b[4:]), stag: be.Uint32(b[8:]), target: be.Uint64(b[12:]),
		data: be.Uint64(b[20:]), mask: be.Uint64(b[28:]), compare: be.Uint64(b[36:]), compareMask: be.Uint64(b[44:]),
	}
}

// apply returns what r makes of a word that holds old (RFC 7306, section 5.1).
func (r atomicRequest) apply(old uint64) uint64 {
	switch {
	case r.op == atomicFetchAdd:
		// The mask has the top bit of each field, from which no carry leaves.
		return (old&^r.mask + r.data&^r.mask) ^ (old^r.data)&r.mask
	case (old^r.compare)&r.compareMask == 0:
		return old&^r.mask | r.data&r.mask
	}
	return old
}
