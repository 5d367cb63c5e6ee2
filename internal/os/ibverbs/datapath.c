//go:build linux && cgo

#include <errno.h>
#include <string.h>

#include "datapath.h"

// Requests and completions pass through the stack, this many at a time. That
// memory is warm, and an idle connection needs none.
enum { CHUNK = 64 };

static int chunk(intptr_t left) { return left < CHUNK ? left : CHUNK; }

static int post_recvs(struct rn_ibv_context *device, struct rn_ibv_qp *qp, const struct rn_recv *r, int n) {
	struct rn_ibv_recv_wr wr[CHUNK], *bad;
	struct rn_ibv_sge sge[CHUNK];
	for (int i = 0; i < n; i++) {
		sge[i] = (struct rn_ibv_sge){r[i].buf.data, r[i].buf.len, r[i].key};
		wr[i] = (struct rn_ibv_recv_wr){r[i].id, i + 1 < n ? &wr[i + 1] : NULL, &sge[i], 1};
	}
	return device->post_recv(qp, wr, &bad);
}

static void describe(struct rn_ibv_send_wr *wr, struct rn_ibv_sge sge[2], const struct rn_send *s, int pad_reads) {
	*sge = (struct rn_ibv_sge){s->buf.data, s->buf.len, s->key};
	// Providers read only the members that the opcode calls for, so the rest of
	// the 128 bytes is not cleared.
	wr->wr_id = s->id;
	wr->sg_list = sge;
	wr->num_sge = s->buf.len > 0; // some NICs read a length of 0 as 2 GiB
	wr->send_flags = (s->signaled ? RN_IBV_SEND_SIGNALED : 0) | (s->inlined ? RN_IBV_SEND_INLINE : 0);
	wr->imm_data = 0;
	wr->remote_addr = s->addr;
	wr->rkey = s->remote_key;
	switch (s->op) {
	case RN_OP_SEND:
		wr->opcode = RN_IBV_WR_SEND;
		if (s->tail.len > 0)
			sge[wr->num_sge++] = (struct rn_ibv_sge){s->tail.data, s->tail.len, s->tail_key};
		break;
	case RN_OP_WRITE:
		wr->opcode = RN_IBV_WR_RDMA_WRITE;
		break;
	case RN_OP_READ:
		wr->opcode = RN_IBV_WR_RDMA_READ;
		if (s->buf.len == 0) { // nobody checks these keys, but Chelsio refuses 0
			*sge = (struct rn_ibv_sge){.lkey = 1};
			wr->rkey = 1;
			wr->num_sge = pad_reads;
		}
		break;
	default:
		wr->opcode = s->op == RN_OP_FETCH_ADD ? RN_IBV_WR_ATOMIC_FETCH_AND_ADD : RN_IBV_WR_ATOMIC_CMP_AND_SWP;
		wr->compare_add = s->operand;
		wr->swap = s->swap;
		wr->atomic_rkey = s->remote_key;
	}
}

static int post_sends(struct rn_ibv_context *device, struct rn_ibv_qp *qp, const struct rn_send *s, int n, int pad_reads) {
	struct rn_ibv_send_wr wr[CHUNK], *bad;
	struct rn_ibv_sge sge[CHUNK][2];
	for (int i = 0; i < n; i++) {
		describe(&wr[i], sge[i], &s[i], pad_reads);
		wr[i].next = i + 1 < n ? &wr[i + 1] : NULL;
	}
	int result = device->post_send(qp, wr, &bad);
	return result == -1 ? errno : result; // siw passes on its doorbell's failure
}

// until_empty returns how many of n requests precede the next empty one, which is not the first.
static int until_empty(const struct rn_send *s, int n) {
	int i = 1;
	while (i < n && s[i].buf.len > 0)
		i++;
	return i;
}

struct rn_failure rn_post(uintptr_t qp_address, uintptr_t batch, int empty_read) {
	struct rn_ibv_qp *qp = (struct rn_ibv_qp *)qp_address;
	const struct rn_batch *b = (const struct rn_batch *)batch;
	const struct rn_recv *recvs = (const struct rn_recv *)b->recvs.data;
	const struct rn_send *sends = (const struct rn_send *)b->sends.data;
	int result;

