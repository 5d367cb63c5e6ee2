package engine

import (
	"errors"
	"fmt"

	"github.com/rdmanet/rdmanet/internal/engine/onesided"
)

var errNoRemoteMemory = fmt.Errorf("%w: both ends must set Config.RemoteMemory", errors.ErrUnsupported)

// Memory returns the connection's remote memory, if the two ends agreed on it.
func (c *Conn) Memory() (*onesided.Memory, error) {
	if c.memory == nil {
		return nil, errNoRemoteMemory
	}
	return c.memory, nil
}

func (c *Conn) enableRemoteMemory(atomics, unaligned bool) {
	c.memory = onesided.New(onesided.Link{
		Host: (*handler)(c), Lock: &c.mu, Member: c.member, Info: &c.info, Batch: &c.batch,
		Endpoint: c.ep, Probe: c.prober.request, FirstID: c.member.Tag() | idOneSided, Atomics: atomics, Unaligned: unaligned,
	})
}

// oneSidedReads is how much of the read depth remote memory is using.
func (c *Conn) oneSidedReads() int {
	if c.memory == nil {
		return 0
	}
	return c.memory.ReadsInFlight()
}
