// Memory that is registered in place: what a device may only read, mappings of files,
// and DMA-BUFs. Moving its pages into the node's file would change what the program has
// mapped, so other processes reach it through the kernel.

#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/uio.h>

#include "verbs.h"

// A card has pinned its pages, but the model loses those of a file that shrinks. The
// SIGBUS that follows must fail a request, and not kill the program.
static __thread __attribute__((tls_model("initial-exec"))) sigjmp_buf *volatile escape;
static struct sigaction programs_action;

static void on_bus_error(int signal, siginfo_t *info, void *context) {
	if (escape) {
		pthread_sigmask(SIG_SETMASK, &((ucontext_t *)context)->uc_sigmask, NULL);
		siglongjmp(*escape, 1);
	}
	if (programs_action.sa_flags & SA_SIGINFO)
		programs_action.sa_sigaction(signal, info, context);
	else
		sigaction(SIGBUS, &programs_action, NULL); // the fault then happens again
}

static void catch_bus_errors(void) {
	struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
	sigfillset(&action.sa_mask);
	sigaction(SIGBUS, &action, &programs_action);
}

void in_place_start(void) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, catch_bus_errors);
}

static bool copy_here(char *to, const char *from, size_t size) {
	sigjmp_buf back;
	if (sigsetjmp(back, false)) {
		escape = NULL;
		errno = EFAULT;
		return false;
	}
	escape = &back;
	atomic_signal_fence(memory_order_seq_cst);
	memcpy(to, from, size);
	atomic_signal_fence(memory_order_seq_cst);
	escape = NULL;
	return true;
}

bool copy_in_place(struct place to, struct place from, size_t size) {
	struct iovec dst = {to.at, size}, src = {from.at, size};
	if (!to.process && !from.process)
		return copy_here(to.at, from.at, size);
	errno = EFAULT; // for a short count
	if (to.process)
		return process_vm_writev(to.process, &src, 1, &dst, 1, 0) == (ssize_t)size;
	return process_vm_readv(from.process, &dst, 1, &src, 1, 0) == (ssize_t)size;
}
