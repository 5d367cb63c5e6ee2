// What the tests of the model share. Every ID here is without a queue pair of its own,
// so the program changes the states and calls rdma_establish.

#ifndef MODELNIC_HARNESS_H
#define MODELNIC_HARNESS_H

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <rdma/rdma_cma.h>

#define CHECK(ok) ((ok) ? (void)0 : (fprintf(stderr, "FAIL %s:%d: %s (%m)\n", __FILE__, __LINE__, #ok), exit(1)))

// The script's time limit bounds each wait.
#define EVENTUALLY(ok) while (!(ok)) usleep(1000)

enum { DEPTH = 64 };

// A part is a test, or a role that a test gives to a child process. The program's
// argument names one. Each list ends with an empty part.
struct part {
	const char *name;
	void (*run)(void);
};

extern const struct part plain_parts[], card_parts[], stepped_parts[];

// These are open when a part starts.
extern struct rdma_event_channel *events;
extern struct ibv_comp_channel *interrupts;
extern struct ibv_pd *pd;
extern struct ibv_cq *cq;

struct sockaddr *address(void);
struct rdma_cm_id *new_id(void *context);
struct rdma_cm_id *expect(enum rdma_cm_event_type kind);
struct ibv_qp *new_qp(void);
struct rdma_cm_id *start_listening(void);
struct rdma_cm_id *prepare_dial(struct ibv_qp *qp);
struct rdma_cm_id *dial(struct rdma_cm_id *id);
void finish_dial(void);
void post_receive(struct ibv_qp *qp);
struct rdma_cm_id *answer(struct rdma_cm_id *id, struct ibv_qp *qp, int receives);
void post_send(struct ibv_qp *qp);
struct ibv_wc completion(void);
void hang_up(struct rdma_cm_id *id);
long pinned_kib(void);

#endif
