// This file sends messages. A short one goes at once while the peer has granted credit. Any other
// is offered first, and its bytes follow when the peer has a receive for them.
#include "provider.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

// A frame and the start of its payload are copied together, so that a short message is one write.
enum { JOINED_SIZE = 16 << 10 };

static void enqueue(struct peer *peer, struct outgoing *out) {
	out->is_queued = true;
	STAILQ_INSERT_TAIL(&peer->sender.queue, out, link);
}

void send_frame(struct peer *peer, struct frame frame) {
	if (peer->state != CONNECTED) return;
	struct outgoing *out = allocate(sizeof *out);
	out->frame = frame;
	enqueue(peer, out);
}

// add_offer gives out an ID.
static void add_offer(struct sender *sender, struct outgoing *out) {
	if (sender->free_count == 0) {
		uint32_t old = sender->capacity;
		sender->capacity = old ? 2 * old : 16;
		sender->offers = reallocate(sender->offers, sender->capacity * sizeof *sender->offers);
		sender->free_ids = reallocate(sender->free_ids, sender->capacity * sizeof *sender->free_ids);
		for (uint32_t id = old; id < sender->capacity; id++) {
			sender->offers[id] = NULL;
			sender->free_ids[sender->free_count++] = id;
		}
	}
	out->frame.id = sender->free_ids[--sender->free_count];
	sender->offers[out->frame.id] = out;
}

// finish frees a send that is in no queue. Unless reports is false, it tells the application.
static void finish(struct peer *peer, struct outgoing *out, bool reports, int error) {
	struct sender *sender = &peer->sender;
	if (out->frame.type != EAGER) {
		sender->offers[out->frame.id] = NULL;
		sender->free_ids[sender->free_count++] = out->frame.id;
	}
	sender->pending--;
	sender->unwatched -= out->is_unwatched;
	if (reports && out->reports) {
		uint64_t flags = FI_SEND | (out->op_flags & (FI_MSG | FI_TAGGED));
		report(&peer->ep->tx, out->op_flags, &(struct fi_cq_err_entry){.op_context = out->context, .flags = flags, .err = error, .prov_errno = error});
	}
	free(out);
}

ssize_t post_send(struct endpoint *ep, const struct fi_msg_tagged *msg, uint64_t op_flags, bool reports) {
	struct iovec bytes = msg->iov_count ? msg->msg_iov[0] : (struct iovec){0};
	struct peer *peer = peer_at(ep, msg->addr);
	bool copies = op_flags & FI_INJECT, wants_done = op_flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE);
	if (!peer) return -FI_EINVAL;
	if (copies && bytes.iov_len > INJECT_SIZE) return -FI_EMSGSIZE;
	if (peer->state >= CLOSED) return -peer->error;
	struct sender *sender = &peer->sender;
	bool is_unwatched = !wants_done && (!reports || (ep->tx.selective && !(op_flags & FI_COMPLETION)));
	ep->was_called = true;
	if (sender->pending == MAX_PENDING || (is_unwatched && peer->state != CONNECTED)) {
		progress(ep);
		return -FI_EAGAIN;
	}
	sender->pending++;
	sender->unwatched += is_unwatched;

	struct outgoing *out = reallocate(NULL, sizeof *out + (copies ? bytes.iov_len : 0));
	*out = (struct outgoing){.payload = bytes.iov_base, .is_send = true, .reports = reports, .is_unwatched = is_unwatched, .op_flags = op_flags, .context = msg->context};
	out->frame = (struct frame){.type = OFFER, .length = bytes.iov_len, .tag = msg->tag, .data = op_flags & FI_REMOTE_CQ_DATA ? msg->data : 0};
	out->frame.flags = (op_flags & FI_TAGGED ? IS_TAGGED : 0) | (op_flags & FI_REMOTE_CQ_DATA ? HAS_DATA : 0) | (wants_done ? WANTS_DONE : 0);
	if (copies && bytes.iov_len > 0) out->payload = memcpy(out->copy, bytes.iov_base, bytes.iov_len);
	if (!wants_done && bytes.iov_len <= EAGER_SIZE && bytes.iov_len + EAGER_OVERHEAD <= sender->credit) {
		sender->credit -= bytes.iov_len + EAGER_OVERHEAD;
		out->frame.type = EAGER;
		out->size = bytes.iov_len;
	} else {
		add_offer(sender, out);
	}
	bool was_idle = STAILQ_EMPTY(&sender->queue), is_eager = out->frame.type == EAGER;
	enqueue(peer, out);
	bool is_stuck = was_idle && !flush_sends(peer) && peer->state == CONNECTED;

	// A program that makes only unwatched sends never reads the completion queue. So it must try
	// again if such a message cannot leave now, and its sends must read what the peer answers.
	bool is_refused = is_unwatched && is_eager && is_stuck;
	if (is_refused) {
		STAILQ_REMOVE_HEAD(&sender->queue, link);
		sender->credit += bytes.iov_len + EAGER_OVERHEAD;
		finish(peer, out, false, 0);
	}
	if (is_refused || sender->unwatched > 0 || (is_unwatched && sender->credit < EAGER_CREDIT / 2)) progress(ep);
	return is_refused ? -FI_EAGAIN : 0;
}

