// Turns the notices in a channel's FIFO into events. A notice may be stale or a
// repeat, and is then skipped.

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "id.h"
#include "verbs.h"

// As in rdma_cma.h, which cannot be included beside the kernel's header.
enum event_kind {
	ADDR_RESOLVED, ADDR_ERROR, ROUTE_RESOLVED, CONNECT_REQUEST = 4, CONNECT_RESPONSE, CONNECT_ERROR,
	UNREACHABLE, REJECTED, ESTABLISHED, DISCONNECTED, DEVICE_REMOVAL, ADDR_CHANGE = 14,
};

// InfiniBand's reasons for a rejection.
enum { NO_LISTENER = 8, REFUSED = 28 };

static void learn_of_qp(struct id *id, const struct rdma_ucm_conn_param *p) {
	id->remote_qpn = p->qp_num, id->rnr_retry = p->rnr_retry_count;
	id->reads_in = p->responder_resources, id->reads_out = p->initiator_depth;
}

// On iWARP the response itself establishes the connection.
static void take_iwarp_response(struct id *id, struct rdma_ucm_event_resp *e) {
	iwarp_report_depths(&e->param.conn, false);
	if (iwarp_connect(id)) {
		e->event = ESTABLISHED, id->state = CONNECTED;
	} else {
		e->event = CONNECT_ERROR, e->status = -EINVAL, id->state = ENDED;
		hang_up(id);
	}
}

// take_news reports whether the oldest news of id made an event.
static bool take_news(struct id *id, struct rdma_ucm_event_resp *e) {
	uint64_t pending = id->shared->status & ALL_NEWS, news = pending & -pending;
	id->shared->status &= ~news;
	// The kernel too reports nothing of an ID that the program has yet to accept.
	if (!news || (id->state == ENDED && news != DEVICE_GONE) || id->state == OFFERED)
		return false;
	if (news == CONFIRMATION && id->state == CONNECTED) // rdma_notify came first
		return false;
	if (news == CONFIRMATION && id->confirmation == TO_BE_LOST) {
		id->confirmation = LOST;
		return false;
	}
	*e = (struct rdma_ucm_event_resp){.uid = id->uid, .id = handle_index(id->handle)};
	switch (news) {
	case ADDRESS_FOUND: e->event = ADDR_RESOLVED; break;
	case ADDRESS_UNKNOWN: e->event = ADDR_ERROR, e->status = -id->address_error; break;
	case ROUTE_FOUND: e->event = ROUTE_RESOLVED; break;
	case CONFIRMATION: e->event = ESTABLISHED, id->state = CONNECTED; break;
	case NOBODY_LISTENS: e->event = REJECTED, e->status = card.iwarp ? -ECONNRESET : NO_LISTENER; break;
	case NO_ANSWER: e->event = UNREACHABLE, e->status = -ETIMEDOUT; break;
	case NEW_ADDRESS: e->event = ADDR_CHANGE; break;
	case DEVICE_GONE: e->event = DEVICE_REMOVAL; break;
	case REJECTION: e->event = REJECTED, e->status = card.iwarp ? -ECONNREFUSED : REFUSED, e->param.conn = id->shared->answer; break;
	case RESPONSE:
		e->event = CONNECT_RESPONSE, e->param.conn = id->shared->answer, id->state = ANSWERED;
		learn_of_qp(id, &e->param.conn);
		if (card.iwarp)
			take_iwarp_response(id, e);
		break;
	case HANG_UP:
		if (card.iwarp)
			qp_disconnect(id->own_qp);
		if (id->state == CONNECTED || id->confirmation == LOST)
			e->event = DISCONNECTED;
		else
			e->event = REJECTED, e->status = card.iwarp ? -ECONNRESET : REFUSED;
	}
	if (news & LAST_NEWS)
		id->state = ENDED;
	id->reported++;
	return true;
}

static bool fetch_news(handle h, uint32_t channel, struct rdma_ucm_event_resp *e) {
	struct id *id = id_lock_handle(h);
	if (!id)
		return false;
	bool made = id->shared->channel == channel && take_news(id, e);
	id_unlock(id);
	return made;
}

// A request is open from when its dialer is visited until close_request.
struct request {
	struct node *node;
	struct shared_id *dialer;
	handle from, to;
};

