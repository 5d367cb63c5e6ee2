// Tests of the model. The argument names one. Every ID here is without a queue pair
// of its own, so the program changes the states and calls rdma_establish.

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <rdma/rdma_cma.h>

#define CHECK(ok) ((ok) ? (void)0 : (fprintf(stderr, "FAIL test.c:%d: %s (%m)\n", __LINE__, #ok), exit(1)))

enum { MANY = 10000, DEPTH = 64 };

static struct rdma_event_channel *events;
static struct ibv_comp_channel *interrupts;
static struct ibv_pd *pd;
static struct ibv_cq *cq;

static void set_up(void) {
	CHECK(events = rdma_create_event_channel());
	struct ibv_context *device = rdma_get_devices(NULL)[0];
	CHECK(pd = ibv_alloc_pd(device));
	CHECK(interrupts = ibv_create_comp_channel(device));
	CHECK(cq = ibv_create_cq(device, 1 << 16, NULL, interrupts, 0));
}

static struct sockaddr *address(void) {
	static struct sockaddr_in a;
	a = (struct sockaddr_in){AF_INET, htons(7000), {htonl(0xc0000201)}};
	return (struct sockaddr *)&a;
}

static struct rdma_cm_id *new_id(void *context) {
	struct rdma_cm_id *id;
	CHECK(rdma_create_id(events, &id, context, RDMA_PS_TCP) == 0);
	return id;
}

static struct rdma_cm_id *expect(enum rdma_cm_event_type kind) {
	struct rdma_cm_event *e;
	CHECK(rdma_get_cm_event(events, &e) == 0);
	if (e->event != kind)
		fprintf(stderr, "got %s, want %s\n", rdma_event_str(e->event), rdma_event_str(kind));
	CHECK(e->event == kind);
	struct rdma_cm_id *id = e->id;
	rdma_ack_cm_event(e);
	return id;
}

static struct ibv_qp *new_qp(void) {
	struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .cap = {DEPTH, DEPTH, 1, 1}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
	});
	CHECK(qp);
	return qp;
}

// An ID's context is its queue pair.
static void enter(struct rdma_cm_id *id, enum ibv_qp_state from, enum ibv_qp_state to) {
	for (; from <= to; from++) {
		struct ibv_qp_attr a = {.qp_state = from};
		int mask;
		CHECK(rdma_init_qp_attr(id, &a, &mask) == 0);
		CHECK(ibv_modify_qp(id->context, &a, mask) == 0);
	}
}

static struct rdma_conn_param *parameters(struct rdma_cm_id *id) {
	static struct rdma_conn_param p;
	p = (struct rdma_conn_param){.qp_num = ((struct ibv_qp *)id->context)->qp_num, .rnr_retry_count = 7};
	return &p;
}

static struct rdma_cm_id *start_listening(void) {
	struct rdma_cm_id *id = new_id(NULL);
	CHECK(rdma_bind_addr(id, address()) == 0 && rdma_listen(id, 0) == 0);
	return id;
}

static struct rdma_cm_id *prepare_dial(struct ibv_qp *qp) {
	struct rdma_cm_id *id = new_id(qp);
	CHECK(rdma_resolve_addr(id, NULL, address(), 1000) == 0 && expect(RDMA_CM_EVENT_ADDR_RESOLVED) == id);
	CHECK(rdma_resolve_route(id, 1000) == 0 && expect(RDMA_CM_EVENT_ROUTE_RESOLVED) == id);
	enter(id, IBV_QPS_INIT, IBV_QPS_INIT);
	return id;
}

static struct rdma_cm_id *dial(struct rdma_cm_id *id) {
	CHECK(rdma_connect(id, parameters(id)) == 0);
	return id;
}

static void finish_dial(void) {
	struct rdma_cm_id *id = expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
	enter(id, IBV_QPS_RTR, IBV_QPS_RTS);
	CHECK(rdma_establish(id) == 0);
}

static void post_receive(struct ibv_qp *qp) {
	struct ibv_recv_wr *bad;
	CHECK(ibv_post_recv(qp, &(struct ibv_recv_wr){.wr_id = (uintptr_t)qp}, &bad) == 0);
}

