#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "process.h"
#include "rdmanet.h"

enum { EXIT_WAIT_MS = 10000 };

static bool forked; // set only in a child, while that has one thread

// A thread-local buffer would have to fit in the little static TLS that dlopen has to spare.
static pthread_key_t message_key;

static sigset_t loader_mask;

// .NET stops its threads with SIGRTMIN, whose handler overflows .NET's small signal stacks if it
// gets SA_ONSTACK. So a handler that this signal has when the library is loaded stays as it is,
// and the signal is held back while a thread is in Go.
static bool hold_rtmin;
static struct sigaction rtmin_action;
static _Thread_local bool rtmin_was_blocked;

static bool lacks_onstack(const struct sigaction *action) {
	return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN && !(action->sa_flags & SA_ONSTACK);
}

// The library's ends of the sockets of rdmanet_socket, with one bit for each descriptor. The
// program would not see such an end close while a fork had it open. Only the pages in use take memory.
enum { MAX_DESCRIPTORS = 1 << 24 };
static _Atomic uint64_t private_descriptors[MAX_DESCRIPTORS / 64];
static atomic_int private_limit; // above all that have been private

void process_close_in_forks(int fd, bool must) {
	if (fd >= MAX_DESCRIPTORS) return;
	uint64_t bit = UINT64_C(1) << fd % 64;
	if (must) private_descriptors[fd / 64] |= bit;
	else private_descriptors[fd / 64] &= ~bit;
	for (int limit = private_limit; limit <= fd && !atomic_compare_exchange_weak(&private_limit, &limit, fd + 1);) continue;
}

static void note_fork(void) {
	forked = true;
	for (int fd = atomic_exchange(&private_limit, 0) - 1; fd >= 0; fd--)
		if (private_descriptors[fd / 64] >> fd % 64 & 1) close(fd);
}

// Go's threads inherit the signal mask that the loading thread has when Go's constructor
// runs, and unblock only what the runtime needs. With the rest blocked, a signal always goes
// to one of the program's own threads, as sigwait and signalfd require. The priority puts
// this constructor before Go's, and the order of linking puts the next one after it.
__attribute__((constructor(101))) static void before_go_starts(void) {
	pthread_key_create(&message_key, free);
	pthread_atfork(NULL, NULL, note_fork);
	hold_rtmin = sigaction(SIGRTMIN, NULL, &rtmin_action) == 0 && lacks_onstack(&rtmin_action);
	sigset_t all;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &loader_mask);
}

__attribute__((constructor)) static void after_go_starts(void) {
	if (hold_rtmin) sigaction(SIGRTMIN, &rtmin_action, NULL);
	pthread_sigmask(SIG_SETMASK, &loader_mask, NULL);
}

static atomic_bool closes_finished;

static void *finish_closes(void *unused) {
	rdmanet_finish_closes(EXIT_WAIT_MS);
	closes_finished = true;
	return unused;
}

// This thread never enters Go, which is unsafe if a signal handler has called exit. Only Go
// knows what the sockets hold, so another thread asks it.
__attribute__((destructor)) static void at_exit(void) {
	if (forked) return;
	pthread_t helper;
	if (!sockets_in_use() || pthread_create(&helper, NULL, finish_closes, NULL) != 0) finish_closes(NULL);
	for (int64_t start = clock_ms(); !closes_finished && clock_ms() - start <= EXIT_WAIT_MS;) sleep_briefly();
}

bool process_forked(void) { return forked; }

static void ignore(int signal) { (void)signal; }

// internal/os/ibverbs ends a cancelled dial on siw with this signal, if it has a handler. Go gives it
// one in a program, but not in a library.
static void handle_wake_signal(void) {
	struct sigaction action;
	if (sigaction(SIGRTMAX - 2, NULL, &action) == 0 && action.sa_handler == SIG_DFL)
		sigaction(SIGRTMAX - 2, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_ONSTACK}, NULL);
}

// Without SA_ONSTACK a handler may run on a goroutine's stack, which is too small for it.
// Go adds the flag only to the handlers that exist when it starts.
void process_adapt_handlers(void) {
	handle_wake_signal();
	for (int signal = 1; signal < NSIG; signal++) {
		struct sigaction action;
		if ((signal == SIGRTMIN && hold_rtmin) || sigaction(signal, NULL, &action) != 0 || !lacks_onstack(&action)) continue;
		action.sa_flags |= SA_ONSTACK;
		sigaction(signal, &action, NULL);
	}
}

const char *process_settings(void) {
	const char *value = getenv("RDMANET");
	return value ? value : "";
}

// mask_rtmin blocks or unblocks the signal, and reports whether it was blocked.
static bool mask_rtmin(int how) {
	sigset_t rtmin, before;
	sigemptyset(&rtmin);
	sigaddset(&rtmin, SIGRTMIN);
	pthread_sigmask(how, &rtmin, &before);
	return sigismember(&before, SIGRTMIN);
}

void thread_enter_go(void) {
	if (hold_rtmin) rtmin_was_blocked = mask_rtmin(SIG_BLOCK);
}

int64_t thread_leave_go(int64_t result) {
	if (hold_rtmin && !rtmin_was_blocked) mask_rtmin(SIG_UNBLOCK);
	return result;
}

// The kernel's mask has 64 bits, and is the start of a sigset_t.
union mask {
	sigset_t set;
	uint64_t bits;
};

uint64_t thread_blocked_signals(void) {
	union mask mask;
	pthread_sigmask(SIG_BLOCK, NULL, &mask.set);
	return mask.bits;
}

// The callback gets the mask of the thread that asked for it. Go's mask would pass to any thread
// that it starts, and the loader's would let in a signal that main has blocked for sigwait.
void thread_run_callback(void (*callback)(void *), uintptr_t arg, uint64_t blocked) {
	union mask mask;
	sigemptyset(&mask.set);
	mask.bits = blocked;
	sigset_t go_mask;
	pthread_sigmask(SIG_SETMASK, &mask.set, &go_mask);
	callback((void *)arg);
	pthread_sigmask(SIG_SETMASK, &go_mask, NULL);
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
