// Package nethook is what package net calls in a program that rdmago has built. It
// decides from RDMANET which dials and listeners use the library, and has package policy
// make them.
//
// In such a program this package and the library import an unpatched copy of package
// net (see internal/rdmago/goroot), whose types are not the program's. So no type of package
// net appears in this package's API, and its errors are causes without a *net.OpError.
package nethook

import (
	"cmp"
	"context"
	"net"
	"sync"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/os/sockets"
	"github.com/rdmanet/rdmanet/internal/settings"
)

// These networks need special treatment. Any other in RDMANET goes to the library as it is.
const (
	networkAuto  = "auto"
	networkSoft  = "soft"
	networkTCP   = "tcp"
	networkVerbs = "verbs"
)

// Hooks makes dials and listeners as one value of RDMANET asks. Its methods are safe
// for concurrent use.
type Hooks struct {
	network string
	only    settings.Selection
	logger  *zap.Logger

	tcpOnly sync.Map // holds, under each netip.AddrPort whose connections have turned out to need TCP, the reason
}

var fromEnv = sync.OnceValues(func() (*Hooks, error) {
	s, err := settings.FromEnv()
	if err != nil {
		return nil, err
	}
	return &Hooks{network: cmp.Or(s.Network, networkAuto), only: s.Only, logger: cmp.Or(s.Logger(), zap.NewNop())}, nil
})

// FromEnv returns the hooks for this process's RDMANET, or what is wrong with that.
func FromEnv() (*Hooks, error) { return fromEnv() }

// PlainTCP returns a context whose dials and listeners bypass the hooks. A copy of rdmanet that the
// program imports uses such contexts too, since it has chosen its network already.
func PlainTCP(ctx context.Context) context.Context { return sockets.PlainTCP(ctx) }

// IsPlainTCP reports whether ctx is one.
func IsPlainTCP(ctx context.Context) bool { return ctx.Value(sockets.PlainTCPKey) != nil }

// LogBubble records that a dial or a listen uses TCP because of testing/synctest.
func (h *Hooks) LogBubble(op string) {
	h.logger.Info("using TCP inside a synctest bubble", zap.String("op", op))
}

// cause strips the library's *net.OpError, since the program's package net adds its own.
func cause(err error) error {
	if op, ok := err.(*net.OpError); ok { //nolint:errorlint // only the outermost one is the library's
		return op.Err
	}
	return err
}
