// Tests of the model without a profile: pinning, commands, and the life of connections.

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "harness.h"

enum { MANY = 10000 };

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

// Only a process that the kernel exempts can lock more than its limit.
static int exempt_from_limit(void) {
	void *p = mmap(NULL, 100 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
	return p != MAP_FAILED && munmap(p, 100 << 20) == 0;
}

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

const struct part plain_parts[] = {
	{"pinning", pinning}, {"commands", commands}, {"reuse", reuse}, {"many-connections", many_connections},
	{"stopped-listener", stopped_listener}, {"killed-senders", killed_senders},
	{"listener", role_listener}, {"sender", role_sender},
	{0},
};
