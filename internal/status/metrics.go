package status

// Metrics is a process's counts. rdmanet.Metrics describes them.
type Metrics struct {
	Open, Trunks, PinnedBytes        int64
	Dialed, Accepted, Refused        uint64
	Resets, ProtocolErrors, Failures uint64
	Unconfirmed, Stalls              uint64
	LinkLosses, Moves, Returns       uint64
	Fallbacks                        Fallbacks
}

// Fallbacks has the fields of rdmanet.Fallbacks, which describes them.
type Fallbacks struct{ Unavailable, Refused, TimedOut, Other uint64 }
