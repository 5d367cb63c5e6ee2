package rdmanet

import (
	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// ErrUnavailable is matched, through [errors.Is], by every error that means
// that this host or its route to the peer has no usable RDMA.
var ErrUnavailable = fabric.ErrUnavailable

// ErrUnconfirmed is matched, through [errors.Is], by the error of a [Conn.Close]
// that does not know whether the peer has all that was written.
var ErrUnconfirmed = engine.ErrUnconfirmed

// ErrOutcomeUnknown is matched, through [errors.Is], by the error of an atomic operation that
// was under way when the link failed. It may have taken effect, and is never repeated. The
// connection and its grants still work.
var ErrOutcomeUnknown = onesided.ErrOutcomeUnknown

// Available returns nil if this host can use the "rdma" network. Otherwise its
// error matches [ErrUnavailable], and says what is missing and what to do.
func Available() error { return cm.Available() }
