package wire

import (
	"encoding/binary"
	"fmt"
)

// FrameHeaderSize is the length of what precedes the body of a frame.
const FrameHeaderSize = 8

// Type says what a frame means.
type Type uint8

// The frame types. Those from Limit on concern the whole trunk, and name stream 0.
const (
	Open      Type = 1 + iota // the dialer asks for a stream
	Accept                    // the listener agrees; the body is the stream's source port, or 0 for none
	Confirm                   // the dial has succeeded, so Accept may return the stream
	Data                      // the body is stream bytes
	Window                    // the body is a count of bytes consumed, and how many may follow them
	Blocked                   // the trunk's limit holds the stream back, so a Window is wanted
	Fin                       // no more bytes follow
	Shutdown                  // nor will any be read, and the sender awaits Close; the body is a count
	Close                     // the sender is done with the stream; the body is a count
	Reset                     // the stream is aborted, or its dial is cancelled; the body is a count
	Export                    // memory is open to the peer; the body is a Grant
	Revoke                    // an export is ending; the body is its Token
	Release                   // answers Revoke: it is out of use; the body is its Token
	Noted                     // answers Export; the body is its Token
	Limit                     // the body is the total of bytes that all streams may send
	Goaway                    // the listener has closed, and answers no more Open
	Bye                       // the sender has no streams and will have none, so the peer may disconnect
	Announce                  // the dialer is about to connect over TCP, as a proof; the body is an Announcement
	Expecting                 // the listener is ready for that connection
	Holding                   // it has accepted the connection, and keeps it from its program
	Proved                    // it has found the secret there; the body has that secret
	Taken                     // its program has accepted the stream that was proved
	Elsewhere                 // another process holds the connection; the body has that one's RDMA port
	Shared                    // other processes may have the TCP port too, so each dial needs its own proof
	Resume                    // the trunk goes on on this link; the body is a Resumption
	Address                   // the listener can be redialled at another IP address, which is the body
	Rekey                     // an export has been registered for a new link; the body is its Grant
	Rekeyed                   // all exports have been; the body is the link's number
)

// The lengths of bodies.
const (
	PortSize   = 2
	NumberSize = 4
	CountSize  = 8
	IPSize     = 16
	WindowSize = CountSize + 4

	// MaxControlFrame is the length of the longest frame but Data.
	MaxControlFrame = FrameHeaderSize + GrantSize
)

var bodySizes = [Rekeyed + 1]int{
	Accept: PortSize, Window: WindowSize, Shutdown: CountSize, Close: CountSize, Reset: CountSize,
	Export: GrantSize, Revoke: TokenSize, Release: TokenSize, Noted: TokenSize, Limit: CountSize,
	Announce: NumberSize + PortSize + HashSize, Expecting: NumberSize, Holding: NumberSize,
	Proved: NumberSize + SecretSize, Taken: NumberSize, Elsewhere: NumberSize + PortSize,
	Resume: ResumeSize, Address: IPSize, Rekey: GrantSize, Rekeyed: NumberSize,
}

// A Frame is one item of a message.
type Frame struct {
	Type   Type
	Stream uint32
	Body   []byte
}

// AppendFrameHeader appends the start of a frame whose body has size bytes.
func AppendFrameHeader(b []byte, t Type, stream uint32, size int) []byte {
	return binary.BigEndian.AppendUint64(b, uint64(t)<<56|uint64(size)<<32|uint64(stream))
}

// AppendFrame appends a whole frame.
func AppendFrame(b []byte, t Type, stream uint32, body []byte) []byte {
	return append(AppendFrameHeader(b, t, stream, len(body)), body...)
}

// AppendAccept appends an Accept frame.
func AppendAccept(b []byte, stream uint32, port uint16) []byte {
	return binary.BigEndian.AppendUint16(AppendFrameHeader(b, Accept, stream, PortSize), port)
}

// AppendCount appends a frame whose body is a count.
func AppendCount(b []byte, t Type, stream uint32, n uint64) []byte {
	return binary.BigEndian.AppendUint64(AppendFrameHeader(b, t, stream, CountSize), n)
}

// AppendWindow appends a Window frame.
func AppendWindow(b []byte, stream uint32, consumed, size uint64) []byte {
	b = binary.BigEndian.AppendUint64(AppendFrameHeader(b, Window, stream, WindowSize), consumed)
	return binary.BigEndian.AppendUint32(b, uint32(size))
}

// Parse checks the first of frames, sets f to it, and returns the others. The body has
// the right length for the type.
func (f *Frame) Parse(frames []byte) (rest []byte, err error) {
	if len(frames) < FrameHeaderSize {
		return nil, fmt.Errorf("frame of %d bytes", len(frames))
	}
	header := binary.BigEndian.Uint64(frames)
	f.Type, f.Stream = Type(header>>56), uint32(header)
	size, rest := int(header>>32&(1<<24-1)), frames[FrameHeaderSize:]
	switch {
	case f.Type < Open || f.Type > Rekeyed:
		return nil, fmt.Errorf("frame of unknown type %d", f.Type)
	case size > len(rest):
		return nil, fmt.Errorf("frame claims %d bytes and has %d", size, len(rest))
	case f.Type == Data && size == 0, f.Type != Data && size != bodySizes[f.Type]:
		return nil, fmt.Errorf("frame of type %d with a body of %d bytes", f.Type, size)
	case (f.Stream == 0) != (f.Type >= Limit):
		return nil, fmt.Errorf("frame of type %d for stream %d", f.Type, f.Stream)
	}
	f.Body = rest[:size]
	return rest[size:], nil
}

// Port decodes the body of Accept.
func (f *Frame) Port() uint16 { return binary.BigEndian.Uint16(f.Body) }

// Count decodes the count that starts the body of Window, Shutdown, Close, Reset, Limit or Resume.
func (f *Frame) Count() uint64 { return binary.BigEndian.Uint64(f.Body) }

// WindowSize decodes how many bytes a Window allows beyond its count.
func (f *Frame) WindowSize() uint64 { return uint64(binary.BigEndian.Uint32(f.Body[CountSize:])) }
