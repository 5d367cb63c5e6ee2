package fabric

// The sizes of the blocks in an endpoint's pools.
const (
	// RingSize is the one block that a link holds for life.
	RingSize = 36 << 10

	// SlotSize is a block that a busy link borrows: 64 KiB of payload and
	// a cache line for its header.
	SlotSize = 64<<10 + 64
)

// A Pool lends blocks of registered memory, each with its local key. It is
// safe for concurrent use. *buffer.Pool is one.
type Pool interface {
	// Get returns a block, registering more memory if it must.
	Get() (block []byte, key uint32, err error)

	// TryGet returns a block or nil. It never waits for a registration.
	TryGet() (block []byte, key uint32)

	// Put takes back a block.
	Put(block []byte)
}

// Access is what a peer may do to registered memory. The local device may
// always read it, and may write it unless it is ReadOnly.
type Access uint8

// The rights.
const (
	RemoteRead Access = 1 << iota
	RemoteWrite
	RemoteAtomic

	// ReadOnly is no right, and never goes to a peer. It keeps the local device from
	// writing, so it excludes RemoteWrite and RemoteAtomic.
	ReadOnly Access = 1 << 7
)

// A DMABuf is part of a buffer that another device, such as a GPU, shares through a descriptor.
type DMABuf struct {
	FD     int
	Offset int64

	// Addrs stands for the bytes in work requests, and has the same offset in its
	// page as Offset. It is only a range of addresses: to touch it is a fault.
	Addrs []byte
}

// A Registration is memory that a device may use.
type Registration struct {
	Key       uint32 // for this end's work requests
	RemoteKey uint32 // for the peer's
	Addr      uint64 // of the first byte, for the peer's; as aligned as the memory

	// Close ends all access. It is called once, and may run beside any call of
	// an endpoint. A peer that uses RemoteKey afterwards breaks the connection.
	Close func() error
}
