// The card that the model imitates, which MODELNIC_CARD chooses.

#ifndef MODELNIC_CARD_H
#define MODELNIC_CARD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <infiniband/verbs.h>

#pragma GCC visibility push(hidden)

// Which depths of reads an iWARP driver puts into its events.
enum reported_depths {
	BOTH_DEPTHS,
	HALF_IN_REQUEST, // irdma: a request's responder_resources is 0
	NONE_IN_REPLY,   // erdma: a request has the device's limits, and a reply has zeroes
};

// When a provider frees the old buffer of a completion queue that it has resized.
enum resizing {
	CANNOT_RESIZE,
	FREES_AT_ONCE,
	FREES_AFTER_POLL, // irdma: when a poll next finds a completion
};

// What a provider gets wrong without saying so.
enum provider_fault {
	IGNORES_INLINE = 1 << 0,
	CORRUPTS_INLINE = 1 << 1,
	REPEATS_FIRST_ELEMENT = 1 << 2,
	READ_NEEDS_ELEMENT = 1 << 3, // though it may be an empty one
	KEEPS_LENGTH = 1 << 4,       // a request with no element has that of the one before it in the call
	LOSES_ADDEND = 1 << 5,       // of fetch-and-add
	CARELESS_DESTROY = 1 << 6,   // it destroys a queue pair with no regard for the completion queue
};

struct card {
	const char *name; // NULL if there is no profile
	uint32_t vendor, part;
	uint32_t max_inline, max_send_sge, max_recv_sge, max_read_sge, max_depth;
	uint8_t max_reads_in, max_reads_out;
	bool iwarp, atomics, srq;
	uint32_t command_us; // unless MODELNIC_COMMAND_US is set

	// These return the bytes that a queue pins. qp_bytes may raise the inline size,
	// and returns 0 if the queues cannot be made.
	size_t (*qp_bytes)(struct ibv_qp_cap *);
	size_t (*cq_bytes)(uint32_t entries);
	uint32_t doorbells_per_page; // 0 if a queue's own bytes include its doorbell record
	int cq_memory_error;         // what ibv_create_cq reports when it cannot pin

	enum resizing resizing;
	enum reported_depths reported_depths;
	bool obeys_ack_timeout;
	bool numbers_arms; // it ignores an arm until the last event has been fetched
	bool lacks_dmabuf; // its driver cannot register a DMA-BUF
	bool host_tcp;     // it connects through the host's TCP, over IPv4 only

	enum ibv_event_type event_when_silent; // what a peer that does not answer also raises, unless 0
	int late_post_error;                   // of a post once the program has put the queue pair in error, or 0
	bool poll_notes_error;                 // to poll a failed completion counts as that too
	uint32_t faults;                       // of enum provider_fault
};

// What MODELNIC_LINK chooses. A virtual function needs a global route header.
enum link_layer { ETHERNET, INFINIBAND, INFINIBAND_VF };

// These are fixed before main.
extern enum link_layer link_layer;
extern struct card card;
extern int slot_count;
extern uint64_t guids[]; // of the card in each slot

// roce_tos returns MODELNIC_ROCE_TOS, or 0. A test may set that while it runs.
uint8_t roce_tos(void);

// PROFILED guards all that only a profile does, so that benchmarks pay for none of it.
#define PROFILED __builtin_expect(card.name != NULL, false)

#define ON_INFINIBAND __builtin_expect(link_layer != ETHERNET, false)

// queue_memory.c: pin_queue pins what a queue and its doorbell record take, and
// reports whether it could. unpin_queue also takes a zeroed structure.
struct queue_memory {
	void *start;
	size_t size;
	struct pin *pins;
};
bool pin_queue(struct queue_memory *, size_t size);
void unpin_queue(struct queue_memory *);

#pragma GCC visibility pop
#endif
