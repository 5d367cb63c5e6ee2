// This file polls an endpoint's connections. An MPI library calls it in a loop while it waits.
#include "provider.h"

#include <time.h>

// An endpoint that has had no work for IDLE_AFTER_NS calls into librdmanet only every
// IDLE_POLL_NS, so that a loop which mostly computes and tests spends next to nothing here.
enum { IDLE_AFTER_NS = 1000000, IDLE_POLL_NS = 10000 };

int64_t clock_ns(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * (int64_t)1000000000 + now.tv_nsec;
}

// poll_all fills ep->polled: the listener, the visitors, and the peers that have a connection.
static void poll_all(struct endpoint *ep) {
	size_t n = 0, most = 1 + ep->visitor_count + ep->peer_count;
	if (most > ep->polled_capacity) {
		ep->polled_capacity = 2 * most;
		ep->polled = reallocate(ep->polled, ep->polled_capacity * sizeof *ep->polled);
	}
	ep->polled[n++] = (struct rdmanet_readiness){ep->listener, RDMANET_READABLE, 0};
	for (size_t i = 0; i < ep->visitor_count; i++) ep->polled[n++] = (struct rdmanet_readiness){ep->visitors[i].conn, RDMANET_READABLE, 0};
	for (size_t i = 0; i < ep->peer_count; i++) {
		const struct peer *peer = ep->peers[i];
		if (peer->conn) ep->polled[n++] = (struct rdmanet_readiness){peer->conn, peer->state == DIALLING ? RDMANET_WRITABLE : RDMANET_READABLE, 0};
	}
	lib.poll(ep->polled, n);
}

// serve_peers is given the results for the peers that have a connection.
static bool serve_peers(struct endpoint *ep, const struct rdmanet_readiness *polled) {
	bool worked = false;
	for (size_t i = 0; i < ep->peer_count; i++) {
		struct peer *peer = ep->peers[i];
		if (peer->conn && polled++->ready) {
			worked = true;
			if (peer->state == DIALLING)
				greet(peer);
			else
				read_from(peer);
		}
		worked |= flush_sends(peer);
	}
	return worked;
}

static bool serve_visitors(struct endpoint *ep, const struct rdmanet_readiness *polled) {
	bool worked = false;
	size_t left = 0;
	for (size_t i = 0; i < ep->visitor_count; i++) {
		worked |= polled[i].ready;
		hear_visitor(&ep->visitors[i], ep, polled[i].ready);
		if (ep->visitors[i].conn) ep->visitors[left++] = ep->visitors[i];
	}
	ep->visitor_count = left;
	return worked;
}

bool progress(struct endpoint *ep) {
	int64_t now = clock_ns();
	if (ep->was_called) ep->busy_at = now;
	ep->was_called = false;
	if (now - ep->busy_at > IDLE_AFTER_NS && now - ep->polled_at < IDLE_POLL_NS) return false;
	ep->polled_at = now;
	poll_all(ep);
	bool worked = serve_peers(ep, ep->polled + 1 + ep->visitor_count); // first, since a visitor can change a peer's connection
	worked |= serve_visitors(ep, ep->polled + 1);
	if (ep->polled[0].ready) accept_visitors(ep);
	ep->was_called = worked;
	return worked;
}