static struct rdma_cm_id *answer(struct rdma_cm_id *id, struct ibv_qp *qp, int receives) {
	id->context = qp;
	enter(id, IBV_QPS_INIT, IBV_QPS_RTS);
	while (receives-- > 0)
		post_receive(qp);
	CHECK(rdma_accept(id, parameters(id)) == 0);
	return id;
}

static void post_send(struct ibv_qp *qp) {
	struct ibv_send_wr *bad;
	CHECK(ibv_post_send(qp, &(struct ibv_send_wr){.opcode = IBV_WR_SEND}, &bad) == 0);
}

static struct ibv_wc completion(void) {
	struct ibv_wc wc;
	while (ibv_poll_cq(cq, 1, &wc) == 0) {
	}
	return wc;
}

static void hang_up(struct rdma_cm_id *id) { CHECK(ibv_destroy_qp(id->context) == 0 && rdma_destroy_id(id) == 0); }

// spawn runs this program in another role. The child stops itself once it is ready.
static pid_t spawn(const char *role) {
	pid_t pid = vfork();
	if (pid == 0) {
		execl("/proc/self/exe", "test", role, NULL);
		_exit(1);
	}
	int status;
	CHECK(waitpid(pid, &status, WUNTRACED) == pid && WIFSTOPPED(status));
	return pid;
}

static void end(pid_t pid) {
	int status;
	CHECK(kill(pid, SIGKILL) == 0 && waitpid(pid, &status, 0) == pid && WIFSIGNALED(status));
}

// holdings counts the process's descriptors and its mappings of nodes.
static int holdings(void) {
	int n = 0;
	DIR *fds = opendir("/proc/self/fd");
	while (readdir(fds))
		n++;
	closedir(fds);
	FILE *maps = fopen("/proc/self/maps", "r");
	for (char line[512]; fgets(line, sizeof line, maps);)
		n += strstr(line, "/fabric/") != NULL;
	fclose(maps);
	return n;
}

static long pinned_kib(void) {
	long kib = -1;
	FILE *status = fopen("/proc/self/status", "r");
	for (char line[512]; fgets(line, sizeof line, status);)
		sscanf(line, "VmPin: %ld", &kib);
	fclose(status);
	return kib;
}

