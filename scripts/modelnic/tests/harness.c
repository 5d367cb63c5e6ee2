// Opens the device, runs the part that the argument names, and makes its connections.

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "harness.h"

struct rdma_event_channel *events;
struct ibv_comp_channel *interrupts;
struct ibv_pd *pd;
struct ibv_cq *cq;
uint32_t own_ip = FIRST_IP;
int last_status;

static int cq_entries = 1 << 16;

void use_device(struct ibv_context *device) {
	CHECK(pd = ibv_alloc_pd(device));
	CHECK(interrupts = ibv_create_comp_channel(device));
	CHECK(cq = ibv_create_cq(device, cq_entries, NULL, interrupts, 0));
}

void set_up(void) {
	CHECK(events = rdma_create_event_channel());
	use_device(rdma_get_devices(NULL)[0]);
}

struct sockaddr *address(void) {
	static struct sockaddr_in a;
	a = (struct sockaddr_in){AF_INET, htons(PORT), {htonl(own_ip)}};
	return (struct sockaddr *)&a;
}

struct rdma_cm_id *listen_on(uint32_t ip) {
	struct rdma_cm_id *id = new_id(NULL);
	struct sockaddr_in a = {AF_INET, htons(PORT), {htonl(ip)}};
	CHECK(rdma_bind_addr(id, (struct sockaddr *)&a) == 0 && rdma_listen(id, 0) == 0);
	return id;
}

struct rdma_cm_id *new_id(void *context) {
	struct rdma_cm_id *id;
	CHECK(rdma_create_id(events, &id, context, RDMA_PS_TCP) == 0);
	return id;
}

struct rdma_cm_id *expect(enum rdma_cm_event_type kind) {
	struct rdma_cm_event *e;
	CHECK(rdma_get_cm_event(events, &e) == 0);
	if (e->event != kind)
		fprintf(stderr, "got %s, want %s\n", rdma_event_str(e->event), rdma_event_str(kind));
	CHECK(e->event == kind);
	struct rdma_cm_id *id = e->id;
	last_status = e->status;
	rdma_ack_cm_event(e);
	return id;
}

struct ibv_qp *new_qp(void) {
	struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .cap = {DEPTH, DEPTH, 1, 1}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
	});
	CHECK(qp);
	return qp;
}

enum { ACK_TIMEOUT = 14 }; // 67 ms

// An ID's context is its queue pair.
static void enter(struct rdma_cm_id *id, enum ibv_qp_state from, enum ibv_qp_state to) {
	for (; from <= to; from++) {
		struct ibv_qp_attr a = {.qp_state = from};
		int mask;
		CHECK(rdma_init_qp_attr(id, &a, &mask) == 0);
		a.timeout = ACK_TIMEOUT;
		CHECK(ibv_modify_qp(id->context, &a, mask) == 0);
	}
}

static struct rdma_conn_param *parameters(struct rdma_cm_id *id) {
	static struct rdma_conn_param p;
	p = (struct rdma_conn_param){.qp_num = ((struct ibv_qp *)id->context)->qp_num, .rnr_retry_count = 7};
	return &p;
}

struct rdma_cm_id *start_listening(void) { return listen_on(own_ip); }

struct rdma_cm_id *prepare_dial(struct ibv_qp *qp) {
	struct rdma_cm_id *id = new_id(qp);
	CHECK(rdma_resolve_addr(id, NULL, address(), 1000) == 0 && expect(RDMA_CM_EVENT_ADDR_RESOLVED) == id);
	CHECK(rdma_resolve_route(id, 1000) == 0 && expect(RDMA_CM_EVENT_ROUTE_RESOLVED) == id);
	enter(id, IBV_QPS_INIT, IBV_QPS_INIT);
	return id;
}

struct rdma_cm_id *dial(struct rdma_cm_id *id) {
	CHECK(rdma_connect(id, parameters(id)) == 0);
	return id;
}

void finish_dial(void) {
	if (on_iwarp()) {
		expect(RDMA_CM_EVENT_ESTABLISHED);
		return;
	}
	struct rdma_cm_id *id = expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
	enter(id, IBV_QPS_RTR, IBV_QPS_RTS);
	CHECK(rdma_establish(id) == 0);
}

void post_receive(struct ibv_qp *qp) {
	struct ibv_recv_wr *bad;
	CHECK(ibv_post_recv(qp, &(struct ibv_recv_wr){.wr_id = (uintptr_t)qp}, &bad) == 0);
}

struct rdma_cm_id *answer(struct rdma_cm_id *id, struct ibv_qp *qp, int receives) {
	id->context = qp;
	enter(id, IBV_QPS_INIT, IBV_QPS_RTS);
	while (receives-- > 0)
		post_receive(qp);
	CHECK(rdma_accept(id, parameters(id)) == 0);
	return id;
}

