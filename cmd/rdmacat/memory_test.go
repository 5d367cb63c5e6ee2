package main

import "testing"

func TestRelayMakesNewClientsWaitForMemory(t *testing.T) {
	s := newServer(t, tcp)
	relay := rdmacat(t, "-l", tcp.anyPort(), "--forward", s.url)
	relay.Env = append(relay.Env, "GOMEMLIMIT=1MiB") // which leaves room for the first client only
	url := relay.listening()
	first, firstServer := connect(t, url), s.accept()
	relay.errOut.await(t, "new clients must wait")

	second := connect(t, url)
	say(t, second, "my turn?")
	say(t, first, "still here")
	hear(t, firstServer, "still here")

	resetConn(t, first)
	hear(t, s.accept(), "my turn?")
}
