// The commands that make and end connections. The caller holds the ID's lock.
//
//   dialer:    IDLE -> DIALING -> ANSWERED -> CONNECTED -> ENDED
//   acceptor:          OFFERED -> ACCEPTING -> CONNECTED -> ENDED
//
// A rejection or a hang-up ends an ID in any of these states but IDLE.

#include <errno.h>
#include <string.h>

#include "id.h"

// InfiniBand's sizes of private data, to which shorter data is padded. iWARP pads nothing.
enum { REQUEST_DATA = 56, RESPONSE_DATA = 196, REJECTION_DATA = 148 };

static bool too_long(uint8_t length, uint8_t limit) { return length > limit && !card.iwarp; }

// as_received returns the parameters as the other end sees them.
static struct rdma_ucm_conn_param as_received(const struct rdma_ucm_conn_param *sent, uint8_t padded_to) {
	struct rdma_ucm_conn_param p = *sent;
	if (!card.iwarp)
		p.private_data_len = padded_to;
	p.initiator_depth = sent->responder_resources, p.responder_resources = sent->initiator_depth;
	return p;
}

int start_listening(struct id *id) {
	if (id->state != IDLE && id->state != LISTENING)
		return EINVAL;
	int error = is_bound(id) ? 0 : bind_id(id, (union address){.v4 = {AF_INET}});
	if (!error && card.host_tcp && id->state == IDLE)
		error = hold_tcp_port(id);
	if (error)
		return error;
	fifo_enlarge(CM_FIFO, id->shared->channel);
	id->state = LISTENING, id->shared->listening = true;
	return 0;
}

int dial(struct id *id, const struct rdma_ucm_conn_param *p) {
	if (id->state != IDLE || !id->remote.v4.sin_family || too_long(p->private_data_len, REQUEST_DATA))
		return EINVAL;
	if (card.host_tcp && id->remote.v4.sin_family != AF_INET)
		return EAFNOSUPPORT;
	if (card.iwarp)
		iwarp_offer(id, p);
	id->state = DIALING, id->retries = p->retry_count;
	handle listener;
	struct node *peer = PROFILED && is_loopback(&id->remote) ? NULL : find_listener(id, &listener);
	if (cut_off(peer ? peer : &self, id->device->slot)) {
		if (port_is_down(peer ? peer : &self, id->device->slot))
			tell_self(id, NO_ANSWER);
		else
			miss_message(&self, id->shared);
		node_put(peer);
		return 0;
	}
	if (!peer) {
		tell_self(id, NOBODY_LISTENS);
		return 0;
	}
	struct shared_id *s = id->shared;
	s->from = id->local, s->to = id->remote, s->request = as_received(p, REQUEST_DATA);
	s->other = listener | UNFETCHED;
	id_attach(id, peer);
	notify(peer, listener, id->handle | UNFETCHED);
	// A listener that has closed meanwhile may have missed the notice.
	if (!id_exists(peer, listener) && atomic_compare_exchange_strong(&s->other, &(handle){listener | UNFETCHED}, 0))
		tell_self(id, NOBODY_LISTENS);
	return 0;
}

// A dialer accepts too, to confirm the response. As in the kernel, accepting fails
// once the other end has given up.
int accept_id(struct id *id, const struct rdma_ucm_accept *c) {
	if (id->shared->status & CLOSED)
		return EINVAL;
	if (id->state == ANSWERED) {
		id->state = CONNECTED;
		tell(id->peer, id->shared->other, CONFIRMATION, NULL);
	} else if (id->state == OFFERED && !too_long(c->conn_param.private_data_len, RESPONSE_DATA)) {
		if (card.iwarp) { // its handshake has no third message
			iwarp_offer(id, &c->conn_param);
			tell_self(id, CONFIRMATION);
			if (!iwarp_connect(id))
				return EINVAL;
		} else if (PROFILED && atomic_exchange(&lose_next_confirmation[id->device->slot], false)) {
			id->confirmation = TO_BE_LOST;
		}
		struct rdma_ucm_conn_param p = as_received(&c->conn_param, RESPONSE_DATA);
		id->uid = c->uid, id->state = ACCEPTING;
		if (!tell(id->peer, id->shared->other, RESPONSE, &p) || (PROFILED && id->shared->missed_at)) {
			id->shared->missed_at = 0; // its wait starts now
			miss_message(&self, id->shared);
		}
	} else {
		return EINVAL;
	}
	return 0;
}

// take_as_established is rdma_notify, by which a program says that data has come.
int take_as_established(struct id *id) {
	if (card.iwarp)
		return 0;
	if (id->state != ACCEPTING)
		return id->state == CONNECTED ? EISCONN : EINVAL;
	id->confirmation = NOT_LOST;
	tell_self(id, CONFIRMATION);
	return 0;
}

int reject(struct id *id, const struct rdma_ucm_reject *c) {
	if ((id->state != OFFERED && id->state != ANSWERED) || too_long(c->private_data_len, REJECTION_DATA))
		return EINVAL;
	struct rdma_ucm_conn_param p = {.private_data_len = card.iwarp ? c->private_data_len : REJECTION_DATA};
	memcpy(p.private_data, c->private_data, c->private_data_len);
	id->state = ENDED, id->shared->status |= CLOSED;
	tell(id->peer, id->shared->other, REJECTION, &p);
	return 0;
}

// hang_up tells the other end, or withdraws a request that has not been fetched.
void hang_up(struct id *id) {
	handle other = atomic_exchange(&id->shared->other, 0);
	if (other && !(other & UNFETCHED))
		tell(id->peer, other, HANG_UP, NULL);
}

int disconnect(struct id *id) {
	if (id->state != CONNECTED && id->state != ACCEPTING)
		return id->state == ENDED ? 0 : EINVAL;
	tell_self(id, HANG_UP);
	hang_up(id);
	return 0;
}

void migrate(struct id *id, uint32_t channel) {
	uint32_t former = id->shared->channel;
	id_move(id, channel);
	if (id->state == LISTENING) {
		fifo_enlarge(CM_FIFO, channel);
		redirect_requests(former);
	}
}

void destroy(struct id *id) {
	bool listened = id->state == LISTENING;
	uint32_t channel = id->shared->channel;
	unbind_id(id);
	hang_up(id);
	id_free(id);
	if (listened)
		redirect_requests(channel);
}
