package main

// A contender is one way of doing the works.
type contender interface {
	does(w work) bool

	// run does one run of s, which holds the earlier ones.
	run(far *farEnd, s *series) (result, error)

	// act carries out the order of a worker, and returns its last reply.
	act(w *worker) (reply, error)
}

var contenders = map[string]contender{
	"rdmanet": rdmanetNetwork("rdma"), "soft": rdmanetNetwork("soft"), "tcp": rdmanetNetwork("tcp"),
	"region": regionNetwork("rdma"), "soft-region": regionNetwork("soft"),
	"rdmanet-verbs": rdmanetNetwork("verbs"),
	"unshared":      variant{rdmanetNetwork("rdma"), withoutSharing},
	"baseline":      variant{rdmanetNetwork("rdma"), fromBaseline}, "soft-baseline": variant{rdmanetNetwork("soft"), fromBaseline},
	"rstream": rstream, "verbs": perftest,
}
