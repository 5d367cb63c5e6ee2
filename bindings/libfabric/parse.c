// This file reads a peer's frames, checks them, and puts the bytes of messages in their place.
#include "provider.h"

#include <errno.h>
#include <string.h>

// MAX_READS keeps one peer from holding up the others.
enum { MAX_READS = 16 };

void acknowledge(struct peer *peer, const struct frame *first) {
	struct parser *parser = &peer->parser;
	if (first->type == OFFER) {
		parser->offers--;
		if (first->flags & WANTS_DONE) send_frame(peer, (struct frame){.type = DONE, .id = first->id});
	} else if ((parser->owed += first->length + EAGER_OVERHEAD) >= EAGER_CREDIT / 4) {
		send_frame(peer, (struct frame){.type = CREDIT, .length = parser->owed});
		parser->held -= parser->owed;
		parser->owed = 0;
	}
}

// expect_bytes is called behind a frame that size bytes of message follow.
static void expect_bytes(struct parser *parser, struct incoming *message, size_t size) {
	parser->message = message;
	parser->place = message->uses_copy ? message->copy : message->place;
	parser->wanted = message->uses_copy ? size : message->fits;
	parser->surplus = size - parser->wanted;
}

// on_frame reports whether a frame is in order.
static bool on_frame(struct peer *peer, const struct frame *frame) {
	struct parser *parser = &peer->parser;
	if (peer->state == GREETED) {
		peer->state = CONNECTED;
		return frame->type == WELCOME;
	}
	switch (frame->type) {
	case EAGER:
		if (frame->length > EAGER_SIZE || (parser->held += frame->length + EAGER_OVERHEAD) > EAGER_CREDIT) return false;
		expect_bytes(parser, begin_message(peer, frame), frame->length);
		return true;
	case OFFER:
		if (frame->length > INT64_MAX || ++parser->offers > MAX_PENDING) return false;
		begin_message(peer, frame);
		return true;
	case DATA: {
		struct incoming *message = TAILQ_FIRST(&parser->accepted);
		if (!message || message->frame.id != frame->id || message->fits != frame->length) return false;
		TAILQ_REMOVE(&parser->accepted, message, link);
		expect_bytes(parser, message, frame->length);
		return true;
	}
	case ACCEPT:
	case DONE:
	case CREDIT:
		return on_answer(peer, frame);
	case BYE:
		end_peer(peer, FI_ESHUTDOWN, NULL);
		return true;
	}
	return false;
}

// note_placed counts bytes of the present message, and ends it behind its last.
static void note_placed(struct parser *parser, size_t placed, size_t dropped) {
	parser->place += placed;
	parser->wanted -= placed;
	parser->surplus -= dropped;
	if (parser->wanted == 0 && parser->surplus == 0) {
		end_message(parser->message);
		parser->message = NULL;
	}
}

void parse(struct peer *peer, const char *bytes, size_t size) {
	struct parser *parser = &peer->parser;
	for (const char *end = bytes + size; bytes < end && peer->state < CLOSED;) {
		if (!parser->message) {
			size_t n = smaller(end - bytes, sizeof parser->frame - parser->frame_size);
			memcpy((char *)&parser->frame + parser->frame_size, bytes, n);
			bytes += n;
			parser->frame_size = (parser->frame_size + n) % sizeof parser->frame;
			if (parser->frame_size == 0 && !on_frame(peer, &parser->frame)) end_peer(peer, EPROTO, "it has broken the protocol");
		}
		if (parser->message) {
			size_t placed = smaller(end - bytes, parser->wanted), dropped = smaller(end - bytes - placed, parser->surplus);
			if (placed > 0) memcpy(parser->place, bytes, placed);
			bytes += placed + dropped;
			note_placed(parser, placed, dropped);
		}
	}
}

bool read_once(struct peer *peer) {
	struct parser *parser = &peer->parser;
	bool in_place = parser->message && parser->wanted >= BUFFER_SIZE;
	size_t size = in_place ? parser->wanted : BUFFER_SIZE;
	ssize_t n = lib.read(peer->conn, in_place ? parser->place : peer->ep->buffer, size, 0);
	if (n == 0)
		end_peer(peer, FI_ECONNRESET, peer->state == GREETED ? "it has not taken the connection" : "it has left without closing its endpoint");
	else if (n < 0 && n != -EAGAIN)
		end_peer(peer, (int)-n, lib.last_error());
	else if (n > 0 && in_place)
		note_placed(parser, n, 0);
	else if (n > 0)
		parse(peer, peer->ep->buffer, n);
	return n > 0 && peer->state < CLOSED;
}

void read_from(struct peer *peer) {
	for (int i = 0; i < MAX_READS && read_once(peer) && peer->parser.message; i++) continue;
}
