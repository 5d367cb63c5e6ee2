//go:build linux && cgo

package ibverbs

/*
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include "library.h"

// The signal that ends a blocked connect. Go handles it by doing nothing, unless
// the program has asked for it.
#define WAKE_SIGNAL (SIGRTMAX - 2)

struct blocking_call {
	pthread_t thread;
	int running;
};

// It guards every blocking_call, so that no thread is signalled after its call.
static pthread_mutex_t calls = PTHREAD_MUTEX_INITIALIZER;

static void set_running(struct blocking_call *call, int running) {
	pthread_mutex_lock(&calls);
	*call = (struct blocking_call){pthread_self(), running};
	pthread_mutex_unlock(&calls);
}

// A signal makes siw drop a TCP connection that it has just made. If the
// listener is siw and has yet to accept that, it takes the close for its own.
// So only the signal of interrupt_call gets through.
static int connect_undisturbed(struct rn_rdma_cm_id *id, struct rn_rdma_conn_param *p, struct blocking_call *call) {
	sigset_t held, before;
	sigfillset(&held);
	sigdelset(&held, SIGSEGV); // so that Go can report a crash
	sigdelset(&held, SIGBUS);
	sigdelset(&held, WAKE_SIGNAL);
	pthread_sigmask(SIG_SETMASK, &held, &before);
	set_running(call, 1);
	int result = rn_rdma_connect(id, p), error = errno;
	set_running(call, 0);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	errno = error;
	return result;
}

// interrupt_call makes the call's system call fail with EINTR, if it is in one. It
// does nothing in a process that has no handler for the signal.
static void interrupt_call(struct blocking_call *call) {
	struct sigaction action;
	pthread_mutex_lock(&calls);
	if (call->running && sigaction(WAKE_SIGNAL, NULL, &action) == 0 &&
	    action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) {
		action.sa_flags &= ~SA_RESTART; // or the kernel would connect again
		sigaction(WAKE_SIGNAL, &action, NULL);
		pthread_kill(call->thread, WAKE_SIGNAL);
	}
	pthread_mutex_unlock(&calls);
}
*/
import "C"

import (
	"context"
	"runtime"
	"time"

	"github.com/rdmanet/rdmanet/internal/os/threads"
)

// interruptInterval is how long a cancelled connect is left alone, before the first
// signal and between signals. A peer that is there has answered by then.
const interruptInterval = 100 * time.Millisecond

// Connect sends a request on InfiniBand or RoCE.
func (id ID) Connect(data []byte, readDepth int) error {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	threads.Local.Begin()
	result, err := C.rn_rdma_connect(id.c, connParam(&pinner, data, readDepth))
	threads.Local.End()
	return checked("connect", result, err)
}

// ConnectIWARP sends a request on iWARP. On siw it blocks until TCP has connected,
// which for a silent host takes minutes, or until shortly after ctx has ended.
func (id ID) ConnectIWARP(ctx context.Context, data []byte, readDepth int) error {
	if err := threads.Remote.BeginContext(ctx); err != nil {
		return err
	}
	defer threads.Remote.End()
	call, returned := new(C.struct_blocking_call), make(chan struct{})
	defer close(returned)
	defer context.AfterFunc(ctx, func() {
		for {
			select {
			case <-returned:
				return
			case <-time.After(interruptInterval):
				C.interrupt_call(call)
			}
		}
	})()
	var pinner runtime.Pinner
	defer pinner.Unpin()
	result, err := C.connect_undisturbed(id.c, connParam(&pinner, data, readDepth), call)
	return checked("connect", result, err)
}
