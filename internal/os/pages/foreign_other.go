//go:build !linux

package pages

func inspectMappings([]byte) (writable bool, err error) { return true, nil }
