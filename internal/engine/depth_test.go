package engine

import (
	"testing"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// The doctor works out the memory of a connection from fabric.UsualDepth.
func TestQueuesHaveTheUsualDepth(t *testing.T) {
	if opts := (Config{}).options(); opts.SendDepth != fabric.UsualDepth || opts.RecvDepth != fabric.UsualDepth {
		t.Errorf("the depths are %d and %d, want %d", opts.SendDepth, opts.RecvDepth, fabric.UsualDepth)
	}
}
