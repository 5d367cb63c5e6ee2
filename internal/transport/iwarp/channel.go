package iwarp

import (
	"context"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/tcpline"
)

// This file runs an endpoint on a channel of a trunk's TCP connection, for when no card can carry the trunk.

// DialOn implements [tcpline.Transport]. The line keeps its keepalive until SetKeepAlive is called.
func (p Provider) DialOn(_ context.Context, c *tcpline.Channel, opts fabric.Options) (fabric.Endpoint, error) {
	return newEndpoint(p, c, opts, nil), nil
}

// RequestOn implements [tcpline.Transport].
func (p Provider) RequestOn(ctx context.Context, c *tcpline.Channel, opts fabric.Options) fabric.Request {
	r := p.greet(ctx, c, opts)
	if r == nil {
		_ = c.Close() // it fails if a rejection has closed it
	}
	return r
}

// A channelSocket is a socket on a channel. It reads as a stagedSocket does. A write copies the
// bytes and moves nothing, and is repeated once TCP has transmitted them, when it counts them as
// moved. So a send completes only when the end of the process could not lose it.
type channelSocket struct {
	*stagedSocket // whose lock guards the counts
	channel       *tcpline.Channel
	copied        int
	flushed       bool // TCP has transmitted those
}

func newChannelSocket(c *tcpline.Channel) *channelSocket {
	return &channelSocket{stagedSocket: newStagedSocket(c, nil), channel: c}
}

func (s *channelSocket) write(pieces [][]byte, _ bool) (moved int, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.flushed:
		moved, s.copied, s.flushed = s.copied, 0, false
	case s.copied == 0:
		for _, p := range pieces {
			_, _ = s.channel.Write(p) // Flush reports a failure
			s.copied += len(p)
		}
	}
	return moved, nil
}

func (s *channelSocket) awaitWrite(step func(uintptr) bool) error {
	for !step(0) {
		if err := s.channel.Flush(); err != nil {
			return err
		}
		s.mu.Lock()
		s.flushed = true
		s.mu.Unlock()
	}
	return nil
}