// connect_to_self leaves one ESTABLISHED unfetched, and returns the acceptor.
struct rdma_cm_id *connect_to_self(struct ibv_qp *dialer, struct ibv_qp *acceptor) {
	dial(prepare_dial(dialer));
	struct rdma_cm_id *id = answer(expect(RDMA_CM_EVENT_CONNECT_REQUEST), acceptor, DEPTH);
	finish_dial();
	return id;
}

struct pair new_pair(void) {
	struct pair p = {.a = new_qp(), .b = new_qp()};
	p.dialer = dial(prepare_dial(p.a));
	p.acceptor = answer(expect(RDMA_CM_EVENT_CONNECT_REQUEST), p.b, RECEIVES);
	finish_dial();
	expect(RDMA_CM_EVENT_ESTABLISHED);
	return p;
}

// connect_by_hand takes a queue pair through its states, and returns the first error.
int connect_by_hand(struct ibv_qp *qp, struct ibv_qp_attr a, int extra_mask) {
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	int error = 0;
	for (a.qp_state = IBV_QPS_INIT; a.qp_state <= IBV_QPS_RTS && !error; a.qp_state++)
		error = ibv_modify_qp(qp, &a, IBV_QP_STATE | masks[a.qp_state] | extra_mask);
	return error;
}

void post_send(struct ibv_qp *qp) {
	struct ibv_send_wr *bad;
	CHECK(ibv_post_send(qp, &(struct ibv_send_wr){.opcode = IBV_WR_SEND}, &bad) == 0);
}

struct ibv_wc completion(void) {
	struct ibv_wc wc;
	while (ibv_poll_cq(cq, 1, &wc) == 0) {
	}
	return wc;
}

void expect_delivery(struct ibv_qp *from) {
	post_send(from);
	CHECK(completion().status == IBV_WC_SUCCESS && completion().status == IBV_WC_SUCCESS);
}

void expect_async(enum ibv_event_type type) {
	struct ibv_async_event e;
	CHECK(ibv_get_async_event(pd->context, &e) == 0 && e.event_type == type);
	ibv_ack_async_event(&e);
}

// An end whose peer is closed first may be disconnected before it hears of the removal.
void expect_removals(int ids) {
	for (struct rdma_cm_event *e; ids > 0; rdma_ack_cm_event(e)) {
		CHECK(rdma_get_cm_event(events, &e) == 0);
		CHECK(e->event == RDMA_CM_EVENT_DEVICE_REMOVAL || e->event == RDMA_CM_EVENT_DISCONNECTED);
		ids -= e->event == RDMA_CM_EVENT_DEVICE_REMOVAL;
	}
}

bool readable(int fd) { return poll(&(struct pollfd){fd, POLLIN}, 1, 0) == 1; }

void happen_to(pid_t pid, const char *event) {
	char command[96];
	snprintf(command, sizeof command, "/dev/infiniband/fabric/event %s %.0d", event, pid);
	CHECK(system(command) == 0);
}

// spawn runs this program in another role. The child stops itself once it is ready.
pid_t spawn(const char *role) {
	pid_t pid = vfork();
	if (pid == 0) {
		execl("/proc/self/exe", "test", role, NULL);
		_exit(1);
	}
	int status;
	CHECK(waitpid(pid, &status, WUNTRACED) == pid && WIFSTOPPED(status));
	return pid;
}

void end(pid_t pid) {
	int status;
	CHECK(kill(pid, SIGKILL) == 0 && waitpid(pid, &status, 0) == pid && WIFSIGNALED(status));
}

void hang_up(struct rdma_cm_id *id) { CHECK(ibv_destroy_qp(id->context) == 0 && rdma_destroy_id(id) == 0); }

long pinned_kib(void) {
	long kib = -1;
	FILE *status = fopen("/proc/self/status", "r");
	for (char line[512]; fgets(line, sizeof line, status);)
		sscanf(line, "VmPin: %ld", &kib);
	fclose(status);
	return kib;
}

static const struct part *find_part(const char *name) {
	static const struct part *const lists[] = {plain_parts, card_parts, stepped_parts, hotplug_parts, fault_parts, two_card_parts, provider_fault_parts, NULL};
	for (const struct part *const *list = lists; *list; list++)
		for (const struct part *part = *list; part->name; part++)
			if (strcmp(name, part->name) == 0)
				return part;
	return NULL;
}

int main(int argc, char **argv) {
	prctl(PR_SET_PDEATHSIG, SIGKILL); // so that a failure leaves no child behind
	const struct part *part = argc == 2 ? find_part(argv[1]) : NULL;
	if (!part) {
		fprintf(stderr, "no such test\n");
		return 2;
	}
	if (part->opens_device)
		cq_entries = 2 * DEPTH; // so that many fit under `ulimit -l`
	else
		set_up();
	part->run();
	return 0;
}
