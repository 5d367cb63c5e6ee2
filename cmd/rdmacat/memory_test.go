package main

import "testing"

func TestRelayRefusesNewClientsForLackOfMemory(t *testing.T) {
	s := newServer(t, tcp)
	relay := rdmacat(t, "-l", tcp.anyPort(), "--forward", s.url)
	relay.Env = append(relay.Env, "GOMEMLIMIT=1MiB") // which leaves room for the first client only
	url := relay.listening()
	client, server := connect(t, url), s.accept()
	hearResetFrom(t, url)
	relay.errOut.await(t, "refused .* of memory")
	say(t, client, "still here")
	hear(t, server, "still here")
}

func TestMemoryBudgetAdmitsAgainWhenAClientLeaves(t *testing.T) {
	budget := memoryBudget{most: 1}
	if !budget.admit() || budget.admit() {
		t.Fatal("a budget of one byte must admit exactly one client")
	}
	if budget.leave(); !budget.admit() {
		t.Error("no client is admitted after the only one has left")
	}
}
