package iwarp

import "slices"

const (
	// maxPieces is as many buffers as sockets.Send takes without allocating.
	maxPieces = 8

	// copyLimit is the longest payload that is copied next to its header rather
	// than given a piece of its own.
	copyLimit = 8 << 10
)

// A batch is whole frames on their way into the socket. Headers, trailers and
// short payloads lie in a scratch; long payloads stay where they are.
type batch struct {
	scratch *scratch
	bytes   []byte // the used part of scratch
	cut     int    // pieces cover bytes up to here
	pieces  [][]byte
	array   [maxPieces][]byte // behind pieces
}

func (b *batch) empty() bool { return len(b.pieces) == 0 }

// reserve reports whether a frame with n bytes of payload fits. With crc a batch
// is one frame, all of it copied: the sum must be of the bytes that are sent,
// whatever the memory's owner does meanwhile.
func (b *batch) reserve(n int, crc bool) bool {
	if b.scratch == nil {
		b.scratch = scratches.Get().(*scratch)
		b.bytes, b.cut, b.pieces = b.scratch[:0], 0, b.array[:0]
		return true
	}
	room := cap(b.bytes) - len(b.bytes) - maxHeader - maxTrailer
	if n > copyLimit {
		return !crc && room >= 0 && len(b.pieces)+3 <= maxPieces
	}
	return !crc && room >= n
}

// add ends a frame. withHeader is b.bytes with that frame's header appended.
func (b *batch) add(withHeader, payload []byte, crc bool) {
	start := len(b.bytes)
	b.bytes = withHeader
	if crc || len(payload) <= copyLimit {
		b.bytes = append(b.bytes, payload...)
	} else {
		b.pieces = append(b.pieces, b.bytes[b.cut:], payload)
		b.cut = len(b.bytes)
	}
	b.bytes = appendTrailer(b.bytes, start, crc)
}

// seal makes the frames that were added ready to write.
func (b *batch) seal() {
	if b.scratch != nil {
		b.pieces = append(b.pieces, b.bytes[b.cut:])
	}
}

// advance drops n bytes that were written, and the scratch with the last.
func (b *batch) advance(n int) {
	for len(b.pieces) > 0 && n >= len(b.pieces[0]) {
		n -= len(b.pieces[0])
		b.pieces = b.pieces[1:]
	}
	if len(b.pieces) > 0 {
		b.pieces[0] = b.pieces[0][n:]
		return
	}
	scratches.Put(b.scratch)
	*b = batch{}
}

// detach copies what remains to be written, so that the memory that it came
// from may go away in the middle of a frame.
func (b *batch) detach() {
	if len(b.pieces) > 1 { // the last piece is always the scratch
		b.pieces = append(b.array[:0], slices.Concat(b.pieces...))
	}
}
