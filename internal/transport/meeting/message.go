package meeting

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file encodes and checks the messages on the TCP connection, which
// docs/protocol.md specifies.

const (
	magic      = "RDMV"
	version    = 1
	headerSize = 8

	maxAddresses = 64
	maxBody      = maxAddresses * addressSize
	maxText      = 512

	sideSize = addressSize + 12
	max24    = 1<<24 - 1 // queue pair numbers and packet sequence numbers have 24 bits
	flagGRH  = 1

	byeUnanswered = 1

	// greetingBody ends a line and then a header, so that a server of a text protocol
	// answers it at once, and the dialer need not wait to find that it is foreign.
	greetingBody = " rdmanet verbs meeting\r\n\r\n"
)

// A kind is the type of a message.
type kind uint8

const (
	kindGreeting kind = 1 + iota // the dialer's first
	kindPorts                    // the listener's addresses
	kindRequest                  // the dialer's choice of them, its queue pair and its hello
	kindAccept                   // the listener's queue pair and its hello
	kindReject                   // the private data of a refusal
	kindFailure                  // why the listener cannot use its port, as text
	kindBye                      // the sender has destroyed its queue pair
)

// A message has the fields that its kind calls for.
type message struct {
	kind   kind
	addrs  []address // ports
	target address   // request: the listener's address that the dialer has chosen
	side   side      // request, accept
	data   []byte    // request, accept, reject
	text   string    // failure

	unanswered bool // bye: the sender has heard nothing over the fabric for too long
}

// A side is what one end's queue pair must know of the other's.
type side struct {
	address
	queuePair uint32
	psn       uint32 // of its first packet
	mtu       int    // of its port
	readDepth int
	needsGRH  bool
}

var errForeign = errors.New("the peer is not rdmanet on the network verbs")

// A malformedError says that a peer has sent something that the protocol forbids.
type malformedError struct{ error }

func (m message) marshal() []byte {
	b := append([]byte(magic), version, byte(m.kind), 0, 0)
	switch m.kind {
	case kindGreeting:
		b = append(b, greetingBody...)
	case kindPorts:
		for _, a := range m.addrs {
			b = a.appendTo(b)
		}
	case kindRequest:
		b = m.side.appendTo(m.target.appendTo(b))
	case kindAccept:
		b = m.side.appendTo(b)
	case kindFailure:
		b = append(b, m.text[:min(len(m.text), maxText)]...)
	case kindBye:
		if m.unanswered {
			b = append(b, byeUnanswered)
		}
	}
	b = append(b, m.data...)
	binary.BigEndian.PutUint16(b[6:], uint16(len(b)-headerSize))
	return b
}

func (s side) appendTo(b []byte) []byte {
	b = binary.BigEndian.AppendUint32(s.address.appendTo(b), s.queuePair)
	b = binary.BigEndian.AppendUint32(b, s.psn)
	b = binary.BigEndian.AppendUint16(b, uint16(s.mtu))
	var flags byte
	if s.needsGRH {
		flags = flagGRH
	}
	return append(b, byte(s.readDepth), flags)
}

// readMessage reads one message and nothing behind it. Its error is r's, or else a
// malformedError.
func readMessage(r io.Reader) (message, error) {
	var header [headerSize]byte
	for n := 0; n < headerSize; {
		more, err := r.Read(header[n:])
		// A foreign peer may wait for an answer after fewer bytes than a header has.
		if n += more; string(header[:min(n, len(magic))]) != magic[:min(n, len(magic))] {
			return message{}, malformedError{errForeign}
		}
		if err != nil && n < headerSize {
			return message{}, err
		}
	}
	peerVersion, k, size := header[4], kind(header[5]), binary.BigEndian.Uint16(header[6:])
	switch {
	case peerVersion != version && (k != kindGreeting || peerVersion == 0): // a greeting has the dialer's newest
		return message{}, malformedError{fmt.Errorf("a meeting message of version %d", peerVersion)}
	case size > maxBody:
		return message{}, malformedError{fmt.Errorf("a meeting message of %d bytes", size)}
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return message{}, err
	}
	m := message{kind: k}
	if err := m.parse(body); err != nil {
		return message{}, malformedError{fmt.Errorf("a meeting message of type %d has %w", k, err)}
	}
	return m, nil
}

func (m *message) parse(body []byte) (err error) {
	badSize := func() error { return fmt.Errorf("%d bytes", len(body)) }
	switch m.kind {
	case kindGreeting:
		return nil
	case kindBye:
		m.unanswered = len(body) > 0 && body[0] == byeUnanswered
		return nil
	case kindFailure:
		if len(body) > maxText {
			return badSize()
		}
		m.text = printable(string(body))
		return nil
	case kindPorts:
		if len(body) == 0 || len(body)%addressSize != 0 {
			return badSize()
		}
		m.addrs = make([]address, len(body)/addressSize)
		for i := 0; i < len(m.addrs) && err == nil; i++ {
			m.addrs[i], err = parseAddress(body[i*addressSize:])
		}
		return err
	case kindRequest:
		if len(body) < addressSize+sideSize {
			return badSize()
		}
		if m.target, err = parseAddress(body); err == nil {
			m.side, err = parseSide(body[addressSize:])
		}
		m.data = body[addressSize+sideSize:]
	case kindAccept:
		if len(body) < sideSize {
			return badSize()
		}
		m.side, err = parseSide(body)
		m.data = body[sideSize:]
	case kindReject:
		m.data = body
	default:
		return errors.New("no meaning in this version")
	}
	if len(m.data) > fabric.MaxPrivateData {
		return badSize()
	}
	return err
}

// parseSide decodes the first sideSize bytes of b.
func parseSide(b []byte) (side, error) {
	a, err := parseAddress(b)
	b = b[addressSize:]
	s := side{
		address:   a,
		queuePair: binary.BigEndian.Uint32(b),
		psn:       binary.BigEndian.Uint32(b[4:]),
		mtu:       int(binary.BigEndian.Uint16(b[8:])),
		readDepth: int(b[10]),
		needsGRH:  b[11]&flagGRH != 0,
	}
	switch {
	case err != nil:
		return s, err
	case s.queuePair < 2 || s.queuePair >= max24: // 0 and 1 manage the fabric, and the last is for multicast
		return s, fmt.Errorf("the queue pair number %d", s.queuePair)
	case s.psn > max24:
		return s, fmt.Errorf("the packet sequence number %d", s.psn)
	case s.mtu < 256 || s.mtu > 4096 || bits.OnesCount(uint(s.mtu)) != 1:
		return s, fmt.Errorf("an MTU of %d", s.mtu)
	case s.readDepth == 0:
		return s, errors.New("a read depth of 0")
	}
	return s, nil
}
