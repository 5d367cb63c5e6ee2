// ibv_resize_cq. Peers write to a queue's ring, so that stays where it is. What changes
// is how many completions it takes, and the memory that is pinned for it.

#include <stdlib.h>

#include "verbs.h"

// An old_buffer is what a queue had pinned before it was resized.
struct old_buffer {
	struct queue_memory memory;
	struct old_buffer *next;
};

void free_old_buffers(struct cq *cq) {
	lock(&cq->lock);
	struct old_buffer *b = cq->old_buffers;
	cq->old_buffers = NULL;
	unlock(&cq->lock);
	for (struct old_buffer *next; b; b = next) {
		next = b->next;
		unpin_queue(&b->memory);
		free(b);
	}
}

// drop_stale removes the completions of destroyed queue pairs from a ring. It moves the
// others towards the tail, and returns the new head.
static uint32_t drop_stale(struct completion *ring, uint32_t mask, uint32_t head, uint32_t tail) {
	uint32_t first = tail;
	while (tail != head) {
		struct completion c = ring[--tail & mask];
		if (qps[c.qp].life == c.qp_life) {
			c.seq = first--;
			ring[first & mask] = c;
		}
	}
	return first;
}

// set_capacity fails if the queue holds more completions than that. The caller holds its lock.
static bool set_capacity(struct cq *cq, uint32_t capacity) {
	struct shared_cq *s = cq->shared;
	lock_shared(s);
	s->head = cq->receive_head = drop_stale(s->ring, cq->mask, cq->receive_head, s->tail);
	cq->send_head = drop_stale(cq->sends, cq->mask, cq->send_head, cq->send_tail);
	bool fits = (s->tail - cq->receive_head) + (cq->send_tail - cq->send_head) <= capacity;
	if (fits)
		cq->verbs.cqe = cq->capacity = s->capacity = capacity;
	unlock(&s->lock);
	return fits;
}

// As on a card, the new buffer is pinned before the old one is freed.
int ibv_resize_cq(struct ibv_cq *verbs, int entries) {
	struct cq *cq = (struct cq *)verbs;
	if (card.resizing == CANNOT_RESIZE)
		return EOPNOTSUPP;
	if (entries < 1 || entries > MAX_CQE)
		return EINVAL;
	if (ring_size(entries) > cq->mask + 1)
		die("making a completion queue larger than it began is not modelled");
	if (removed(verbs->context))
		return EIO;
	struct queue_memory memory;
	struct old_buffer *old = malloc(sizeof *old);
	if (!old || !pin_queue(&memory, card.cq_bytes(entries))) {
		free(old);
		return ENOMEM;
	}
	firmware_command();
	lock(&cq->lock);
	bool resized = set_capacity(cq, ring_size(entries));
	if (resized) {
		*old = (struct old_buffer){cq->memory, cq->old_buffers};
		cq->memory = memory, cq->old_buffers = old;
	}
	unlock(&cq->lock);
	if (!resized) {
		unpin_queue(&memory);
		free(old);
		return EINVAL;
	}
	if (card.resizing == FREES_AT_ONCE)
		free_old_buffers(cq);
	return 0;
}
