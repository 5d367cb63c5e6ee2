// Tests of faults that leave the card in place. The script shortens MODELNIC_UNREACHABLE_MS
// for those that wait for it.

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "harness.h"

static void expect_active_port(void) {
	struct ibv_port_attr port;
	CHECK(ibv_query_port(pd->context, 1, &port) == 0 && port.state == IBV_PORT_ACTIVE);
	CHECK(system("grep -q ACTIVE /sys/class/infiniband/model0/ports/1/state") == 0 && !readable(pd->context->async_fd));
}

static void silent_path(void) {
	start_listening();
	struct pair sending = new_pair(), closing = new_pair(), idle = new_pair();
	happen_to(WHOLE_FABRIC, "path-down");
	expect_active_port();
	CHECK(rdma_disconnect(closing.dialer) == 0 && expect(RDMA_CM_EVENT_DISCONNECTED) == closing.dialer && !readable(events->fd));
	post_send(sending.a);
	CHECK(completion().status == IBV_WC_RETRY_EXC_ERR);
	if (strncmp(getenv("MODELNIC_CARD"), "e810", 4) == 0) // irdma also says that the queue pair failed
		expect_async(IBV_EVENT_QP_FATAL);
	if (strcmp(getenv("MODELNIC_CARD"), "bnxt_re") == 0)
		expect_async(IBV_EVENT_QP_ACCESS_ERR);
	if (on_iwarp())
		CHECK(expect(RDMA_CM_EVENT_DISCONNECTED) == sending.dialer);
	happen_to(WHOLE_FABRIC, "path-up");
	expect_active_port();
	CHECK(!readable(events->fd));
	expect_delivery(idle.a);
	expect_delivery(new_pair().a);
}

// The script makes the wait longer than its own time limit.
static void abandoned_dial(void) {
	start_listening();
	happen("path-down");
	struct rdma_cm_id *id = dial(prepare_dial(new_qp()));
	happen("path-up");
	CHECK(!readable(events->fd));
	hang_up(id);
	expect_delivery(new_pair().a);
}

static void expect_unreachable(void) { CHECK(expect(RDMA_CM_EVENT_UNREACHABLE) && last_status == -ETIMEDOUT); }

static void role_stranded_dialer(void) {
	set_up();
	raise(SIGSTOP);
	dial(prepare_dial(new_qp()));
	expect_unreachable();
}

// First a response is lost, and then the request of a process that has started meanwhile.
static void unanswered_dial(void) {
	set_up();
	start_listening();
	dial(prepare_dial(new_qp()));
	struct rdma_cm_id *request = expect(RDMA_CM_EVENT_CONNECT_REQUEST);
	happen_to(WHOLE_FABRIC, "path-down");
	answer(request, new_qp(), 0);
	if (on_iwarp()) // its acceptor waits for no third message
		expect(RDMA_CM_EVENT_ESTABLISHED);
	else
		expect_unreachable();
	expect_unreachable();

	happen("path-up");
	int status;
	pid_t child = spawn("stranded-dialer");
	CHECK(kill(child, SIGCONT) == 0 && waitpid(child, &status, 0) == child && status == 0 && !readable(events->fd));
}

static void role_failing_acceptor(void) {
	set_up();
	start_listening();
	raise(SIGSTOP);
	struct ibv_qp *qp = new_qp(), *unconnected = new_qp();
	answer(expect(RDMA_CM_EVENT_CONNECT_REQUEST), qp, RECEIVES);
	expect(RDMA_CM_EVENT_ESTABLISHED);
	raise(SIGSTOP); // until the dialer is ready too
	happen("qp-error");
	expect_async(IBV_EVENT_QP_FATAL);
	CHECK(!readable(pd->context->async_fd));
	for (int i = 0; i < RECEIVES; i++)
		CHECK(completion().status == IBV_WC_WR_FLUSH_ERR);
	struct ibv_qp_attr a;
	CHECK(ibv_query_qp(qp, &a, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}) == 0 && a.qp_state == IBV_QPS_ERR);
	CHECK(ibv_query_qp(unconnected, &a, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}) == 0 && a.qp_state == IBV_QPS_RESET);
	if (on_iwarp())
		expect(RDMA_CM_EVENT_DISCONNECTED);
	expect_delivery(new_pair().a); // through the same completion queue
	raise(SIGSTOP);
}

static void await_stop(pid_t child) {
	int status;
	CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
}

static void failed_qp(void) {
	set_up();
	pid_t child = spawn("failing-acceptor");
	struct ibv_qp *qp = dial(prepare_dial(new_qp()))->context;
	kill(child, SIGCONT);
	finish_dial();
	await_stop(child);
	kill(child, SIGCONT);
	await_stop(child);
	if (on_iwarp())
		expect(RDMA_CM_EVENT_DISCONNECTED);
	CHECK(!readable(events->fd) && !readable(pd->context->async_fd));
	post_send(qp);
	CHECK(completion().status == (on_iwarp() ? IBV_WC_WR_FLUSH_ERR : IBV_WC_RETRY_EXC_ERR));
	end(child);
}

const struct part fault_parts[] = {
	{"silent-path", silent_path}, {"abandoned-dial", abandoned_dial}, {"unanswered-dial", unanswered_dial, true},
	{"stranded-dialer", role_stranded_dialer, true}, {"failed-qp", failed_qp, true}, {"failing-acceptor", role_failing_acceptor, true},
	{0},
};
