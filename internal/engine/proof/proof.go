// Package proof is the TCP half of the proof that a dialer gives to a guarded listener.
//
// A listener is guarded if it stands beside a TCP listener, whose firewall, socket options
// and owner must decide who is served. So the dialer connects over TCP too, and writes a
// secret there. That shows the listener that TCP admits the dialer. The listener returns the
// secret over RDMA, which shows the dialer that it has reached the holder of the TCP port.
// docs/protocol.md has the steps, and package engine takes them.
package proof

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"net/netip"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
)

// prefix precedes the secret on TCP. Without it, a liar could announce another client's
// connection with the hash of that client's first bytes, which are often easy to guess.
const prefix = "\x00RDMN-P\xff"

// A Secret is what a dialer writes on TCP, and expects back over RDMA.
type Secret [wire.SecretSize]byte

// NewSecret returns a random secret.
func NewSecret() (s Secret) {
	_, _ = rand.Read(s[:]) // it never fails
	return s
}

// Hash returns what the dialer announces of s.
func (s Secret) Hash() [wire.HashSize]byte { return sha256.Sum256(s[:]) }

// Marshal returns the bytes that the dialer writes on TCP.
func (s Secret) Marshal() []byte { return append([]byte(prefix), s[:]...) }

// ErrNoSecret says that a connection starts with something else, or has ended in good order.
var ErrNoSecret = errors.New("the connection does not start with a secret")

// A Socket is a *net.TCPConn. In a program that rdmago has built, it is one of another package net.
type Socket interface {
	syscall.Conn
	SetReadDeadline(time.Time) error
}

// A PortRange is the source ports from which a host's TCP chooses.
type PortRange struct{ First, Last uint16 }

// Contains reports whether port is in r.
func (r PortRange) Contains(port uint16) bool { return r.First <= port && port <= r.Last }

// Ends identifies a TCP connection at the listener.
type Ends struct{ Local, Remote netip.AddrPort }

// EndsOf returns the same Ends however the addresses are written.
func EndsOf(local, remote netip.AddrPort) Ends {
	plain := func(a netip.AddrPort) netip.AddrPort {
		return netip.AddrPortFrom(a.Addr().Unmap().WithZone(""), a.Port())
	}
	return Ends{plain(local), plain(remote)}
}
