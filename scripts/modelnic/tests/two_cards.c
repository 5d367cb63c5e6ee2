// Tests of a host with MODELNIC_CARDS=2.

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "harness.h"

static struct side {
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_comp_channel *interrupts;
} sides[2];

// use_card makes the harness work on that card.
static void use_card(int n) {
	pd = sides[n].pd, cq = sides[n].cq, interrupts = sides[n].interrupts;
	own_ip = n ? SECOND_IP : FIRST_IP;
}

static void open_card(int n) {
	int count;
	struct ibv_context **devices = rdma_get_devices(&count);
	CHECK(count == 2);
	use_device(devices[strcmp(devices[0]->device->name, n ? "model1" : "model0") != 0]);
	sides[n] = (struct side){pd, cq, interrupts};
	use_card(n);
}

static void open_both(void) {
	CHECK(events = rdma_create_event_channel());
	open_card(1);
	open_card(0);
}

static struct pair working_pair(int n) {
	use_card(n);
	struct pair p = new_pair();
	CHECK(p.dialer->verbs == pd->context && p.acceptor->verbs == pd->context);
	expect_delivery(p.a);
	return p;
}

static void two_cards(void) {
	open_both();
	CHECK(ibv_get_device_guid(sides[0].pd->context->device) != ibv_get_device_guid(sides[1].pd->context->device));
	struct rdma_cm_id *wildcard = listen_on(INADDR_ANY);
	working_pair(0);
	working_pair(1);
	CHECK(rdma_bind_addr(new_id(NULL), address()) != 0 && errno == EADDRNOTAVAIL);
	CHECK(rdma_destroy_id(wildcard) == 0);

	listen_on(FIRST_IP);
	dial(prepare_dial(new_qp()));
	expect(RDMA_CM_EVENT_REJECTED);
	listen_on(SECOND_IP);
	working_pair(1);

	struct sockaddr_in first = {AF_INET, 0, {htonl(FIRST_IP)}};
	CHECK(rdma_resolve_addr(new_id(NULL), (struct sockaddr *)&first, address(), 1000) == 0);
	CHECK(expect(RDMA_CM_EVENT_ADDR_ERROR) && last_status == -EHOSTUNREACH);
}

static struct ibv_mr *new_region(int n) {
	void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(sides[n].pd, page, 4096, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	CHECK(mr);
	return mr;
}

// write_with returns the status of a write, and passes over the receives that it has flushed.
static enum ibv_wc_status write_with(struct ibv_qp *qp, const struct ibv_mr *from, const struct ibv_mr *to) {
	struct ibv_send_wr wr = {
		.opcode = IBV_WR_RDMA_WRITE, .sg_list = &(struct ibv_sge){(uintptr_t)from->addr, 8, from->lkey}, .num_sge = 1,
		.wr.rdma = {(uintptr_t)to->addr, to->rkey},
	};
	CHECK(ibv_post_send(qp, &wr, &(struct ibv_send_wr *){0}) == 0);
	for (;;) {
		struct ibv_wc wc = completion();
		if (wc.qp_num == qp->qp_num)
			return wc.status;
	}
}

static void mixed_cards(void) {
	open_both();
	struct ibv_qp_init_attr a = {.send_cq = cq, .recv_cq = sides[1].cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
	CHECK(!ibv_create_qp(pd, &a) && errno == EINVAL);
	CHECK(!ibv_create_cq(pd->context, 1, NULL, sides[1].interrupts, 0) && errno == EBADF);
	start_listening();
	struct ibv_qp *first = new_pair().a, *second = new_pair().a;
	struct ibv_mr *own = new_region(0), *foreign = new_region(1);
	CHECK(write_with(first, own, own) == IBV_WC_SUCCESS);
	CHECK(write_with(first, foreign, own) == IBV_WC_LOC_PROT_ERR);
	CHECK(write_with(second, own, foreign) == IBV_WC_REM_ACCESS_ERR);
}

// No event for the second card may reach the first, whose descriptors stay quiet.
static void one_card_fails(void) {
	static const char *const faults[] = {"port-down", "path-down", "qp-error", "overrun", "addr-change", "lose-rtu", "remove"};
	open_both();
	listen_on(INADDR_ANY);
	for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
		char event[32];
		struct pair p = working_pair(0);
		snprintf(event, sizeof event, "-d model1 %s", faults[i]);
		happen_to(WHOLE_FABRIC, event);
		expect_delivery(p.a);
		CHECK(!readable(pd->context->async_fd) && !readable(interrupts->fd) && !readable(events->fd));
	}
	working_pair(0);
	use_card(1);
	expect_async(IBV_EVENT_PORT_ERR);
	expect_async(IBV_EVENT_CQ_ERR);
	expect_async(IBV_EVENT_DEVICE_FATAL);
	CHECK(rdma_resolve_addr(new_id(NULL), NULL, address(), 1000) == 0 && expect(RDMA_CM_EVENT_ADDR_ERROR) && last_status == -ENODEV);

	happen_to(WHOLE_FABRIC, "-d model1 add");
	happen("-d model1 port-up");
	happen("-d model1 path-up");
	open_card(1);
	happen("remove");
	expect_removals(2 * (sizeof faults / sizeof *faults + 1));
	struct rdma_cm_id *acceptor = connect_to_self(new_qp(), new_qp());
	CHECK(acceptor->verbs == pd->context);
}

// aim connects a queue pair to another, through the GID of that card.
static int aim(struct ibv_qp *qp, const struct ibv_qp *to, int card) {
	struct ibv_qp_attr a = {.port_num = 1, .ah_attr = {.is_global = 1, .port_num = 1}, .dest_qp_num = to->qp_num, .timeout = 14};
	CHECK(ibv_query_gid(sides[card].pd->context, 1, 0, &a.ah_attr.grh.dgid) == 0);
	return connect_by_hand(qp, a, 0);
}

static void two_cards_by_hand(void) {
	open_both();
	struct ibv_qp *first = new_qp();
	use_card(1);
	struct ibv_qp *a = new_qp(), *b = new_qp(), *stray = new_qp();
	CHECK(aim(a, b, 1) == 0 && aim(b, a, 1) == 0);
	post_receive(b);
	expect_delivery(a);

	CHECK(aim(new_qp(), first, 0) == ETIMEDOUT);
	CHECK(aim(stray, first, 1) == 0 && aim(first, stray, 0) == 0);
	post_receive(first);
	post_send(stray);
	CHECK(completion().status == IBV_WC_RETRY_EXC_ERR);
}

const struct part two_card_parts[] = {
	{"two-cards", two_cards, true}, {"mixed-cards", mixed_cards, true}, {"one-card-fails", one_card_fails, true},
	{"two-cards-by-hand", two_cards_by_hand, true},
	{0},
};
