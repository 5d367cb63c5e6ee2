#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "process.h"
#include "rdmanet.h"

enum { EXIT_WAIT_MS = 10000 };

static bool forked; // set only in a child, while that has one thread

// A thread-local buffer would have to fit in the little static TLS that dlopen has to spare.
static pthread_key_t message_key;

static sigset_t loader_mask;

static void note_fork(void) { forked = true; }

// Go's threads inherit the signal mask that the loading thread has when Go's constructor
// runs, and unblock only what the runtime needs. With the rest blocked, a signal always goes
// to one of the program's own threads, as sigwait and signalfd require. The priority puts
// this constructor before Go's, and the order of linking puts the next one after it.
__attribute__((constructor(101))) static void before_go_starts(void) {
	pthread_key_create(&message_key, free);
	pthread_atfork(NULL, NULL, note_fork);
	sigset_t all;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &loader_mask);
}

__attribute__((constructor)) static void after_go_starts(void) { pthread_sigmask(SIG_SETMASK, &loader_mask, NULL); }

// This never enters Go, so it is safe even if a signal handler has called exit.
__attribute__((destructor)) static void at_exit(void) {
	if (!forked) rdmanet_finish_closes(EXIT_WAIT_MS);
}

bool process_forked(void) { return forked; }

// Without SA_ONSTACK a handler may run on a goroutine's stack, which is too small for it.
// Go adds the flag only to the handlers that exist when it starts.
void process_adapt_handlers(void) {
	for (int signal = 1; signal < NSIG; signal++) {
		struct sigaction action;
		if (sigaction(signal, NULL, &action) != 0 || action.sa_flags & SA_ONSTACK) continue;
		if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) continue;
		action.sa_flags |= SA_ONSTACK;
		sigaction(signal, &action, NULL);
	}
}

const char *process_settings(void) {
	const char *value = getenv("RDMANET");
	return value ? value : "";
}

void thread_set_message(char *message) {
	char *before = pthread_getspecific(message_key);
	free(pthread_setspecific(message_key, message) == 0 ? before : message);
}

const char *thread_message(void) { return pthread_getspecific(message_key); }

int64_t clock_ms(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void sleep_briefly(void) { nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL); }
