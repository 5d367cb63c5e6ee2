package fabric

// A Batch is work that is posted together: first Recvs, then Sends. Its owner
// reuses it, so a transport keeps no slice of it except the buffers.
type Batch struct {
	Recvs []Recv
	Sends []Send

	// Done is empty when Post is called. A transport that finishes a send or write
	// during Post may append its success here, and not add it to the completion
	// queue. It may then overtake completions that are in the queue.
	Done []Completion
}

// A Recv is a buffer for one message. Receives are used, and complete, in the
// order of posting. The buffer is the device's until then.
type Recv struct {
	ID  uint64
	Buf []byte
	Key uint32
}

// Op is the operation of a Send.
type Op uint8

// The operations.
const (
	OpSend        Op = iota // Buf goes to the peer's next receive
	OpWrite                 // Buf goes to Addr
	OpRead                  // Buf is filled from Addr; if empty, no key is checked
	OpFetchAdd              // adds Operand at Addr; Buf gets the old 8 bytes, in host order
	OpCompareSwap           // stores Swap at Addr if it holds Operand; Buf as above
)

// A Send is a work request for the send queue. The peer executes requests in
// order, except that a read or atomic may be overtaken by a later request that
// is not a read. Reads and atomics are always Signaled and complete in order
// among themselves, as do sends and writes.
//
// Buf is the device's, and the request takes room in the queue, until the
// completion of this request or of a later one of its group has been polled.
// The completion of a send or write does not prove that the peer has the data;
// that of a later read does.
type Send struct {
	ID  uint64
	Buf []byte
	Key uint32 // of Buf

	Op       Op
	Signaled bool // success yields a completion; failure may yield one anyway
	Inline   bool // Buf is copied, and is the caller's again when Post returns

	// Tail, unless empty, follows Buf in the same message, and is the device's for as
	// long. It is for a signalled OpSend that is not Inline, on an endpoint with a Domain.
	Tail    []byte
	TailKey uint32

	RemoteKey     uint32
	Addr          uint64
	Operand, Swap uint64
}
