//go:build !linux

package onesided

import (
	"errors"
	"fmt"
)

// RegionOfDMABuf fails, since only Linux has DMA-BUFs.
func RegionOfDMABuf(int, int64, int) (*Region, error) {
	return nil, fmt.Errorf("%w: a DMA-BUF needs Linux", errors.ErrUnsupported)
}
