//go:build floor

#include "verbs.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
	SIGNAL_EVERY = 16,  // only one send in this many makes a completion, which frees the send queue up to it
	MAX_INLINE = 256,   // a message up to this size is copied into the request, which saves the device a read
	RETRY_FOREVER = 7,  // the sender retries without limit while the receiver has no free slot
	RESOLVE_MS = 1000,
	BACKLOG = 128,
};

// A receive carries the number of its slot as its ID, and a send carries this.
#define SEND_ID UINT64_MAX

static struct rdma_event_channel *events;  // reports the steps of connecting
static struct ibv_comp_channel *channel;   // becomes readable on an interrupt
static struct ibv_cq *cq;                  // the completion queue
static char *slots;
static struct ibv_mr *mr;                  // the registration that lets the device reach the slots
static struct ibv_qp *qp;                  // the send and receive queues of all connections
static unsigned sends;

static void require(int ok, const char *what) {
	if (!ok) {
		fprintf(stderr, "floor: cannot %s (errno %d)\n", what, errno);
		exit(1);
	}
}

char *floor_slots(void) { return slots; }

int floor_channel_fd(void) { return channel->fd; }

// open_device makes what the queue pair needs.
static void open_device(struct ibv_context *device) {
	channel = ibv_create_comp_channel(device);
	require(channel && fcntl(channel->fd, F_SETFL, O_NONBLOCK) == 0, "make a completion channel");
	cq = ibv_create_cq(device, 4 * DEPTH, NULL, channel, 0);
	require(cq != NULL, "make a completion queue");

	size_t bytes = 2 * DEPTH * SLOT_BYTES;
	struct ibv_pd *domain = ibv_alloc_pd(device);
	slots = aligned_alloc(4096, bytes);
	require(domain && slots, "allocate the slots");
	mr = ibv_reg_mr(domain, slots, bytes, IBV_ACCESS_LOCAL_WRITE);
	require(mr != NULL, "register the slots");
}

static void post_receive(int slot) {
	struct ibv_sge buffer = {.addr = (uintptr_t)slots + slot * SLOT_BYTES, .length = SLOT_BYTES, .lkey = mr->lkey};
	struct ibv_recv_wr request = {.wr_id = slot, .sg_list = &buffer, .num_sge = 1}, *refused;
	require(ibv_post_recv(qp, &request, &refused) == 0, "post a receive");
}

static void make_queue_pair(struct rdma_cm_id *id) {
	open_device(id->verbs);
	struct ibv_qp_init_attr attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.qp_type = IBV_QPT_RC,
		.cap = {.max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 1, .max_recv_sge = 1, .max_inline_data = MAX_INLINE},
	};
	require(rdma_create_qp(id, mr->pd, &attr) == 0, "make a queue pair");
	qp = id->qp;
	for (int i = 0; i < DEPTH; i++)
		post_receive(i);
}

// next_event waits for the next step of connecting, and returns its type and its ID.
static enum rdma_cm_event_type next_event(struct rdma_cm_id **id) {
	struct rdma_cm_event *event;
	while (rdma_get_cm_event(events, &event))
		require(errno == EINTR, "wait for a connection");
	enum rdma_cm_event_type type = event->event;
	*id = event->id;
	rdma_ack_cm_event(event);
	return type;
}

// dial_step checks that a step of a dial has started, and waits until it has succeeded.
static void dial_step(int status, enum rdma_cm_event_type success, const char *what) {
	struct rdma_cm_id *id;
	require(status == 0 && next_event(&id) == success, what);
}

static struct rdma_cm_id *new_id(void) {
	events = rdma_create_event_channel();
	struct rdma_cm_id *id;
	require(events && rdma_create_id(events, &id, NULL, RDMA_PS_TCP) == 0, "open rdma_cm");
	return id;
}

static struct addrinfo *resolve(const char *host, const char *port) {
	struct addrinfo *found;
	require(getaddrinfo(host, port, NULL, &found) == 0, "look up the address");
	return found;
}

int floor_listen(const char *host, const char *port) {
	struct rdma_cm_id *id = new_id();
	struct addrinfo *address = resolve(host, port);
	require(rdma_bind_addr(id, address->ai_addr) == 0 && rdma_listen(id, BACKLOG) == 0, "listen");
	freeaddrinfo(address);
	return ntohs(rdma_get_src_port(id));
}

void floor_accept(void) {
	struct rdma_cm_id *id;
	while (next_event(&id) != RDMA_CM_EVENT_CONNECT_REQUEST)
		continue;
	make_queue_pair(id);
	require(rdma_accept(id, &(struct rdma_conn_param){.rnr_retry_count = RETRY_FOREVER}) == 0, "accept");
}

void floor_dial(const char *host, const char *port) {
	struct rdma_cm_id *id = new_id();
	struct addrinfo *address = resolve(host, port);
	dial_step(rdma_resolve_addr(id, NULL, address->ai_addr, RESOLVE_MS), RDMA_CM_EVENT_ADDR_RESOLVED, "find a device");
	freeaddrinfo(address);
	dial_step(rdma_resolve_route(id, RESOLVE_MS), RDMA_CM_EVENT_ROUTE_RESOLVED, "find a route");
	make_queue_pair(id);
	struct rdma_conn_param param = {.rnr_retry_count = RETRY_FOREVER};
	dial_step(rdma_connect(id, &param), RDMA_CM_EVENT_ESTABLISHED, "connect");
}

// floor_send uses the send slots in turn, without a check that the next one is
// free. That is safe only while fewer than DEPTH messages are on their way.
void floor_send(const void *bytes, int length) {
	unsigned n = ++sends;
	if (length > MAX_INLINE)
		bytes = memcpy(slots + (DEPTH + n % DEPTH) * SLOT_BYTES, bytes, length);
	struct ibv_sge buffer = {.addr = (uintptr_t)bytes, .length = length, .lkey = mr->lkey};
	struct ibv_send_wr request = {.wr_id = SEND_ID, .sg_list = &buffer, .num_sge = 1, .opcode = IBV_WR_SEND}, *refused;
	if (n % SIGNAL_EVERY == 0)
		request.send_flags |= IBV_SEND_SIGNALED;
	if (length <= MAX_INLINE)
		request.send_flags |= IBV_SEND_INLINE;
	require(ibv_post_send(qp, &request, &refused) == 0, "post a send");
}

int floor_poll(struct arrival *arrivals, int previous, int arm) {
	for (int i = 0; i < previous; i++)
		post_receive(arrivals[i].slot);
	if (arm)
		ibv_req_notify_cq(cq, 0);

	// The caller sleeps on a result of zero, so poll until something has arrived or the queue is empty.
	struct ibv_wc completions[BATCH];
	int polled, n = 0;
	do {
		polled = ibv_poll_cq(cq, BATCH, completions);
		for (struct ibv_wc *c = completions; c < completions + polled; c++)
			if (c->wr_id != SEND_ID && c->status == IBV_WC_SUCCESS)
				arrivals[n++] = (struct arrival){.slot = c->wr_id, .length = c->byte_len};
	} while (polled > 0 && n == 0);
	return n;
}

int floor_take_event(void) {
	struct ibv_cq *source;
	void *context;
	if (ibv_get_cq_event(channel, &source, &context))
		return 0;
	ibv_ack_cq_events(source, 1);
	return 1;
}
