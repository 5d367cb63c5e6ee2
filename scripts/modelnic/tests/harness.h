// What the tests of the model share. Every ID here is without a queue pair of its own,
// so the program changes the states and calls rdma_establish.

#ifndef MODELNIC_HARNESS_H
#define MODELNIC_HARNESS_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <rdma/rdma_cma.h>

#define CHECK(ok) ((ok) ? (void)0 : (fprintf(stderr, "FAIL %s:%d: %s (%m)\n", __FILE__, __LINE__, #ok), exit(1)))

// The script's time limit bounds each wait.
#define EVENTUALLY(ok) while (!(ok)) usleep(1000)

#define FIRST_IP 0xc0000201  // 192.0.2.1
#define SECOND_IP 0xc6336401 // 198.51.100.1

enum { DEPTH = 64, RECEIVES = 4, PORT = 7000, WHOLE_FABRIC = 0 };

// A part is a test, or a role that a test gives to a child process. The program's
// argument names one. Each list ends with an empty part.
struct part {
	const char *name;
	void (*run)(void);
	bool opens_device; // it calls set_up itself, and gets small completion queues
};

extern const struct part plain_parts[], card_parts[], stepped_parts[], hotplug_parts[], fault_parts[], two_card_parts[], provider_fault_parts[];

// set_up opens these, and use_device replaces the last three.
extern struct rdma_event_channel *events;
extern struct ibv_comp_channel *interrupts;
extern struct ibv_pd *pd;
extern struct ibv_cq *cq;

extern uint32_t own_ip; // of address
extern int last_status; // of the event that expect has fetched

// A pair is a connection of this process to itself. Its acceptor has posted RECEIVES receives.
struct pair {
	struct rdma_cm_id *dialer, *acceptor;
	struct ibv_qp *a, *b;
};

void set_up(void);
void use_device(struct ibv_context *);
struct sockaddr *address(void);
struct rdma_cm_id *listen_on(uint32_t ip);
struct rdma_cm_id *new_id(void *context);
struct rdma_cm_id *expect(enum rdma_cm_event_type kind);
struct ibv_qp *new_qp(void);
struct rdma_cm_id *start_listening(void);
struct rdma_cm_id *prepare_dial(struct ibv_qp *qp);
struct rdma_cm_id *dial(struct rdma_cm_id *id);
void finish_dial(void);
void post_receive(struct ibv_qp *qp);
struct rdma_cm_id *answer(struct rdma_cm_id *id, struct ibv_qp *qp, int receives);
struct rdma_cm_id *connect_to_self(struct ibv_qp *dialer, struct ibv_qp *acceptor);
struct pair new_pair(void);
int connect_by_hand(struct ibv_qp *qp, struct ibv_qp_attr a, int extra_mask);
void post_send(struct ibv_qp *qp);
struct ibv_wc completion(void);
void expect_delivery(struct ibv_qp *from);
void expect_async(enum ibv_event_type type);
void expect_removals(int ids);
bool readable(int fd);
void happen_to(pid_t pid, const char *event);
pid_t spawn(const char *role);
void end(pid_t pid);
void hang_up(struct rdma_cm_id *id);
long pinned_kib(void);

static inline void happen(const char *event) { happen_to(getpid(), event); }
static inline bool on_iwarp(void) { return pd->context->device->transport_type == IBV_TRANSPORT_IWARP; }

#endif
