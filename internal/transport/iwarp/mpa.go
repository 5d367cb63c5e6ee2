package iwarp

import (
	"encoding/binary"
	"fmt"
	"io"
	"strings"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// RTR is a set of ready-to-receive messages: empty operations, one of which the
// dialer sends first so that the acceptor may speak (RFC 6581, section 9.2).
type RTR uint16

// The kinds, with their values on the wire.
const (
	RTRWrite RTR = 0x8000
	RTRRead  RTR = 0x4000
)

const (
	requestKey = "MPA ID Req Frame"
	replyKey   = "MPA ID Rep Frame"

	greetingSize = 20  // the key, the flags, the revision and the length
	enhancedSize = 4   // the two depths, which count as private data
	maxPrivate   = 512 // RFC 5044, section 7.1.1

	// erdmaRevision is what Linux's erdma driver sends, and all that it accepts.
	erdmaRevision = 129

	flagMarkers  = 0x80
	flagCRC      = 0x40
	flagReject   = 0x20
	flagEnhanced = 0x10

	flagPeerToPeer = 0x8000
	depthMask      = 0x3fff
	depthUnstated  = depthMask // the applications agree on it by other means

	// maxServed is how many of the peer's reads and atomics may await an answer.
	maxServed = 128
)

// A greeting is an MPA request or reply.
type greeting struct {
	revision             uint8
	markers, crc, reject bool
	data                 []byte

	enhanced   bool // the rest is present
	peerToPeer bool
	rtr        RTR
	ird, ord   int // reads that the sender will serve, and issue, at once
}

func flag[T uint8 | uint16](set bool, bit T) T {
	if set {
		return bit
	}
	return 0
}

func (g greeting) encode(key string) []byte {
	flags := flag[uint8](g.markers, flagMarkers) | flag[uint8](g.crc, flagCRC) |
		flag[uint8](g.reject, flagReject) | flag[uint8](g.enhanced, flagEnhanced)
	b := append([]byte(key), flags, g.revision, 0, 0)
	if g.enhanced {
		b = binary.BigEndian.AppendUint16(b, flag[uint16](g.peerToPeer, flagPeerToPeer)|uint16(g.ird))
		b = binary.BigEndian.AppendUint16(b, uint16(g.rtr)|uint16(g.ord))
	}
	b = append(b, g.data...)
	binary.BigEndian.PutUint16(b[greetingSize-2:], uint16(len(b)-greetingSize))
	return b
}

// readGreeting reads one greeting and not a byte more. It gives up at the first
// byte that departs from key, since another protocol may never send twenty.
func readGreeting(r io.Reader, key string) (greeting, error) {
	head := make([]byte, greetingSize)
	for have := 0; have < len(head); {
		n, err := r.Read(head[have:])
		have += n
		if !strings.HasPrefix(key, string(head[:min(have, len(key))])) {
			return greeting{}, protocolError("the peer does not speak iWARP: it sent %q", head[:have])
		}
		if err != nil && have < len(head) {
			return greeting{}, err
		}
	}
	flags, size := head[16], int(binary.BigEndian.Uint16(head[18:]))
	g := greeting{
		revision: head[17],
		markers:  flags&flagMarkers != 0,
		crc:      flags&flagCRC != 0,
		reject:   flags&flagReject != 0,
		enhanced: flags&flagEnhanced != 0 && head[17] >= 2,
	}
	if g.revision == erdmaRevision {
		return greeting{}, protocolError("the peer speaks MPA revision %d, as Alibaba's erdma does, and only 1 and 2 are supported", g.revision)
	}
	if g.revision != 1 && g.revision != 2 {
		return greeting{}, protocolError("the peer speaks MPA revision %d, not 1 or 2", g.revision)
	}
	if size > maxPrivate {
		return greeting{}, protocolError("%d bytes of MPA private data, over the limit of %d", size, maxPrivate)
	}
	g.data = make([]byte, size)
	if _, err := io.ReadFull(r, g.data); err != nil {
		return greeting{}, err
	}
	switch {
	case !g.enhanced:
	case size >= enhancedSize:
		ird, ord := binary.BigEndian.Uint16(g.data), binary.BigEndian.Uint16(g.data[2:])
		g.ird, g.ord, g.data = int(ird&depthMask), int(ord&depthMask), g.data[enhancedSize:]
		if g.peerToPeer = ird&flagPeerToPeer != 0; g.peerToPeer {
			g.rtr = RTR(ord &^ depthMask)
		}
	case key == replyKey && g.reject: // siw refuses without the depths
		g.enhanced = false
	default:
		return greeting{}, protocolError("an enhanced MPA frame without read depths")
	}
	return g, nil
}

// unusable says why no connection can be made with the sender of g, or is nil.
func (g greeting) unusable() error {
	switch {
	case g.markers:
		return protocolError("the peer needs MPA markers, which are not supported")
	case g.readDepth() == 0:
		return protocolError("the peer serves no RDMA reads")
	}
	return nil
}

// readDepth is how many reads the sender of g may be sent at once.
func (g greeting) readDepth() int {
	if !g.enhanced || g.ird == depthUnstated {
		return 1
	}
	return min(g.ird, fabric.MaxReadDepth)
}

// request returns the greeting that a dialer sends.
func (p Provider) request(data []byte) greeting {
	return greeting{
		revision: 2, crc: p.CRC, data: data,
		enhanced: true, peerToPeer: p.RTR != 0, rtr: p.RTR,
		ird: fabric.MaxReadDepth, ord: fabric.MaxReadDepth,
	}
}

// reply returns the greeting that accepts req.
func (p Provider) reply(req greeting, data []byte) greeting {
	g := greeting{
		revision: req.revision, crc: p.CRC || req.crc, data: data,
		enhanced: req.enhanced, peerToPeer: req.peerToPeer,
		ird: min(req.ord, maxServed), ord: req.readDepth(),
	}
	if req.peerToPeer {
		g.rtr = req.rtr.choose()
	}
	if g.rtr == RTRRead {
		g.ird = max(g.ird, 1)
	}
	if req.ord == depthUnstated {
		g.ird = depthUnstated
	}
	if req.ird == depthUnstated {
		g.ord = depthUnstated
	}
	return g
}

// choose prefers a read, whose answer tells the dialer that it was heard.
func (r RTR) choose() RTR {
	if r&RTRRead != 0 {
		return RTRRead
	}
	return RTRWrite
}

func protocolError(format string, args ...any) error {
	return fabric.Failure(syscall.EPROTO, fmt.Sprintf(format, args...))
}
