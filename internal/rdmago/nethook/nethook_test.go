//go:build linux

package nethook

import (
	"testing"
	"time"
)

// cmd/rdmago tests the rest of this package, through package net.

func TestNoConnectionIsHandedOutDuringExit(t *testing.T) {
	s := connSet{conns: map[*Conn]struct{}{}}
	s.closeAll()
	returned := make(chan struct{})
	go func() {
		s.add(new(Conn))
		close(returned)
	}()
	select {
	case <-returned:
		t.Error("the program got a connection that nothing will close")
	case <-time.After(50 * time.Millisecond):
	}
}
