// This file pairs messages with receives. A message takes the oldest receive that it matches, and a
// receive the oldest message. Those that find none are called unexpected and posted.
#include "provider.h"

#include <stdlib.h>
#include <string.h>

static struct matcher *matcher_of(struct endpoint *ep, bool tagged) { return tagged ? &ep->tagged : &ep->plain; }

static bool matches(const struct receive *receive, const struct peer *from, const struct frame *frame) {
	return (!receive->from || receive->from == from) && !((receive->tag ^ frame->tag) & ~receive->ignore);
}

static struct fi_cq_err_entry entry_for(const struct receive *receive, const struct frame *frame) {
	return (struct fi_cq_err_entry){
		.op_context = receive->context,
		.flags = FI_RECV | (receive->op_flags & (FI_MSG | FI_TAGGED)) | (frame->flags & HAS_DATA ? FI_REMOTE_CQ_DATA : 0),
		.len = frame->length,
		.data = frame->data,
		.tag = frame->tag,
	};
}

// release reports a completion of receive, and frees that if it was the last.
static void release(struct endpoint *ep, struct receive *receive, struct fi_cq_err_entry entry, bool reports) {
	bool is_last = !receive->is_posted && receive->messages == 0;
	entry.flags |= is_last ? receive->op_flags & FI_MULTI_RECV : 0;
	entry.prov_errno = entry.err;
	if (reports && !(receive->op_flags & FI_DISCARD)) report(&ep->rx, receive->op_flags, &entry);
	if (is_last) free(receive);
}

static void unpost(struct endpoint *ep, struct receive *receive) {
	TAILQ_REMOVE(&matcher_of(ep, receive->op_flags & FI_TAGGED)->posted, receive, link);
	receive->is_posted = false;
}

// fail_receive ends a posted receive.
static void fail_receive(struct endpoint *ep, struct receive *receive, int error) {
	unpost(ep, receive);
	struct fi_cq_err_entry entry = entry_for(receive, &(struct frame){.tag = receive->tag});
	entry.err = error;
	release(ep, receive, entry, error != 0);
}

// complete frees a message that has been matched, and is in no list.
static void complete(struct incoming *message, bool reports, int error) {
	struct peer *peer = message->peer;
	struct fi_cq_err_entry entry = entry_for(message->receive, &message->frame);
	entry.buf = message->place;
	entry.len = message->fits;
	entry.olen = message->frame.length - message->fits;
	entry.err = error ? error : entry.olen > 0 ? FI_ETRUNC : 0;
	message->receive->messages--;
	release(peer->ep, message->receive, entry, reports);
	acknowledge(peer, &message->frame);
	free(message);
}

// pair gives a message, which is in no list, its place in a receive.
static void pair(struct incoming *message, struct receive *receive) {
	struct peer *peer = message->peer;
	message->receive = receive;
	message->place = receive->buffer;
	message->fits = smaller(message->frame.length, receive->size);
	receive->buffer += message->fits;
	receive->size -= message->fits;
	receive->messages++;
	bool takes_more = receive->op_flags & FI_MULTI_RECV && receive->size > 0 && receive->size >= peer->ep->min_multi_recv;
	if (receive->is_posted && !takes_more) unpost(peer->ep, receive);

	if (message->is_whole) {
		end_message(message);
	} else if (peer->state >= CLOSED) {
		complete(message, true, peer->error);
	} else if (message->frame.type == OFFER) {
		TAILQ_INSERT_TAIL(&peer->parser.accepted, message, link);
		send_frame(peer, (struct frame){.type = ACCEPT, .id = message->frame.id, .length = message->fits});
	}
}

struct incoming *begin_message(struct peer *peer, const struct frame *frame) {
	struct matcher *matcher = matcher_of(peer->ep, frame->flags & IS_TAGGED);
	struct receive *receive = TAILQ_FIRST(&matcher->posted);
	while (receive && !matches(receive, peer, frame)) receive = TAILQ_NEXT(receive, link);

	bool uses_copy = !receive && frame->type == EAGER;
	struct incoming *message = reallocate(NULL, sizeof *message + (uses_copy ? frame->length : 0));
	*message = (struct incoming){.peer = peer, .frame = *frame, .uses_copy = uses_copy};
	if (receive)
		pair(message, receive);
	else
		TAILQ_INSERT_TAIL(&matcher->unexpected, message, link);
	return message;
}

void end_message(struct incoming *message) {
	message->is_whole = true;
	if (!message->receive) return;
	if (message->uses_copy && message->fits > 0) memcpy(message->place, message->copy, message->fits);
	complete(message, true, 0);
}

static struct incoming *next_match(struct incoming *message, const struct receive *receive) {
	while (message && !matches(receive, message->peer, &message->frame)) message = TAILQ_NEXT(message, link);
	return message;
}

static struct receive *keep(const struct receive *receive) { return memcpy(reallocate(NULL, sizeof *receive), receive, sizeof *receive); }

// discard gives a message, which is in no list, to a receive that has no room and no completion.
static void discard(struct incoming *message) { pair(message, keep(&(struct receive){.op_flags = FI_DISCARD})); }

void discard_unexpected(struct matcher *matcher) {
	TAILQ_CONCAT(&matcher->unexpected, &matcher->claimed, link);
	for (struct incoming *next, *message = TAILQ_FIRST(&matcher->unexpected); message; message = next) {
		next = TAILQ_NEXT(message, link);
		if (message->frame.flags & WANTS_DONE) continue; // its sender must not be told that it was delivered
		TAILQ_REMOVE(&matcher->unexpected, message, link);
		discard(message);
	}
}

