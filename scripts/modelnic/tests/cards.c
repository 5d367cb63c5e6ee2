// Tests of what the model imitates on request: the profiles of cards, InfiniBand and faults.

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>

#include "harness.h"

// The sizes are worked out by hand from each provider's source.
static void queue_memory(void) {
	const char *card = getenv("MODELNIC_CARD");
	bool mlx5 = strcmp(card, "mlx5") == 0, erdma = strcmp(card, "erdma") == 0;
	struct ibv_qp_init_attr a = {.cap = {68, 68, 1, 1, 256}, .qp_type = IBV_QPT_RC};
	long before = pinned_kib();
	CHECK(a.send_cq = a.recv_cq = ibv_create_cq(pd->context, 136, NULL, NULL, 0));
	CHECK(pinned_kib() - before == (erdma ? 8 : 16));
	if (!mlx5) {
		CHECK(!ibv_create_qp(pd, &a) && errno == EINVAL);
		a.cap.max_inline_data = 96;
	}
	struct ibv_qp *qp = ibv_create_qp(pd, &a);
	CHECK(qp && pinned_kib() - before == (mlx5 ? 16 + 68 : erdma ? 8 + 20 : 16 + 40));
	CHECK(ibv_destroy_qp(qp) == 0 && ibv_destroy_cq(a.send_cq) == 0);
	EVENTUALLY(pinned_kib() == before);
}

static void overrun(void) {
	struct ibv_qp *a = new_qp();
	CHECK(cq = ibv_create_cq(pd->context, 2, NULL, NULL, 0));
	start_listening();
	connect_to_self(a, new_qp());
	for (int i = 0; i < 3; i++)
		post_send(a);
	expect_async(IBV_EVENT_CQ_ERR);
	expect_async(IBV_EVENT_QP_FATAL);
}

// A queue shrinks to less than it holds only if the rest is of destroyed queue pairs. It
// keeps the other completions, and then overruns at its new size.
static void resize(void) {
	const char *card = getenv("MODELNIC_CARD");
	struct ibv_qp *a = new_qp(), *gone = new_qp();
	if (strcmp(card, "erdma") == 0) {
		CHECK(ibv_resize_cq(cq, 3) == EOPNOTSUPP);
		return;
	}
	struct ibv_qp_attr failed = {.qp_state = IBV_QPS_ERR}; // which completes each request at once
	CHECK(ibv_modify_qp(a, &failed, IBV_QP_STATE) == 0 && ibv_modify_qp(gone, &failed, IBV_QP_STATE) == 0);
	for (int i = 0; i < 2; i++)
		post_receive(a), post_send(a), post_receive(gone), post_send(gone);
	CHECK(ibv_resize_cq(cq, 3) == EINVAL);
	CHECK(ibv_destroy_qp(gone) == 0);
	long before = pinned_kib();
	CHECK(ibv_resize_cq(cq, 3) == 0);
	if (strcmp(card, "mlx5") == 0)
		EVENTUALLY(pinned_kib() <= before - 4096);
	else
		CHECK(pinned_kib() > before);
	for (int i = 0; i < 4; i++)
		CHECK(completion().qp_num == a->qp_num);
	CHECK(ibv_poll_cq(cq, 1, &(struct ibv_wc){0}) == 0);
	EVENTUALLY(pinned_kib() <= before - 4096);
	for (int i = 0; i < 5; i++)
		post_receive(a);
	expect_async(IBV_EVENT_CQ_ERR);
}

static void lost_confirmation(void) {
	start_listening();
	happen("lose-rtu");
	struct rdma_cm_id *id = connect_to_self(new_qp(), new_qp());
	CHECK(fcntl(events->fd, F_SETFL, O_NONBLOCK) == 0);
	CHECK(rdma_get_cm_event(events, &(struct rdma_cm_event *){0}) != 0 && errno == EAGAIN);
	CHECK(rdma_notify(id, IBV_EVENT_COMM_EST) == 0 && expect(RDMA_CM_EVENT_ESTABLISHED) == id);
}

static void address_change(void) {
	struct rdma_cm_id *listener = start_listening();
	happen("addr-change");
	CHECK(expect(RDMA_CM_EVENT_ADDR_CHANGE) == listener);
	dial(prepare_dial(new_qp()));
	expect(RDMA_CM_EVENT_REJECTED);
	CHECK(rdma_destroy_id(listener) == 0);
	start_listening();
	connect_to_self(new_qp(), new_qp());
}

