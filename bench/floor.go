//go:build floor

package main

import (
	"slices"

	"github.com/rdmanet/rdmanet/bench/floor"
)

func init() {
	contenders["floor"] = goNetwork{
		can: func(w work) bool {
			// Half of a write is left for the headers of HTTP.
			return (w.Kind == echo || w.Kind == httpGet) && w.Size <= floor.MaxWrite/2 && w.Conns <= floor.MaxConns
		},
		open: func(work) network { return network{listen: floor.Listen, dial: floor.Dial} },
	}
	defaultContenders = slices.Insert(defaultContenders, 1, "floor")
}