// peek reports the message that a receive would take. FI_CLAIM keeps that for a later call, and FI_DISCARD drops it.
static void peek(struct endpoint *ep, const struct receive *receive) {
	struct incoming *message = next_match(TAILQ_FIRST(&ep->tagged.unexpected), receive);
	struct fi_cq_err_entry entry = entry_for(receive, message ? &message->frame : &(struct frame){.tag = receive->tag});
	if (!message) {
		entry.err = entry.prov_errno = receive->from && receive->from->state == FAILED ? receive->from->error : FI_ENOMSG;
		progress(ep); // which reading the completion will not do
	} else if (receive->op_flags & FI_CLAIM) {
		TAILQ_REMOVE(&ep->tagged.unexpected, message, link);
		TAILQ_INSERT_TAIL(&ep->tagged.claimed, message, link);
		message->claimant = receive->context;
	} else if (receive->op_flags & FI_DISCARD) {
		TAILQ_REMOVE(&ep->tagged.unexpected, message, link);
		discard(message);
	}
	report(&ep->rx, receive->op_flags | FI_COMPLETION, &entry);
}

static int receive_claimed(struct endpoint *ep, const struct receive *receive) {
	struct incoming *message = TAILQ_FIRST(&ep->tagged.claimed);
	while (message && message->claimant != receive->context) message = TAILQ_NEXT(message, link);
	if (!message) return -FI_EINVAL;
	struct peer *peer = message->peer;
	TAILQ_REMOVE(&ep->tagged.claimed, message, link);
	if (receive->op_flags & FI_DISCARD) {
		struct fi_cq_err_entry entry = entry_for(receive, &message->frame);
		report(&ep->rx, receive->op_flags, &entry);
		discard(message);
	} else {
		pair(message, keep(receive));
	}
	flush_sends(peer);
	return 0;
}

static void post(struct endpoint *ep, struct receive *receive) {
	struct matcher *matcher = matcher_of(ep, receive->op_flags & FI_TAGGED);
	TAILQ_INSERT_TAIL(&matcher->posted, receive, link);
	receive->is_posted = true;
	for (struct incoming *message, *next = TAILQ_FIRST(&matcher->unexpected); (message = next_match(next, receive));) {
		struct peer *peer = message->peer;
		next = TAILQ_NEXT(message, link);
		TAILQ_REMOVE(&matcher->unexpected, message, link);
		pair(message, receive);
		if (TAILQ_LAST(&matcher->posted, receive_list) != receive) { // it is full, and may have been freed
			flush_sends(peer);
			return;
		}
	}
	if (receive->from && receive->from->state == FAILED) fail_receive(ep, receive, receive->from->error);
}

ssize_t post_receive(struct endpoint *ep, const struct fi_msg_tagged *msg, uint64_t op_flags) {
	struct iovec bytes = msg->iov_count ? msg->msg_iov[0] : (struct iovec){0};
	struct receive receive = {
		.tag = msg->tag, .ignore = msg->ignore, .op_flags = op_flags, .buffer = bytes.iov_base, .size = bytes.iov_len, .context = msg->context};
	ep->was_called |= !(op_flags & FI_PEEK);
	if ((op_flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM) return receive_claimed(ep, &receive);

	// A receive connects too, so that it fails if its peer dies.
	if (ep->directed && msg->addr != FI_ADDR_UNSPEC && !(receive.from = peer_at(ep, msg->addr))) return -FI_EINVAL;
	if (op_flags & FI_PEEK)
		peek(ep, &receive);
	else
		post(ep, keep(&receive));
	return 0;
}

bool cancel_receive(struct endpoint *ep, void *context) {
	for (int tagged = 0; tagged < 2; tagged++) {
		struct receive *receive;
		TAILQ_FOREACH(receive, &matcher_of(ep, tagged)->posted, link) {
			if (receive->context != context) continue;
			fail_receive(ep, receive, FI_ECANCELED);
			return true;
		}
	}
	return false;
}

// Plain receives from any peer are an MPI library's own buffers, so they stay.
void end_receives(struct peer *peer, int error, bool any_source) {
	struct parser *parser = &peer->parser;
	if (parser->message && parser->message->receive) complete(parser->message, error != 0, error);
	parser->message = NULL;
	for (struct incoming *message; (message = TAILQ_FIRST(&parser->accepted));) {
		TAILQ_REMOVE(&parser->accepted, message, link);
		complete(message, error != 0, error);
	}
	for (int tagged = 0; tagged < 2 && peer->state == FAILED; tagged++) {
		for (struct receive *next, *receive = TAILQ_FIRST(&matcher_of(peer->ep, tagged)->posted); receive; receive = next) {
			next = TAILQ_NEXT(receive, link);
			if (receive->from == peer || (!receive->from && tagged && any_source)) fail_receive(peer->ep, receive, error);
		}
	}
}

void free_matcher(struct matcher *matcher) {
	TAILQ_CONCAT(&matcher->unexpected, &matcher->claimed, link);
	for (struct incoming *next, *message = TAILQ_FIRST(&matcher->unexpected); message; message = next) {
		next = TAILQ_NEXT(message, link);
		free(message);
	}
	for (struct receive *next, *receive = TAILQ_FIRST(&matcher->posted); receive; receive = next) {
		next = TAILQ_NEXT(receive, link);
		free(receive);
	}
}
