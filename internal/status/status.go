// Package status lets a process tell `rdmacat connections` of its listeners, trunks and
// streams, and `rdmacat metrics` of its counts. The kernel cannot, since it knows only queue pairs.
//
// On Linux a [Server] listens on an abstract Unix socket, which has a name but no file.
// It reads nothing. To root and to its own user it writes one line of JSON for each
// [Entry], and then an empty line. [Collect] finds those sockets and reads them.
package status

import "net/netip"

// A Kind says what an [Entry] describes.
type Kind string

// The kinds.
const (
	Listener Kind = "listener"
	Trunk    Kind = "trunk"
	Stream   Kind = "stream"
	Counts   Kind = "metrics"
)

// An Entry is one line of a reply. The streams of a trunk follow that trunk, and do not
// repeat its network, device or number.
type Entry struct {
	Kind    Kind           `json:"kind"`
	ID      uint64         `json:"id,omitzero"` // of a trunk in its process, or of a stream in its trunk
	Network string         `json:"network,omitzero"`
	Device  string         `json:"device,omitzero"`
	State   string         `json:"state,omitzero"` // of a stream
	Local   netip.AddrPort `json:"local,omitzero"`
	Remote  netip.AddrPort `json:"remote,omitzero"`
	Queued  int            `json:"queued,omitzero"`  // connections that wait for Accept, or bytes that wait for Read
	Metrics *Metrics       `json:"metrics,omitzero"` // of Counts
}

// A Reply is what one socket said. Only PID comes from the kernel. The entries may be
// false, since any program can make such a socket, but their text is printable.
type Reply struct {
	PID     int      // zero if the process is outside the caller's PID namespace
	Entries []Entry  // but that of Counts
	Metrics *Metrics // from that one, or nil
	Err     error    // why there are no entries
}
