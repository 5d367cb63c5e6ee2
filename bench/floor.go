//go:build floor

package main

import (
	"slices"

	"github.com/rdmanet/rdmanet/bench/floor"
)

func init() {
	contenders["floor"] = goNetwork{
		can: func(w work) bool {
			const httpHeaders = 512 // they share a write with the body
			return (w.Kind == echo || w.Kind == httpGet || w.Kind == dial) && w.Size <= floor.MaxWrite-httpHeaders && w.Conns <= floor.MaxConns
		},
		open: func(work) network { return network{listen: floor.Listen, dial: floor.Dial} },
	}
	defaultContenders = slices.Insert(defaultContenders, 1, "floor")
}
