// The data path of a profile: the plain one, with the checks that cost time.

#include <sys/param.h>

#include "verbs.h"

enum { GARBAGE = 0x5a5a5a5a };

// checksum returns 0 if the bytes are gone, because their file has shrunk.
static uint64_t checksum(const struct ibv_sge *s) {
	uint64_t sum = 0, words[256];
	for (uint32_t done = 0, n; done < s->length; done += n) {
		n = MIN(s->length - done, sizeof words);
		words[(n - 1) / sizeof *words] = 0;
		if (!copy_in_place((struct place){(char *)words}, advanced(own_place(s), done), n))
			return 0;
		for (uint32_t i = 0; i * sizeof *words < n; i++)
			sum = sum * 31 + words[i];
	}
	return sum ? sum : 1;
}

void watch_source(struct qp *qp, const struct ibv_send_wr *wr) {
	struct source *s = &qp->sources[qp->sends_posted % ring_size(qp->cap.max_send_wr)];
	bool read_later = wr->opcode < IBV_WR_RDMA_READ && !(wr->send_flags & IBV_SEND_INLINE);
	*s = (struct source){0};
	for (int i = 0; read_later && i < MIN(wr->num_sge, 2); i++) {
		const struct ibv_sge *sge = &wr->sg_list[i ? wr->num_sge - 1 : 0];
		if (memory_allows(&self, qp->shared->pd, sge, 0))
			s->sge[i] = *sge, s->checksum[i] = checksum(sge);
	}
}

static bool unchanged(const struct qp *qp, const struct ibv_sge *sge, uint64_t before) {
	if (!memory_allows(&self, qp->shared->pd, sge, 0))
		return false;
	uint64_t now = before ? checksum(sge) : 0;
	return now == before || now == 0;
}

void check_sources(const struct qp *qp, uint32_t sends_done) {
	for (uint32_t n = qp->sends_polled; n != sends_done && qp->shared->state == IBV_QPS_RTS;) {
		const struct source *s = &qp->sources[++n % ring_size(qp->cap.max_send_wr)];
		if (!unchanged(qp, &s->sge[0], s->checksum[0]) || !unchanged(qp, &s->sge[1], s->checksum[1]))
			die("the buffer of a send or a write was changed or deregistered before its completion");
	}
}

static bool card_takes(const struct qp *qp, const struct ibv_send_wr *wr) {
	bool needs_element = card.faults & READ_NEEDS_ELEMENT && wr->opcode == IBV_WR_RDMA_READ;
	if (needs_element && wr->num_sge == 0)
		return false;
	for (int i = 0; i < wr->num_sge && !needs_element; i++)
		if (wr->sg_list[i].length == 0) // some cards would take it for 2 GiB
			return false;
	bool atomic = wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	return (card.atomics || !atomic) && (uint32_t)wr->num_sge <= qp->cap.max_send_sge &&
	       (wr->opcode != IBV_WR_RDMA_READ || (uint32_t)wr->num_sge <= card.max_read_sge);
}

static bool too_late(const struct ibv_qp *qp) { return card.late_post_error && qp->state == IBV_QPS_ERR; }

// A post to a card that has been removed succeeds, and never completes.
int strict_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad) {
	struct distortion distortion;
	distortion.last_length = 0;
	for (; wr && !removed(qp->context); wr = wr->next) {
		struct ibv_send_wr one = *wr;
		one.next = NULL;
		int error = too_late(qp) ? card.late_post_error : card_takes((struct qp *)qp, wr) ? 0 : EINVAL;
		if (!error) {
			distort(&one, &distortion);
			error = post_send(qp, &one, bad);
		}
		if (error) {
			*bad = wr;
			return error;
		}
	}
	return 0;
}

int strict_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) {
	if (too_late(qp)) {
		*bad = wr;
		return card.late_post_error;
	}
	return removed(qp->context) ? 0 : post_recv(qp, wr, bad);
}

// The fields that a card leaves undefined are filled with garbage.
int strict_poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wc) {
	check_careless_poll((struct cq *)cq);
	int n = poll_cq(cq, most, wc);
	if (n > 0 && card.resizing == FREES_AFTER_POLL)
		free_old_buffers((struct cq *)cq);
	for (struct ibv_wc *c = wc; c < wc + n; c++) {
		if (c->status != IBV_WC_SUCCESS)
			c->opcode = c->wc_flags = c->byte_len = GARBAGE;
		else if (c->opcode == IBV_WC_SEND || c->opcode == IBV_WC_RDMA_WRITE)
			c->byte_len = GARBAGE;
	}
	return n;
}
