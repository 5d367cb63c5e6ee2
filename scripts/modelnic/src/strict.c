// The data path of a profile: the plain one, with the checks that cost time.

#include <string.h>

#include "verbs.h"

enum { GARBAGE = 0x5a5a5a5a };

static uint64_t checksum(const struct ibv_sge *s) {
	const char *bytes = (const char *)s->addr;
	uint64_t sum = 0, word;
	uint32_t i = 0;
	for (; i + sizeof word <= s->length; i += sizeof word) {
		memcpy(&word, bytes + i, sizeof word);
		sum = sum * 31 + word;
	}
	for (; i < s->length; i++)
		sum = sum * 31 + bytes[i];
	return sum;
}

// Of a request with several elements, only the first is watched.
void watch_source(struct qp *qp, const struct ibv_send_wr *wr) {
	struct source *s = &qp->sources[qp->sends_posted % ring_size(qp->cap.max_send_wr)];
	bool read_later = wr->opcode < IBV_WR_RDMA_READ && wr->num_sge > 0 && !(wr->send_flags & IBV_SEND_INLINE);
	*s = (struct source){0};
	if (read_later && memory_allows(&self, qp->shared->pd, wr->sg_list, 0))
		*s = (struct source){*wr->sg_list, checksum(wr->sg_list)};
}

void check_sources(const struct qp *qp, uint32_t sends_done) {
	for (uint32_t n = qp->sends_polled; n != sends_done && qp->shared->state == IBV_QPS_RTS;) {
		const struct source *s = &qp->sources[++n % ring_size(qp->cap.max_send_wr)];
		if (!memory_allows(&self, qp->shared->pd, &s->sge, 0) || checksum(&s->sge) != s->checksum)
			die("the buffer of a send or a write was changed or deregistered before its completion");
	}
}

static bool card_takes(const struct qp *qp, const struct ibv_send_wr *wr) {
	for (int i = 0; i < wr->num_sge; i++)
		if (wr->sg_list[i].length == 0) // some cards would take it for 2 GiB
			return false;
	bool atomic = wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	return (card.atomics || !atomic) && (uint32_t)wr->num_sge <= qp->cap.max_send_sge &&
	       (wr->opcode != IBV_WR_RDMA_READ || (uint32_t)wr->num_sge <= card.max_read_sge);
}

static bool too_late(const struct ibv_qp *qp) { return card.refuses_late_posts && qp->state == IBV_QPS_ERR; }

// A post to a card that has been removed succeeds, and never completes.
int strict_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad) {
	for (; wr && !device_removed; wr = wr->next) {
		struct ibv_send_wr one = *wr;
		one.next = NULL;
		int error = too_late(qp) ? -EIO : card_takes((struct qp *)qp, wr) ? post_send(qp, &one, bad) : EINVAL;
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
		return -EIO;
	}
	return device_removed ? 0 : post_recv(qp, wr, bad);
}

// The fields that a card leaves undefined are filled with garbage.
int strict_poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wc) {
	int n = poll_cq(cq, most, wc);
	for (struct ibv_wc *c = wc; c < wc + n; c++) {
		if (c->status != IBV_WC_SUCCESS)
			c->opcode = c->wc_flags = c->byte_len = GARBAGE;
		else if (c->opcode == IBV_WC_SEND || c->opcode == IBV_WC_RDMA_WRITE)
			c->byte_len = GARBAGE;
	}
	return n;
}
