//go:build !linux

package cmlist

import "fmt"

// Read returns [ErrNoList].
func Read() ([]ID, error) { return nil, fmt.Errorf("%w: only Linux keeps one", ErrNoList) }