	for (intptr_t i = 0; i < b->recvs.len; i += CHUNK)
		if ((result = post_recvs(qp->context, qp, recvs + i, chunk(b->recvs.len - i))))
			return (struct rn_failure){RN_POST_RECV, result};
	for (intptr_t i = 0, n; i < b->sends.len; i += n) {
		n = chunk(b->sends.len - i);
		if (empty_read == RN_READ_FIRST)
			n = until_empty(sends + i, n);
		if ((result = post_sends(qp->context, qp, sends + i, n, empty_read == RN_READ_PADDED)))
			return (struct rn_failure){RN_POST_SEND, result};
	}
	return (struct rn_failure){0};
}

// record_failure keeps the first failure of a queue.
static void record_failure(struct rn_cq *q, struct rn_polled *out, int call, int result) {
	if (q->failure.call == 0) {
		q->failure = (struct rn_failure){call, result};
		out->failed = 1;
	}
}

static void translate(struct rn_completion *c, const struct rn_ibv_wc *wc) {
	c->id = wc->wr_id;
	// The length of anything but a receive is garbage, and must not look like a status.
	c->len = wc->status == RN_IBV_WC_SUCCESS ? (intptr_t)(wc->byte_len & INT32_MAX) : -wc->status;
}

// drain reads q until it is empty or done is full.
static void drain(struct rn_cq *q, struct rn_completion *done, int room, struct rn_polled *out) {
	struct rn_ibv_wc wc[CHUNK];
	while (out->done < room) {
		int want = chunk(room - out->done);
		int n = q->cq->context->poll_cq(q->cq, want, wc);
		if (n < 0) {
			record_failure(q, out, RN_POLL_CQ, EIO);
			return;
		}
		struct rn_completion *c = done + out->done;
		for (int i = 0; i < n; i++)
			translate(&c[i], &wc[i]);
		out->done += n;
		if (n < want)
			return;
	}
}

struct rn_taken rn_take(struct rn_ibv_cq *cq) {
	struct rn_ibv_wc wc;
	struct rn_taken t = {.found = cq->context->poll_cq(cq, 1, &wc)};
	if (t.found > 0) {
		translate(&t.completion, &wc);
		t.qp_num = wc.qp_num;
	}
	return t;
}

int rn_arm(struct rn_ibv_cq *cq) { return cq->context->req_notify_cq(cq, 0); }

struct rn_polled rn_poll(uintptr_t cqs_address, int n, int first, uintptr_t done, int room, int retries) {
	struct rn_cq *cqs = (struct rn_cq *)cqs_address;
	struct rn_polled out = {0};

	// Arming ignores the completions that came before it, so it precedes the poll.
	for (struct rn_cq *q = cqs; q < cqs + n; q++) {
		if (!q->arm)
			continue;
		q->arm = 0;
		int result = rn_arm(q->cq);
		if (result)
			record_failure(q, &out, RN_REQ_NOTIFY_CQ, result);
	}
	for (;;) {
		for (int i = first; i < first + n; i++)
			drain(&cqs[i < n ? i : i - n], (struct rn_completion *)done, room, &out);
		if (out.done > 0 || n == 0 || (retries -= n) < 0)
			return out;
	}
}

static struct rn_event failed(void) { return (struct rn_event){.error = errno ? errno : EIO}; }

struct rn_event rn_next_completion_event(uintptr_t channel) {
	struct rn_event e = {0};
	struct rn_ibv_cq *cq;
	if (rn_ibv_get_cq_event((struct rn_ibv_comp_channel *)channel, &cq, &e.tag))
		return failed();
	rn_ibv_ack_cq_events(cq, 1);
	return e;
}

struct rn_event rn_next_async_event(uintptr_t context) {
	struct rn_ibv_async_event raw;
	if (rn_ibv_get_async_event((struct rn_ibv_context *)context, &raw))
		return failed();
	struct rn_event e = {.type = raw.event_type};
	switch (raw.event_type) {
	case RN_IBV_EVENT_CQ_ERR:
		e.tag = ((struct rn_ibv_cq *)raw.element)->cq_context;
		break;
	case RN_IBV_EVENT_PORT_ERR:
		memcpy(&e.port, &raw.element, sizeof e.port); // the element is a union
		break;
	case RN_IBV_EVENT_QP_FATAL:
	case RN_IBV_EVENT_QP_REQ_ERR:
	case RN_IBV_EVENT_QP_ACCESS_ERR:
	case RN_IBV_EVENT_COMM_EST:
		e.tag = ((struct rn_ibv_qp *)raw.element)->qp_context;
	}
	rn_ibv_ack_async_event(&raw);
	return e;
}
