// Tests that the profiles have the faults of their providers.

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

#include "harness.h"

enum { LANDING = 64 }; // the offset in bytes at which a message arrives

static char *bytes;
static struct ibv_mr *mr;
static struct ibv_qp *sender;

static struct ibv_sge element(int offset, uint32_t length) { return (struct ibv_sge){(uintptr_t)bytes + offset, length, mr->lkey}; }

// connect_sender connects a queue pair that may read, and whose peer has posted one receive.
static void connect_sender(void) {
	bytes = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(mr = ibv_reg_mr(pd, memcpy(bytes, "abcd", 4), 4096, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_REMOTE_WRITE));
	CHECK(sender = ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .cap = {4, 4, 2, 1, 16}, .qp_type = IBV_QPT_RC}));
	struct ibv_qp *receiver = new_qp();
	struct ibv_qp_attr a = {.port_num = 1, .max_rd_atomic = 1, .max_dest_rd_atomic = 1, .dest_qp_num = receiver->qp_num};
	CHECK(connect_by_hand(sender, a, 0) == 0);
	a.dest_qp_num = sender->qp_num;
	CHECK(connect_by_hand(receiver, a, 0) == 0);
	struct ibv_sge to = element(LANDING, 16);
	CHECK(ibv_post_recv(receiver, &(struct ibv_recv_wr){.sg_list = &to, .num_sge = 1}, &(struct ibv_recv_wr *){0}) == 0);
}

static int post(struct ibv_send_wr wr) { return ibv_post_send(sender, &wr, &(struct ibv_send_wr *){0}); }

static void ignored_inline(void) {
	connect_sender();
	struct ibv_sge unregistered = {(uintptr_t) "abcd", 4};
	CHECK(post((struct ibv_send_wr){.opcode = IBV_WR_SEND, .sg_list = &unregistered, .num_sge = 1, .send_flags = IBV_SEND_INLINE}) == 0);
	CHECK(completion().status == IBV_WC_LOC_PROT_ERR);
	CHECK(post((struct ibv_send_wr){.opcode = IBV_WR_SEND}) == EINVAL); // the queue pair has failed
}

static void repeated_element(void) {
	connect_sender();
	struct ibv_sge halves[] = {element(0, 2), element(2, 2)};
	CHECK(post((struct ibv_send_wr){.opcode = IBV_WR_SEND, .sg_list = halves, .num_sge = 2}) == 0);
	CHECK(completion().status == IBV_WC_SUCCESS && strcmp(bytes + LANDING, "abab") == 0);
	CHECK(post((struct ibv_send_wr){.opcode = IBV_WR_RDMA_READ}) == EINVAL);
}

static void corrupted_inline(void) {
	connect_sender();
	struct ibv_sge from = element(0, 4);
	CHECK(post((struct ibv_send_wr){.opcode = IBV_WR_SEND, .sg_list = &from, .num_sge = 1, .send_flags = IBV_SEND_INLINE}) == 0);
	CHECK(completion().status == IBV_WC_SUCCESS && strcmp(bytes + LANDING, "abc\x9b") == 0);
}

static void kept_length(void) {
	connect_sender();
	struct ibv_send_wr empty = {.opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED};
	struct ibv_sge from = element(0, 4);
	CHECK(post(empty) == 0 && completion().status == IBV_WC_SUCCESS);
	CHECK(post((struct ibv_send_wr){.opcode = IBV_WR_SEND, .sg_list = &from, .num_sge = 1, .next = &empty}) == 0);
	CHECK(completion().status == IBV_WC_SUCCESS && completion().status == IBV_WC_LOC_PROT_ERR);
}

static void lost_addend(void) {
	connect_sender();
	struct ibv_sge old = element(LANDING, 8);
	CHECK(post((struct ibv_send_wr){
		.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .sg_list = &old, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED,
		.wr.atomic = {.remote_addr = (uintptr_t)bytes, .compare_add = 1, .rkey = mr->rkey},
	}) == 0);
	CHECK(completion().status == IBV_WC_SUCCESS && strcmp(bytes + LANDING, "abcd") == 0 && strcmp(bytes, "abcd") == 0);
}

static void pass(int signal) { _exit(0); }

static void reused_number(void) {
	start_listening();
	struct pair p = new_pair();
	uint32_t number = p.a->qp_num;
	post_send(p.a);
	CHECK(ibv_destroy_qp(p.a) == 0 && new_qp()->qp_num == number);
	signal(SIGABRT, pass);
	close(STDERR_FILENO); // the model says why it aborts
	ibv_poll_cq(cq, DEPTH, (struct ibv_wc[DEPTH]){0});
	exit(1);
}

const struct part provider_fault_parts[] = {
	{"ignored-inline", ignored_inline}, {"repeated-element", repeated_element}, {"corrupted-inline", corrupted_inline},
	{"kept-length", kept_length}, {"lost-addend", lost_addend}, {"reused-number", reused_number},
	{0},
};
