// Tests of races within the model. A trap stops a poll after each of its instructions
// in turn, and another thread acts meanwhile, as if the poll had lost its processor.

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <time.h>
#include <ucontext.h>

#include "harness.h"

enum { TRAP_FLAG = 0x100, PAUSE_NS = 2000000, SECOND = 1000000000 };

static sem_t paused, replaced;
static volatile int steps_left;
static struct ibv_qp *qp;

// The pause has a limit, since the other thread may rightly wait for the poll to end.
static void step(int signal, siginfo_t *info, void *context) {
	if (--steps_left > 0)
		return;
	((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
	struct timespec end;
	clock_gettime(CLOCK_REALTIME, &end);
	end.tv_nsec += PAUSE_NS;
	end.tv_sec += end.tv_nsec / SECOND, end.tv_nsec %= SECOND;
	sem_post(&paused);
	sem_timedwait(&replaced, &end);
}

// The new queue pair takes the old one's place in the model's table.
static void *replace_qp(void *unused) {
	CHECK(sem_wait(&paused) == 0 && ibv_destroy_qp(qp) == 0);
	qp = new_qp();
	sem_post(&replaced);
	return unused;
}

// poll_with_pause reports whether the pause came before the poll had ended.
static bool poll_with_pause(int steps) {
	pthread_t other;
	struct ibv_wc wc[2];
	sem_init(&paused, 0, 0);
	sem_init(&replaced, 0, 0);
	CHECK(pthread_create(&other, NULL, replace_qp, NULL) == 0);
	steps_left = steps;
	__builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | TRAP_FLAG);
	ibv_poll_cq(cq, 2, wc);
	bool within = steps_left <= 0;
	while (steps_left > 0) {
	}
	pthread_join(other, NULL);
	return within;
}

// A queue pair that has failed takes any request, and flushes it.
static void fail_qp(void) { CHECK(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) == 0); }

// A completion of a destroyed queue pair must not count for the one that replaces it,
// whose queues must hold exactly what was asked for.
static void destroy_during_poll(void) {
	CHECK(sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = step, .sa_flags = SA_SIGINFO}, NULL) == 0);
	qp = new_qp();
	fail_qp();
	bool within = true;
	for (int steps = 1; within; steps++) {
		post_receive(qp);
		post_send(qp);
		usleep(100); // until both completions are due
		within = poll_with_pause(steps);
		fail_qp();
		for (int i = 0; i < DEPTH; i++)
			post_receive(qp), post_send(qp);
		CHECK(ibv_post_recv(qp, &(struct ibv_recv_wr){0}, &(struct ibv_recv_wr *){0}) == ENOMEM);
		CHECK(ibv_post_send(qp, &(struct ibv_send_wr){.opcode = IBV_WR_SEND}, &(struct ibv_send_wr *){0}) == ENOMEM);
		for (int i = 0; i < 2 * DEPTH; i++)
			completion();
	}
}

const struct part stepped_parts[] = {
	{"destroy-during-poll", destroy_during_poll},
	{0},
};
