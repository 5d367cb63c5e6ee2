package wire

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// The lengths of the bodies that concern remote memory.
const (
	TokenSize  = 16
	WindowSize = TokenSize + 24
)

// A Token names an export. It is random, and means nothing on another connection.
type Token [TokenSize]byte

// A Window is the body of an Export frame: where exported memory lies.
type Window struct {
	Token  Token
	Addr   uint64
	Size   int64
	Key    uint32
	Access fabric.Access
}

const allAccess = fabric.RemoteRead | fabric.RemoteWrite | fabric.RemoteAtomic

// Put encodes w into body.
func (w Window) Put(body []byte) {
	copy(body, w.Token[:])
	binary.BigEndian.PutUint64(body[16:], w.Addr)
	binary.BigEndian.PutUint64(body[24:], uint64(w.Size))
	binary.BigEndian.PutUint32(body[32:], w.Key)
	binary.BigEndian.PutUint32(body[36:], uint32(w.Access))
}

// ParseWindow decodes the body of an Export frame.
func ParseWindow(body []byte) (Window, error) {
	size, access := binary.BigEndian.Uint64(body[24:]), binary.BigEndian.Uint32(body[36:])
	w := Window{
		Token:  Token(body),
		Addr:   binary.BigEndian.Uint64(body[16:]),
		Size:   int64(size),
		Key:    binary.BigEndian.Uint32(body[32:]),
		Access: fabric.Access(access),
	}
	misaligned := w.Addr%8 != 0 && w.Access&fabric.RemoteAtomic != 0
	if w.Size <= 0 || size > math.MaxUint64-w.Addr || misaligned || access == 0 || access&^uint32(allAccess) != 0 {
		return Window{}, fmt.Errorf("export of %d bytes at %#x with access %#x", size, w.Addr, access)
	}
	return w, nil
}
