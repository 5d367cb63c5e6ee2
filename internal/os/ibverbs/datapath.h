// The calls that run for every message. They take and return integers only, so
// that cgo neither checks pointers nor allocates.

#ifndef RDMANET_DATAPATH_H
#define RDMANET_DATAPATH_H

#include "library.h"

// These mirror fabric.Recv, Send, Batch and Completion, which C uses in place.
// layout.go does not compile if a layout differs.

// On 32-bit ARM, Go aligns this less strictly than C does.
typedef uint64_t rn_uint64 __attribute__((aligned(sizeof(void *))));

struct rn_slice {
	uintptr_t data;
	intptr_t len, cap;
};

struct rn_recv {
	rn_uint64 id;
	struct rn_slice buf;
	uint32_t key;
};

enum { RN_OP_SEND, RN_OP_WRITE, RN_OP_READ, RN_OP_FETCH_ADD, RN_OP_COMPARE_SWAP };

struct rn_send {
	rn_uint64 id;
	struct rn_slice buf;
	uint32_t key;
	uint8_t op, signaled, inlined;
	struct rn_slice tail;
	uint32_t tail_key, remote_key;
	rn_uint64 addr, operand, swap;
};

struct rn_completion {
	rn_uint64 id;
	intptr_t len;     // or the status, negated
	uintptr_t err[2]; // only Go may write pointers
};

struct rn_batch {
	struct rn_slice recvs, sends;
};

enum { RN_POST_RECV = 1, RN_POST_SEND, RN_POLL_CQ, RN_REQ_NOTIFY_CQ };

struct rn_failure {
	int call;   // the one that failed, or 0
	int result; // of that call
};

// The ways to post a read of no bytes, which trust.go describes.
enum { RN_READ_FIRST, RN_READ_BARE, RN_READ_PADDED };

// rn_post posts a struct rn_batch. empty_read is one of the above.
struct rn_failure rn_post(uintptr_t qp, uintptr_t batch, int empty_read);

// One of the completion queues that rn_poll reads.
struct rn_cq {
	struct rn_ibv_cq *cq;
	int arm; // asks rn_poll to arm it, and is cleared then
	struct rn_failure failure;
};

struct rn_polled {
	int done;   // the number of completions
	int failed; // whether this call has set the failure of a queue
};

// rn_poll arms those of the n queues in cqs that ask for it. It then reads them
// all, beginning with number first, into done, which has room for that many of
// struct rn_completion. While it finds nothing, it reads them again, up to
// retries times.
struct rn_polled rn_poll(uintptr_t cqs, int n, int first, uintptr_t done, int room, int retries);

struct rn_taken {
	int found; // 1, 0, or less if the queue has failed
	uint32_t qp_num;
	struct rn_completion completion;
};

// rn_take reads one completion, with the number of its queue pair.
struct rn_taken rn_take(struct rn_ibv_cq *cq);

// rn_arm is ibv_req_notify_cq, which the library has only as an inline function.
int rn_arm(struct rn_ibv_cq *cq);

struct rn_event {
	uintptr_t tag; // of the queue, if the event has one
	int type;
	int port; // if the event has one
	int error; // an errno
};

// These fetch one event and acknowledge it, so that destroying a queue never
// waits for Go.
struct rn_event rn_next_completion_event(uintptr_t channel);
struct rn_event rn_next_async_event(uintptr_t context);

#endif