static bool open_request(handle notice, struct request *r) {
	*r = (struct request){.node = node_get(handle_node(notice)), .from = notice & ~UNFETCHED};
	r->dialer = r->node ? visit(r->node, r->from) : NULL;
	handle other = r->dialer ? r->dialer->other : 0;
	r->to = other & ~UNFETCHED;
	return other & UNFETCHED && handle_node(other) == self.number;
}

static void close_request(const struct request *r) {
	if (r->dialer)
		leave(r->dialer);
	node_put(r->node);
}

// claim makes answerer the dialer's other end, unless the dialer has given up.
static bool claim(const struct request *r, handle answerer) {
	return atomic_compare_exchange_strong(&r->dialer->other, &(handle){r->to | UNFETCHED}, answerer);
}

static void refuse(const struct request *r) {
	if (claim(r, 0))
		tell(r->node, r->from, HANG_UP, NULL);
}

// pass_on sends a request to the channel that its listener has now, if there is one.
static void pass_on(const struct request *r) {
	notify(&self, r->to, r->from | UNFETCHED);
	if (!id_exists(&self, r->to))
		refuse(r);
}

// offer makes the ID that stands for a request, and reports whether that made an event.
static bool offer(struct id *listener, const struct request *r, struct rdma_ucm_event_resp *e) {
	struct id *id = id_new(listener->shared->channel);
	if (!id) {
		refuse(r);
		return false;
	}
	struct device *device = device_in(r->dialer->slot); // under the ID's lock, so that a removal cannot miss the ID
	if (device)
		give_device(id, device);
	else
		refuse(r);
	bool claimed = device && claim(r, id->handle);
	if (claimed) {
		id->state = OFFERED, id->shared->other = r->from;
		id->local = r->dialer->to, id->remote = r->dialer->from;
		learn_of_qp(id, &r->dialer->request);
		id->retries = r->dialer->request.retry_count;
		r->node->users++;
		id_attach(id, r->node);
		*e = (struct rdma_ucm_event_resp){
			.uid = listener->uid, .id = handle_index(id->handle), .event = CONNECT_REQUEST, .param.conn = r->dialer->request,
		};
		if (card.iwarp)
			iwarp_report_depths(&e->param.conn, true);
		listener->reported++;
	} else {
		id_free(id);
	}
	id_unlock(id);
	return claimed;
}

static bool fetch_request(handle notice, uint32_t channel, struct rdma_ucm_event_resp *e) {
	struct request r;
	bool made = false;
	if (open_request(notice, &r)) {
		struct id *listener = id_lock_handle(r.to);
		if (listener && listener->removed)
			refuse(&r);
		else if (listener && listener->shared->channel == channel)
			made = offer(listener, &r, e);
		else
			pass_on(&r);
		if (listener)
			id_unlock(listener);
	}
	close_request(&r);
	return made;
}

// The read blocks or fails with EAGAIN, as the program has set up its descriptor.
int next_event(int fd, uint32_t channel, struct rdma_ucm_event_resp *e) {
	for (handle notice;;) {
		if (read(fd, &notice, sizeof notice) != sizeof notice)
			return errno;
		if ((notice & UNFETCHED ? fetch_request : fetch_news)(notice, channel, e))
			return 0;
	}
}

// redirect_requests follows the closing or moving of a listener. Its dialers must
// not wait for the program to read the channel, which it may never do again.
void redirect_requests(uint32_t channel) {
	size_t size, kept = 0;
	handle *notices = fifo_drain(CM_FIFO, channel, &size);
	for (size_t i = 0; i < size / sizeof *notices; i++) {
		struct request r;
		if (!(notices[i] & UNFETCHED)) {
			notices[kept++] = notices[i];
			continue;
		}
		if (open_request(notices[i], &r))
			pass_on(&r);
		close_request(&r);
	}
	for (size_t i = 0, n; i < kept; i += n) {
		n = MIN(kept - i, PIPE_BUF / sizeof *notices); // a longer write could be cut short
		if (!fifo_write(&self, CM_FIFO, channel, notices + i, n * sizeof *notices))
			die("an event channel has overflowed");
	}
	free(notices);
}
