// This file makes and ends the one connection between two endpoints. Whichever needs the other
// first dials it. If both do at once, the dial of the one with the lower address is kept.
#include "provider.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

// While others wait for a visitor's place, it has this long to say HELLO. Otherwise there is no
// limit, since its dialer may be computing, and says it only when it next polls.
static const int64_t hello_timeout_ns = 600 * (int64_t)1000000000;

// MAX_VISITORS bounds the descriptors that strangers can take. Further dials wait in the backlog.
enum { MAX_VISITORS = 4096 };

static int compare(const struct address *a, const struct address *b) { return memcmp(a, b, sizeof *a); }

static struct peer *peer_with(struct endpoint *ep, const struct address *address) {
	for (size_t i = 0; i < ep->peer_count; i++) {
		if (compare(&ep->peers[i]->address, address) == 0) return ep->peers[i];
	}
	struct peer *peer = allocate(sizeof *peer);
	peer->ep = ep;
	peer->address = *address;
	peer->state = compare(address, &ep->address) == 0 ? CONNECTED : UNCONNECTED;
	peer->sender.credit = EAGER_CREDIT;
	STAILQ_INIT(&peer->sender.queue);
	TAILQ_INIT(&peer->parser.accepted);
	ep->peers = reallocate(ep->peers, (ep->peer_count + 1) * sizeof *ep->peers);
	return ep->peers[ep->peer_count++] = peer;
}

static void dial(struct peer *peer) {
	int conn = lib.dial(peer->address.text, 0);
	if (conn < 0) {
		end_peer(peer, -conn, lib.last_error());
		return;
	}
	peer->conn = conn;
	peer->state = DIALLING;
}

struct peer *peer_at(struct endpoint *ep, fi_addr_t index) {
	const struct av *av = ep->av;
	if (index >= av->count || !av->addresses[index].text[0]) return NULL;
	if (index >= ep->index_count) {
		ep->by_index = reallocate(ep->by_index, av->count * sizeof *ep->by_index);
		while (ep->index_count < av->count) ep->by_index[ep->index_count++] = NULL;
	}
	if (!ep->by_index[index]) ep->by_index[index] = peer_with(ep, &av->addresses[index]);
	struct peer *peer = ep->by_index[index];
	if (peer->state == UNCONNECTED) dial(peer);
	return peer;
}

void greet(struct peer *peer) {
	struct hello hello = {{.type = HELLO, .id = PROTOCOL_VERSION, .data = peer->address.cookie}, peer->ep->address};
	ssize_t n = lib.write(peer->conn, (char *)&hello + peer->greeted, sizeof hello - peer->greeted, 0);
	if (n < 0 && n != -EAGAIN)
		end_peer(peer, (int)-n, lib.last_error());
	else if (n > 0 && (peer->greeted += n) == sizeof hello)
		peer->state = GREETED;
}

void accept_visitors(struct endpoint *ep) {
	while (ep->visitor_count < MAX_VISITORS) {
		int conn = lib.accept(ep->listener, 0);
		if (conn < 0) {
			if (conn != -EAGAIN && conn != ep->accept_error) complain("%s", lib.last_error());
			ep->accept_error = conn == -EAGAIN ? ep->accept_error : conn;
			return;
		}
		ep->visitors = reallocate(ep->visitors, (ep->visitor_count + 1) * sizeof *ep->visitors);
		ep->visitors[ep->visitor_count++] = (struct visitor){.conn = conn, .expires_at = clock_ns() + hello_timeout_ns};
	}
}

// adopt makes conn the connection of a peer, in place of any dial of this endpoint's.
static void adopt(struct peer *peer, int conn) {
	if (peer->conn) lib.close(peer->conn);
	peer->conn = conn;
	peer->state = CONNECTED;
	struct outgoing *welcome = allocate(sizeof *welcome);
	welcome->frame.type = WELCOME;
	STAILQ_INSERT_HEAD(&peer->sender.queue, welcome, link);
}

// on_hello reports whether the visitor stays one. A dial that has lost is left for its dialer to
// close, who would otherwise take the close for a failure.
static bool on_hello(struct visitor *visitor, struct endpoint *ep) {
	const struct hello *hello = &visitor->hello;
	if (hello->frame.type != HELLO || hello->frame.id != PROTOCOL_VERSION || hello->frame.data != ep->address.cookie || !is_valid_address(&hello->from)) {
		lib.close(visitor->conn);
		return false;
	}
	struct peer *peer = peer_with(ep, &hello->from);
	if (peer->state >= CLOSED || (ep->closing && peer->state != CONNECTED)) {
		lib.close(visitor->conn);
		return false;
	}
	if (peer->state == CONNECTED || (peer->state != UNCONNECTED && compare(&ep->address, &peer->address) < 0)) return true;
	adopt(peer, visitor->conn);
	return false;
}

void hear_visitor(struct visitor *visitor, struct endpoint *ep, bool readable) {
	size_t missing = sizeof visitor->hello - visitor->size;
	char extra;
	ssize_t n = !readable ? -EAGAIN : missing ? lib.read(visitor->conn, (char *)&visitor->hello + visitor->size, missing, 0) : lib.read(visitor->conn, &extra, 1, 0);
	bool expired = missing && ep->visitor_count == MAX_VISITORS && ep->polled_at > visitor->expires_at;
	if (n == -EAGAIN && !expired) return;
	if (n <= 0 || missing == 0) {
		lib.close(visitor->conn);
		visitor->conn = 0;
	} else if ((visitor->size += n) == sizeof visitor->hello && !on_hello(visitor, ep)) {
		visitor->conn = 0;
	}
}

void end_after_write(struct peer *peer, int error) {
	char cause[512];
	snprintf(cause, sizeof cause, "%s", lib.last_error());
	while (read_once(peer)) continue; // its last messages, and perhaps its BYE
	end_peer(peer, error, cause);
}

static bool is_tcp(int conn) {
	char address[RDMANET_NAME_MAX];
	return lib.local_address(conn, address, sizeof address) > 0 && strncmp(address, "tcp:", 4) == 0;
}

void say_bye(struct peer *peer) {
	const struct frame bye = {.type = BYE};
	if (peer->state == GREETED) lib.write(peer->conn, &bye, sizeof bye, 0); // only HELLO is ahead of it, so it fits
	if (peer->state != CONNECTED || !peer->conn) return;
	send_frame(peer, bye);

	// A closed TCP socket answers the peer's next frame with a reset, and drops what it has not sent.
	peer->awaits_close = is_tcp(peer->conn);
}

void end_peer(struct peer *peer, int error, const char *cause) {
	if (peer->state >= CLOSED) return;
	bool reports = !peer->ep->closing;
	bool has_died = cause && peer->state == CONNECTED; // one that was never reached may have closed in good order
	if (cause && (reports || peer->sender.pending > 0)) complain("lost %s: %s", peer->address.text, cause);
	if (peer->conn) lib.close(peer->conn);
	peer->conn = 0;
	peer->state = cause ? FAILED : CLOSED;
	peer->error = error;
	end_sends(peer, reports ? error : 0);
	end_receives(peer, reports ? error : 0, has_died);
}
