package engine

import "github.com/rdmanet/rdmanet/internal/engine/poller"

// The low bits of a work request's ID say what it was, because a failed completion
// says nothing else. The bits above them are the poller's tag for the connection.
const (
	idRecv  uint64 = iota << serialBits
	idFrame        // with the low bits of the frame's serial number
	idProbe
	idOneSided

	serialBits        = poller.OwnBits - 2
	serialMask uint64 = 1<<serialBits - 1
	kindMask   uint64 = 3 << serialBits
)