bool on_answer(struct peer *peer, const struct frame *frame) {
	struct sender *sender = &peer->sender;
	if (frame->type == CREDIT) {
		if (frame->length > EAGER_CREDIT - sender->credit) return false;
		sender->credit += frame->length;
		return true;
	}
	struct outgoing *out = frame->id < sender->capacity ? sender->offers[frame->id] : NULL;
	if (!out || out->is_queued) return false;
	if (frame->type == DONE && out->frame.type == DATA) {
		finish(peer, out, true, 0);
		return true;
	}
	if (frame->type != ACCEPT || out->frame.type != OFFER || frame->length > out->frame.length) return false;
	out->frame.type = DATA;
	out->size = out->frame.length = frame->length;
	enqueue(peer, out);
	return true;
}

// join copies the unwritten bytes of as many frames as fit, and returns their length.
static size_t join(const struct sender *sender, char joined[JOINED_SIZE]) {
	size_t size = 0, skip = sender->written;
	for (const struct outgoing *out = STAILQ_FIRST(&sender->queue); out && size < JOINED_SIZE; out = STAILQ_NEXT(out, link)) {
		const struct iovec parts[] = {{(void *)&out->frame, sizeof out->frame}, {(void *)out->payload, out->size}};
		for (const struct iovec *part = parts; part < parts + 2; part++) {
			size_t skipped = smaller(skip, part->iov_len), n = smaller(part->iov_len - skipped, JOINED_SIZE - size);
			if (n > 0) memcpy(joined + size, (char *)part->iov_base + skipped, n);
			skip -= skipped;
			size += n;
		}
	}
	return size;
}

// advance notes that the connection has taken size more bytes.
static void advance(struct peer *peer, size_t size) {
	struct sender *sender = &peer->sender;
	sender->written += size;
	for (struct outgoing *out; (out = STAILQ_FIRST(&sender->queue)) && sender->written >= sizeof out->frame + out->size;) {
		sender->written -= sizeof out->frame + out->size;
		STAILQ_REMOVE_HEAD(&sender->queue, link);
		out->is_queued = false;
		if (!out->is_send)
			free(out);
		else if (out->frame.type != OFFER && !(out->frame.flags & WANTS_DONE))
			finish(peer, out, true, 0);
	}
}

bool flush_sends(struct peer *peer) {
	struct sender *sender = &peer->sender;
	bool wrote = false;
	for (struct outgoing *out; peer->state == CONNECTED && (out = STAILQ_FIRST(&sender->queue));) {
		char joined[JOINED_SIZE];
		const char *bytes = joined;
		size_t size = sizeof out->frame + out->size - sender->written;
		if (sender->written >= sizeof out->frame && size > JOINED_SIZE)
			bytes = out->payload + out->size - size;
		else
			size = join(sender, joined);

		ssize_t n = peer->conn ? lib.write(peer->conn, bytes, size, 0) : (ssize_t)size;
		if (n < 0) {
			if (n != -EAGAIN) end_after_write(peer, (int)-n);
			break;
		}
		if (!peer->conn) parse(peer, bytes, size); // the endpoint is its own peer
		advance(peer, n);
		wrote = true;
		if ((size_t)n < size) break;
	}
	return wrote;
}

void end_sends(struct peer *peer, int error) {
	struct sender *sender = &peer->sender;
	for (struct outgoing *out; (out = STAILQ_FIRST(&sender->queue));) {
		STAILQ_REMOVE_HEAD(&sender->queue, link);
		if (out->is_send)
			finish(peer, out, error != 0, error);
		else
			free(out);
	}
	for (uint32_t id = 0; id < sender->capacity; id++) {
		if (sender->offers[id]) finish(peer, sender->offers[id], error != 0, error);
	}
	free(sender->offers);
	free(sender->free_ids);
	*sender = (struct sender){.queue = STAILQ_HEAD_INITIALIZER(sender->queue)};
}
