//go:build !linux

package cm

func watchSIWListeners() {}
