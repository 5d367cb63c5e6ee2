package wire

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// The lengths of the bodies that concern remote memory.
const (
	TokenSize = 16
	GrantSize = TokenSize + 24
)

// A Token names an export. It is random, and means nothing on another connection.
type Token [TokenSize]byte

// A Grant is the body of an Export frame: where exported memory lies.
type Grant struct {
	Token  Token
	Addr   uint64
	Size   int64
	Key    uint32
	Access fabric.Access
}

const allAccess = fabric.RemoteRead | fabric.RemoteWrite | fabric.RemoteAtomic

// Put encodes g into body.
func (g Grant) Put(body []byte) {
	copy(body, g.Token[:])
	binary.BigEndian.PutUint64(body[16:], g.Addr)
	binary.BigEndian.PutUint64(body[24:], uint64(g.Size))
	binary.BigEndian.PutUint32(body[32:], g.Key)
	binary.BigEndian.PutUint32(body[36:], uint32(g.Access))
}

// ParseGrant decodes the body of an Export frame.
func ParseGrant(body []byte) (Grant, error) {
	size, access := binary.BigEndian.Uint64(body[24:]), binary.BigEndian.Uint32(body[36:])
	g := Grant{
		Token:  Token(body),
		Addr:   binary.BigEndian.Uint64(body[16:]),
		Size:   int64(size),
		Key:    binary.BigEndian.Uint32(body[32:]),
		Access: fabric.Access(access),
	}
	misaligned := g.Addr%8 != 0 && g.Access&fabric.RemoteAtomic != 0
	if g.Size <= 0 || size > math.MaxUint64-g.Addr || misaligned || access == 0 || access&^uint32(allAccess) != 0 {
		return Grant{}, fmt.Errorf("export of %d bytes at %#x with access %#x", size, g.Addr, access)
	}
	return g, nil
}
