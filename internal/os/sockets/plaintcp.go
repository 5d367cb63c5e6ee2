package sockets

import "context"

// PlainTCPKey is the context key of a dial or a listen that must use the kernel's TCP, even in a
// program that rdmago has built. It is a string, since that program's copy of this package is
// not the one in its package net, and may be of another version.
const PlainTCPKey = "rdmanet: plain TCP"

// PlainTCP returns a context with that key.
func PlainTCP(ctx context.Context) context.Context {
	return context.WithValue(ctx, PlainTCPKey, true) //nolint:staticcheck,revive // see PlainTCPKey
}
