//go:build linux && cgo

package ibverbs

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
			err := limit.search(OtherDriver, func(size uint32, _ bool) (bool, error) {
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

func TestWorkRequestOfMLX5Takes256Bytes(t *testing.T) {
	for _, takesList := range []bool{true, false} {
		var bytes uint32
		err := new(inlineLimit).search(MLX5, func(size uint32, listOperations bool) (bool, error) {
			header := uint32(192) // for binding a memory window
			if listOperations {
				header = 48 // for an atomic
			}
			bytes = (header + (4+size+15)&^15 + 63) &^ 63
			return takesList || !listOperations, syscall.EOPNOTSUPP
		})
		if err != nil || bytes != 256 {
			t.Errorf("a provider that takes the list (%v) got %d bytes, and error %v", takesList, bytes, err)
		}
	}
}
