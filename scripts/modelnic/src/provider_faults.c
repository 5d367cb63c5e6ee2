// What some providers get wrong without saying so. Where the result on a card would be
// wrong bytes, it is so here. Where it would be undefined, the model aborts.

#include <string.h>

#include "verbs.h"

// corrupt_inline points wr at a copy of its bytes, with the last one inverted.
static void corrupt_inline(struct ibv_send_wr *wr, struct distortion *d) {
	uint32_t n = 0;
	for (int i = 0; i < wr->num_sge; n += wr->sg_list[i++].length)
		memcpy(d->bytes + n, (void *)wr->sg_list[i].addr, wr->sg_list[i].length);
	d->bytes[n - 1] ^= 0xff;
	d->elements[0] = (struct ibv_sge){(uintptr_t)d->bytes, n};
	wr->sg_list = d->elements, wr->num_sge = 1;
}

void distort(struct ibv_send_wr *wr, struct distortion *d) {
	uint64_t length = 0;
	for (int i = 0; i < wr->num_sge; i++)
		length += wr->sg_list[i].length;
	if (wr->num_sge > 0)
		d->last_length = length;

	if (card.faults & IGNORES_INLINE)
		wr->send_flags &= ~IBV_SEND_INLINE;
	if (card.faults & CORRUPTS_INLINE && wr->send_flags & IBV_SEND_INLINE && length > 0 && length <= card.max_inline)
		corrupt_inline(wr, d);
	if (card.faults & REPEATS_FIRST_ELEMENT && wr->num_sge > 1) {
		for (int i = 0; i < wr->num_sge; i++)
			d->elements[i] = wr->sg_list[0];
		wr->sg_list = d->elements;
	}
	if (card.faults & KEEPS_LENGTH && wr->num_sge == 0 && d->last_length > 0) {
		d->elements[0] = (struct ibv_sge){.length = d->last_length}; // which no memory region covers
		wr->sg_list = d->elements, wr->num_sge = 1, wr->send_flags &= ~IBV_SEND_INLINE;
	}
	if (card.faults & LOSES_ADDEND && wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		wr->wr.atomic.compare_add = 0;
}

void begin_careless_destroy(struct ibv_qp *qp) {
	((struct cq *)qp->send_cq)->destroys++;
	((struct cq *)qp->recv_cq)->destroys++;
}

// A card has written a queue pair's last completion by the time that it is destroyed, so
// this waits until that is due.
void end_careless_destroy(struct ibv_qp *qp) {
	for (uint64_t due = ticks() + 2 * wire_ticks; ticks() <= due;) {
	}
	((struct cq *)qp->send_cq)->destroys--;
	((struct cq *)qp->recv_cq)->destroys--;
}

void check_careless_poll(const struct cq *cq) {
	if (cq->destroys > 0)
		die("a completion queue was polled while one of its queue pairs was being destroyed");
}

// qp has the number of a destroyed queue pair, whose completion a poll has found.
void check_stale_completion(const struct qp *qp) {
	if (card.faults & CARELESS_DESTROY && qp->life)
		die("a completion of a destroyed queue pair would be taken for one of the next with its number");
}
