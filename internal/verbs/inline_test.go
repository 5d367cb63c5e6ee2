//go:build linux && cgo

package verbs

import (
	"errors"
	"slices"
	"syscall"
	"testing"
)

func TestInlineSearch(t *testing.T) {
	for _, tc := range []struct {
		refusal error
		tried   []uint32 // in two searches, on a device that takes 96 bytes
		want    error
	}{
		{syscall.EINVAL, []uint32{188, 128, 96, 96}, nil},
		{nil, []uint32{188, 128, 96, 96}, nil},
		{syscall.ENOMEM, []uint32{188, 128, 96, 188, 128, 96}, nil},
		{syscall.EIO, []uint32{188, 188}, syscall.EIO},
	} {
		var limit inlineLimit
		var tried []uint32
		for range 2 {
			err := limit.search(func(size uint32) (bool, error) {
				tried = append(tried, size)
				return size <= 96, tc.refusal
			})
			if !errors.Is(err, tc.want) {
				t.Errorf("refused with %v: got %v, want %v", tc.refusal, err, tc.want)
			}
		}
		if !slices.Equal(tried, tc.tried) {
			t.Errorf("refused with %v: tried %v, want %v", tc.refusal, tried, tc.tried)
		}
	}
}

func TestOnlyIWARPTakesABrokenQueueForAReset(t *testing.T) {
	for _, iwarp := range []bool{false, true} {
		if err := (&Context{iwarp: iwarp}).broken("failed"); errors.Is(err, syscall.ECONNRESET) != iwarp {
			t.Errorf("iWARP %v: %v", iwarp, err)
		}
	}
}