// Only a process that the kernel exempts can lock more than its limit.
static int exempt_from_limit(void) {
	void *p = mmap(NULL, 100 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
	return p != MAP_FAILED && munmap(p, 100 << 20) == 0;
}

// The script's time limit bounds each wait.
#define EVENTUALLY(ok) while (!(ok)) usleep(1000)

static void pinning(void) {
	char *bytes = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *source = ibv_reg_mr(pd, bytes, 1 << 19, 0);
	CHECK(source && pinned_kib() == 512);
	struct ibv_mr *target = ibv_reg_mr(pd, bytes, 1 << 20, IBV_ACCESS_LOCAL_WRITE);
	CHECK(target && pinned_kib() == 1536);
	CHECK(ibv_dereg_mr(source) == 0 && ibv_dereg_mr(target) == 0);
	EVENTUALLY(pinned_kib() == 0);
	if (exempt_from_limit()) {
		int before = holdings();
		char *large = mmap(NULL, 100 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		madvise(large, 100 << 20, MADV_NOHUGEPAGE);
		CHECK((source = ibv_reg_mr(pd, large, 100 << 20, 0)) && pinned_kib() == 100 << 10 && holdings() == before);
		CHECK(ibv_dereg_mr(source) == 0);
		EVENTUALLY(pinned_kib() == 0);
	}
	CHECK(ibv_reg_mr(pd, "read-only", 9, 0));
	munmap(bytes, 1 << 20);
	CHECK(!ibv_reg_mr(pd, bytes, 1, 0) && errno == EFAULT);
}

static void *make_qp(void *unused) { return new_qp(); }

// 64 commands of 20 ms in 32 slots take two turns at least.
static void commands(void) {
	pthread_t threads[64];
	struct timespec from, to;
	clock_gettime(CLOCK_MONOTONIC, &from);
	for (int i = 0; i < 64; i++)
		CHECK(pthread_create(&threads[i], NULL, make_qp, NULL) == 0);
	for (int i = 0; i < 64; i++)
		pthread_join(threads[i], NULL);
	clock_gettime(CLOCK_MONOTONIC, &to);
	long ms = (to.tv_sec - from.tv_sec) * 1000 + (to.tv_nsec - from.tv_nsec) / 1000000;
	CHECK(ms >= 40 && ms < 64 * 20); // one after another, they could not take less than the second figure
}

// Two queue pairs serve one connection after another, and leave nothing for the next.
static void reuse(void) {
	struct ibv_qp *a = new_qp(), *b = new_qp();
	struct rdma_cm_id *listener = start_listening();
	for (int i = 0; i < 2 * DEPTH; i++) {
		struct rdma_cm_id *dialer = dial(prepare_dial(a)), *acceptor = answer(expect(RDMA_CM_EVENT_CONNECT_REQUEST), b, 3);
		finish_dial();
		expect(RDMA_CM_EVENT_ESTABLISHED);
		post_send(a);
		CHECK(completion().status == IBV_WC_SUCCESS && completion().status == IBV_WC_SUCCESS);
		post_send(a);
		CHECK(rdma_disconnect(dialer) == 0);
		expect(RDMA_CM_EVENT_DISCONNECTED);
		expect(RDMA_CM_EVENT_DISCONNECTED);
		struct ibv_qp_attr reset = {.qp_state = IBV_QPS_RESET};
		CHECK(ibv_modify_qp(b, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) == 0);
		CHECK(ibv_modify_qp(a, &reset, IBV_QP_STATE) == 0 && ibv_modify_qp(b, &reset, IBV_QP_STATE) == 0);
		CHECK(rdma_destroy_id(dialer) == 0 && rdma_destroy_id(acceptor) == 0);
	}
	// A listener that closes refuses the requests that it has not fetched.
	dial(prepare_dial(a));
	CHECK(rdma_destroy_id(listener) == 0);
	expect(RDMA_CM_EVENT_REJECTED);
}

static void role_listener(void) {
	start_listening();
	raise(SIGSTOP);
	for (struct rdma_cm_event *e; rdma_get_cm_event(events, &e) == 0; rdma_ack_cm_event(e))
		if (e->event == RDMA_CM_EVENT_CONNECT_REQUEST)
			answer(e->id, new_qp(), 0);
}

// The requests wait while the listener is stopped. Its death then ends every
// connection, frees its port, and leaves nothing of it in this process.
static void many_connections(void) {
	static struct rdma_cm_id *ids[MANY];
	int before = holdings();
	pid_t listener = spawn("listener");
	struct rdma_cm_id *rival = new_id(NULL);
	CHECK(rdma_bind_addr(rival, address()) != 0 && errno == EADDRINUSE);
	for (int i = 0; i < MANY; i++)
		ids[i] = dial(prepare_dial(new_qp()));
	kill(listener, SIGCONT);
	for (int i = 0; i < MANY; i++)
		finish_dial();
	end(listener);
	CHECK(rdma_bind_addr(rival, address()) == 0);
	for (int i = 0; i < MANY; i++)
		expect(RDMA_CM_EVENT_DISCONNECTED);
	for (int i = 0; i < MANY; i++)
		hang_up(ids[i]);
	EVENTUALLY(holdings() == before);
}

static void stopped_listener(void) {
	pid_t listener = spawn("listener");
	hang_up(dial(prepare_dial(new_qp())));
	struct rdma_cm_id *id = dial(prepare_dial(new_qp()));
	CHECK(poll(&(struct pollfd){events->fd, POLLIN}, 1, 50) == 0);
	end(listener);
	CHECK(expect(RDMA_CM_EVENT_REJECTED) == id);
	dial(prepare_dial(new_qp()));
	expect(RDMA_CM_EVENT_REJECTED);
}

static void role_sender(void) {
	struct ibv_qp *qp = dial(prepare_dial(new_qp()))->context;
	raise(SIGSTOP);
	finish_dial();
	for (;; completion())
		post_send(qp);
}

static pid_t victim;

static void *kill_victim(void *unused) {
	usleep(rand() % 300);
	end(victim);
	return unused;
}

// Senders die at random moments. The completion queue that they share must keep
// both its completions and its interrupts: it is armed only after each interrupt.
static void killed_senders(void) {
	start_listening();
	CHECK(fcntl(interrupts->fd, F_SETFL, O_NONBLOCK) == 0 && ibv_req_notify_cq(cq, 0) == 0);
	for (int round = 0; round < 150; round++) {
		victim = spawn("sender");
		struct rdma_cm_id *id = answer(expect(RDMA_CM_EVENT_CONNECT_REQUEST), new_qp(), DEPTH);
		kill(victim, SIGCONT);
		expect(RDMA_CM_EVENT_ESTABLISHED);
		pthread_t killer;
		CHECK(pthread_create(&killer, NULL, kill_victim, NULL) == 0);
		for (int flushed = 0; !flushed;) {
			if (poll(&(struct pollfd){events->fd, POLLIN}, 1, 0) == 1) {
				expect(RDMA_CM_EVENT_DISCONNECTED);
				CHECK(ibv_modify_qp(id->context, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) == 0);
			}
			struct ibv_cq *woken;
			if (ibv_get_cq_event(interrupts, &woken, &(void *){0}) != 0)
				continue;
			ibv_ack_cq_events(woken, 1);
			CHECK(ibv_req_notify_cq(cq, 0) == 0);
			for (struct ibv_wc wc; ibv_poll_cq(cq, 1, &wc) == 1;) {
				if (wc.status == IBV_WC_SUCCESS)
					post_receive(id->context);
				else
					flushed++;
			}
		}
		pthread_join(killer, NULL);
		hang_up(id);
	}
}

// The rest need a profile.

static void happen(const char *event) {
	char command[96];
	snprintf(command, sizeof command, "/dev/infiniband/fabric/event %s %d", event, getpid());
	CHECK(system(command) == 0);
}

static void expect_async(enum ibv_event_type type) {
	struct ibv_async_event e;
	CHECK(ibv_get_async_event(pd->context, &e) == 0 && e.event_type == type);
	ibv_ack_async_event(&e);
}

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

// connect_to_self leaves the acceptor's ESTABLISHED unfetched, and returns the acceptor.
static struct rdma_cm_id *connect_to_self(struct ibv_qp *dialer, struct ibv_qp *acceptor) {
	dial(prepare_dial(dialer));
	struct rdma_cm_id *id = answer(expect(RDMA_CM_EVENT_CONNECT_REQUEST), acceptor, DEPTH);
	finish_dial();
	return id;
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

// by_lid takes a queue pair on port 1 through its states, and returns the first error.
static int by_lid(struct ibv_qp *qp, struct ibv_qp_attr a, int extra_mask) {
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
	CHECK(by_lid(new_qp(), good, IBV_QP_QKEY) == EINVAL);
	for (int i = 0; i < REFUSED; i++)
		CHECK(by_lid(new_qp(), bad[i], 0) == EINVAL);
	for (int i = REFUSED; i <= REFUSED + LOST; i++) { // the last is unspoilt
		struct ibv_qp *a = new_qp(), *b = new_qp();
		struct ibv_qp_attr back = good;
		bad[i].dest_qp_num = b->qp_num, back.dest_qp_num = a->qp_num;
		CHECK(by_lid(a, bad[i], 0) == 0 && by_lid(b, back, 0) == 0);
		post_receive(b);
		post_send(a);
	}
	CHECK(completion().status == IBV_WC_SUCCESS && completion().status == IBV_WC_SUCCESS);
	for (int i = 0; i < LOST; i++)
		CHECK(completion().status == IBV_WC_RETRY_EXC_ERR);
}

int main(int argc, char **argv) {
	static const struct {
		const char *name;
		void (*run)(void);
	} parts[] = {
		{"pinning", pinning}, {"commands", commands}, {"reuse", reuse}, {"many-connections", many_connections},
		{"stopped-listener", stopped_listener}, {"killed-senders", killed_senders},
		{"queue-memory", queue_memory}, {"overrun", overrun}, {"lost-confirmation", lost_confirmation},
		{"address-change", address_change}, {"early-arm", early_arm}, {"corruption", corruption},
		{"changed-buffer", changed_buffer}, {"excess-read", excess_read}, {"infiniband", infiniband},
		{"listener", role_listener}, {"sender", role_sender},
	};
	prctl(PR_SET_PDEATHSIG, SIGKILL); // so that a failure leaves no child behind
	for (size_t i = 0; argc == 2 && i < sizeof parts / sizeof *parts; i++) {
		if (strcmp(argv[1], parts[i].name) == 0) {
			set_up();
			parts[i].run();
			return 0;
		}
	}
	fprintf(stderr, "no such test\n");
	return 2;
}
