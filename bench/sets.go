package main

import "time"

// A set is a list of works that has a name. Its other fields, and the lengths
// of its works, replace the usual defaults where they are not zero.
type set struct {
	works  []work
	with   []string
	rounds int
}

var sets = map[string]set{
	"headline": {works: []work{
		{Kind: pingPong, Size: 64, Conns: 1},
		{Kind: stream, Size: 64 << 10, Conns: 1},
		{Kind: stream, Size: 64, Conns: 1},
		{Kind: stream, Size: 64 << 10, Conns: 256},
	}},
	"requests": {works: []work{
		echoOn(4, conditions{}),
		echoOn(64, conditions{}),
		echoOn(1000, conditions{}),
		{Kind: httpGet, Size: 1 << 10, Conns: 1},
		{Kind: httpGet, Size: 1 << 10, Conns: 64},
		{Kind: grpcCall, Size: 64, Conns: 64},
		echoOn(64, conditions{Rate: 10_000}),
		echoOn(1, conditions{Rate: 1000}),
	}},
	"region": {
		works: []work{{Kind: stream, Size: 1 << 20, Conns: 1}},
		with:  []string{"region", "rdmanet"},
	},
	"verbs": {
		works: []work{
			{Kind: pingPong, Size: 64, Conns: 1},
			{Kind: stream, Size: 64 << 10, Conns: 1},
			echoOn(64, conditions{}),
			{Kind: dial, Size: 64, Conns: 1},
			{Kind: dial, Size: 64, Conns: 16},
		},
		with: []string{"rdmanet-verbs", "rdmanet"},
	},
	"dials": {works: []work{
		{Kind: dial, Size: 64, Conns: 1},
		{Kind: dial, Size: 64, Conns: 16},
		{Kind: dial, Size: 64, Conns: 64},
		{Kind: firstDial, Size: 64, Conns: 200},
	}},
	"trunks": {
		works: []work{
			echoOn(1000, conditions{}),
			echoOn(10_000, conditions{}),
			{Kind: echoUnderStreams, Size: 64, Conns: 1, Length: 3 * time.Second},
		},
		with: []string{"rdmanet", "unshared", "tcp"},
	},
	"soft": {
		works: []work{
			{Kind: dial, Size: 64, Conns: 1},
			{Kind: dial, Size: 64, Conns: 16},
			echoOn(1000, conditions{}),
		},
		with: []string{"soft", "tcp"},
	},
	"pairs": {
		works: []work{echoOn(1, conditions{Pairs: 8}), echoOn(64, conditions{Pairs: 8})},
		with:  []string{"rdmanet", "tcp"},
	},
	"busy": {
		works: []work{{Kind: pingPong, Size: 64, Conns: 1, conditions: conditions{Busy: 2}}},
		with:  []string{"rdmanet", "soft", "tcp"},
	},
	"neighbours": {
		works: []work{{Kind: echo, Size: 64, Conns: 64, Length: 3 * time.Second, conditions: conditions{Neighbours: true}}},
		with:  []string{"rdmanet", "tcp"},
	},
	// Thirty seconds hold two keepalive probes of each connection.
	"idle": {
		works:  []work{{Kind: idle, Size: 1, Conns: 10_000, Length: 30 * time.Second}},
		with:   []string{"rdmanet"},
		rounds: 1,
	},
	// TCP shows how much CPU the measurement itself takes.
	"closed": {
		works:  []work{{Kind: closed, Size: 64, Conns: 64, Length: 5 * time.Second}},
		with:   []string{"rdmanet", "tcp"},
		rounds: 1,
	},
}

func echoOn(conns int, c conditions) work {
	return work{Kind: echo, Size: 64, Conns: conns, conditions: c}
}