static void early_arm(void) {
	struct ibv_qp *a = new_qp();
	start_listening();
	connect_to_self(a, new_qp());
	CHECK(fcntl(interrupts->fd, F_SETFL, O_NONBLOCK) == 0);
	for (int i = 0; i < 2; i++) {
		CHECK(ibv_req_notify_cq(cq, 0) == 0);
		post_send(a);
	}
	CHECK(ibv_get_cq_event(interrupts, &(struct ibv_cq *){0}, &(void *){0}) == 0);
	CHECK(ibv_get_cq_event(interrupts, &(struct ibv_cq *){0}, &(void *){0}) != 0 && errno == EAGAIN);
}

// send_bytes posts a send of four bytes, and returns the buffer that it comes from.
// Four more follow that, for the message to land in.
static char *send_bytes(void) {
	char *bytes = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(pd, memcpy(bytes, "abcd", 4), 8, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_qp *a = new_qp(), *b = new_qp();
	struct ibv_sge from = {(uintptr_t)bytes, 4, mr->lkey}, to = {(uintptr_t)bytes + 4, 4, mr->lkey};
	start_listening();
	dial(prepare_dial(a));
	answer(expect(RDMA_CM_EVENT_CONNECT_REQUEST), b, 0);
	finish_dial();
	CHECK(ibv_post_recv(b, &(struct ibv_recv_wr){.sg_list = &to, .num_sge = 1}, &(struct ibv_recv_wr *){0}) == 0);
	CHECK(ibv_post_send(a, &(struct ibv_send_wr){.sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND}, &(struct ibv_send_wr *){0}) == 0);
	return bytes;
}

// The script sets MODELNIC_CORRUPT=send:3.
static void corruption(void) { CHECK(memcmp(send_bytes(), "abcdab\x9c" "d", 8) == 0); }

static void pass(int signal) { _exit(0); }

static void changed_buffer(void) {
	send_bytes()[0]++;
	signal(SIGABRT, pass);
	close(STDERR_FILENO); // the model says why it aborts
	completion(), completion();
	exit(1);
}

// The connections here agree on no reads at all.
static void excess_read(void) {
	struct ibv_qp *a = new_qp();
	start_listening();
	connect_to_self(a, new_qp());
	CHECK(ibv_post_send(a, &(struct ibv_send_wr){.opcode = IBV_WR_RDMA_READ}, &(struct ibv_send_wr *){0}) == 0);
	expect_async(IBV_EVENT_QP_REQ_ERR);
}

static void infiniband(void) {
	const struct ibv_qp_attr good = {
		.port_num = 1, .pkey_index = 2, .ah_attr = {.dlid = 7, .port_num = 1}, .path_mtu = IBV_MTU_4096, .rq_psn = 5, .sq_psn = 5,
	};
	enum { REFUSED = 4, LOST = 5 };
	struct ibv_qp_attr bad[REFUSED + LOST + 1];
	for (int i = 0; i <= REFUSED + LOST; i++)
		bad[i] = good;
	bad[0].pkey_index = 3, bad[1].ah_attr.port_num = 2, bad[2].rq_psn = 1 << 24, bad[3].max_rd_atomic = 17;
	bad[4].ah_attr.dlid = 9, bad[5].sq_psn = 6, bad[6].path_mtu = IBV_MTU_2048, bad[7].pkey_index = 0, bad[8].ah_attr.is_global = 1;
	CHECK(connect_by_hand(new_qp(), good, IBV_QP_QKEY) == EINVAL);
	for (int i = 0; i < REFUSED; i++)
		CHECK(connect_by_hand(new_qp(), bad[i], 0) == EINVAL);
	for (int i = REFUSED; i <= REFUSED + LOST; i++) { // the last is unspoilt
		struct ibv_qp *a = new_qp(), *b = new_qp();
		struct ibv_qp_attr back = good;
		bad[i].dest_qp_num = b->qp_num, back.dest_qp_num = a->qp_num;
		CHECK(connect_by_hand(a, bad[i], 0) == 0 && connect_by_hand(b, back, 0) == 0);
		post_receive(b);
		post_send(a);
	}
	CHECK(completion().status == IBV_WC_SUCCESS && completion().status == IBV_WC_SUCCESS);
	for (int i = 0; i < LOST; i++)
		CHECK(completion().status == IBV_WC_RETRY_EXC_ERR);
}

const struct part card_parts[] = {
	{"queue-memory", queue_memory}, {"overrun", overrun}, {"lost-confirmation", lost_confirmation},
	{"address-change", address_change}, {"early-arm", early_arm}, {"corruption", corruption},
	{"changed-buffer", changed_buffer}, {"excess-read", excess_read}, {"infiniband", infiniband}, {"resize", resize},
	{0},
};
