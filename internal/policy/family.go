// Package policy decides what carries a connection. It reads a network's name and an
// address, puts the addresses and networks to try in order, remembers the peers that
// "auto" did not reach over RDMA, and owns the TCP side of dials and listeners.
//
// Package rdmanet, librdmanet and the hooks of rdmago are three faces of it. The hooks
// make their TCP sockets with the program's package net, whose types are not those that
// this package sees. So TCP comes in through [Dialer.DialTCP] and [TCPSide].
//
// Dials and listeners fail with a *net.OpError, as those of package net do.
package policy

import (
	"strings"

	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/transport/hca"
	"github.com/rdmanet/rdmanet/internal/transport/iwarp"
)

// A family is a network's name without its 4 or 6.
type family string

const (
	familyRDMA  family = "rdma"
	familySoft  family = "soft"
	familyVerbs family = "verbs"
	familyAuto  family = "auto"
	familyTCP   family = "tcp"
)

// The families that use RDMA devices share the limits of one engine.
var (
	deviceEngine = engine.NewEngine(hca.Transport, iwarp.Transport)
	softEngine   = engine.NewEngine(iwarp.Transport, nil)
)

// engines serve the families that are not package net's. Each has its family's name as
// its scope, so that no trunk carries the streams of two.
var engines = map[family]*engine.Engine{
	familyRDMA:  deviceEngine.With(hca.Transport, string(familyRDMA)),
	familyAuto:  deviceEngine.With(hca.BesideTCP, string(familyAuto)),
	familyVerbs: deviceEngine, // verbsEngine adds the transport and the scope
	familySoft:  softEngine.With(iwarp.Transport, string(familySoft)),
}

// splitNetwork takes a network's name apart. The family is empty unless it is
// one of the five.
func splitNetwork(network string) (f family, version string) {
	name := strings.ToLower(network)
	if strings.HasSuffix(name, "4") || strings.HasSuffix(name, "6") {
		name, version = name[:len(name)-1], name[len(name)-1:]
	}
	if f = family(name); f != familyTCP && engines[f] == nil {
		return "", ""
	}
	return f, version
}

// carrier returns the network that a stream of f is said to be on.
func (f family) carrier() string {
	if f == familyAuto {
		return string(familyRDMA)
	}
	return string(f)
}
