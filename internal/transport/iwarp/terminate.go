package iwarp

import (
	"fmt"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A cause is the layer, the type and the code of an error, as the first two
// bytes of a Terminate carry them (RFC 5040, section 4.8).
type cause uint16

const (
	causeLocal cause = 0x0000

	// RDMAP, about the memory that a read or atomic names.
	causeSTag   cause = 0x0100
	causeBounds cause = 0x0101
	causeRights cause = 0x0102

	// RDMAP, about the operation.
	causeVersion cause = 0x0205
	causeOpcode  cause = 0x0206
	causeStream  cause = 0x0207

	// DDP.
	causeTaggedSTag      cause = 0x1100
	causeTaggedBounds    cause = 0x1101
	causeTaggedVersion   cause = 0x1104
	causeQueue           cause = 0x1201
	causeNoBuffer        cause = 0x1202
	causeMSN             cause = 0x1203
	causeOffset          cause = 0x1204
	causeTooLong         cause = 0x1205
	causeUntaggedVersion cause = 0x1206

	// MPA.
	causeCRC cause = 0x2002
	causeIRD cause = 0x2006
	causeRTR cause = 0x2007
)

var causeNames = map[cause]string{
	causeLocal:           "a failure of its own",
	causeSTag:            "unknown memory key",
	causeBounds:          "access out of bounds",
	causeRights:          "access not permitted",
	causeOpcode:          "unsupported operation",
	causeTaggedSTag:      "unknown memory key",
	causeTaggedBounds:    "access out of bounds",
	causeNoBuffer:        "no buffer for a message",
	causeTooLong:         "message too long",
	causeCRC:             "bad CRC",
	causeIRD:             "too many reads at once",
	causeRTR:             "no common ready-to-receive message",
	causeVersion:         "wrong RDMAP version",
	causeTaggedVersion:   "wrong DDP version",
	causeUntaggedVersion: "wrong DDP version",
}

// terminated is the reason for Down after the peer's Terminate.
func terminated(c cause) error {
	detail := fmt.Sprintf("the peer sent iWARP Terminate %#04x", uint16(c))
	if name, ok := causeNames[c]; ok {
		detail += " (" + name + ")"
	}
	return fabric.Failure(syscall.ECONNRESET, detail)
}

// A fault is a reason to end the connection that the peer is told of.
type fault struct {
	cause cause
	err   error
}

// violation is a fault of the peer's.
func violation(c cause, format string, args ...any) *fault {
	return &fault{c, protocolError("iWARP: "+format, args...)}
}

// errDeregistered is the fault of an owner that takes memory from under its work.
var errDeregistered = &fault{causeLocal, fabric.Failure(syscall.EFAULT, "a work request's memory is not registered")}

// The flags of a Terminate that say which parts of the culprit it quotes.
const (
	quotesLength  = 0x80
	quotesDDP     = 0x40
	quotesRequest = 0x20
)

// appendTerminate appends a whole frame. culprit is the header of the frame to
// blame, or empty.
func appendTerminate(b []byte, c cause, culprit header, crc bool) []byte {
	var quotes byte
	switch {
	case len(culprit) == 0 || c == causeLocal:
		culprit = nil
	case culprit.tagged():
		quotes, culprit = quotesLength|quotesDDP, culprit[:taggedSize]
	case culprit.opcode() == opReadRequest && c>>8 == causeSTag>>8:
		quotes = quotesLength | quotesDDP | quotesRequest
	default:
		quotes, culprit = quotesLength|quotesDDP, culprit[:untaggedSize]
	}
	start := len(b)
	b = appendUntagged(b, opTerminate, true, 1, 0, terminateSize-untaggedSize+len(culprit))
	b = append(be.AppendUint16(b, uint16(c)), quotes, 0)
	return appendTrailer(append(b, culprit...), start, crc)
}
