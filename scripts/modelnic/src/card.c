// The profiles. Sizes follow the providers of rdma-core, and limits the drivers of
// Linux. Where only a card's firmware knows a limit, the figure is the model's choice.

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "node.h"

enum { PAGE = 4096 };

static size_t whole_pages(size_t bytes) { return roundup(bytes, PAGE); }

// On mlx5 every send has room for the headers of the largest kind of request,
// which binds a memory window. Both queues share one buffer.
static size_t mlx5_qp_bytes(struct ibv_qp_cap *c) {
	enum { HEADERS = 192, INLINE_HEADER = 4, SGE = 16, BLOCK = 64 };
	uint32_t inlined = c->max_inline_data ? roundup(INLINE_HEADER + c->max_inline_data, SGE) : 0;
	uint32_t send = roundup(HEADERS + MAX(inlined, c->max_send_sge * SGE), BLOCK);
	size_t sends = c->max_send_wr ? ring_size(c->max_send_wr * send) : 0;
	size_t receives = c->max_recv_wr ? MAX(ring_size(c->max_recv_wr) * ring_size(MAX(c->max_recv_sge, 1) * SGE), BLOCK) : 0;
	if (send > HEADERS)
		c->max_inline_data = send - HEADERS - INLINE_HEADER;
	return sends / BLOCK > MAX_DEPTH ? 0 : whole_pages(sends + receives);
}

static size_t mlx5_cq_bytes(uint32_t entries) { return whole_pages(ring_size(entries + 1) * 64); }

// e810_slots returns how many slots of 32 bytes a request takes.
static uint32_t e810_slots(uint32_t sges, uint32_t inlined) {
	return sges <= 1 && inlined <= 8 ? 1 : sges < 4 && inlined <= 39 ? 2 : sges < 8 ? 4 : 8;
}

// The card keeps 258 slots of a send queue and one of a receive queue for itself. A
// send counts one more element, for immediate data. The last page is the doorbell's.
static size_t e810_qp_bytes(struct ibv_qp_cap *c) {
	size_t sends = ring_size(c->max_send_wr * e810_slots(c->max_send_sge + 1, c->max_inline_data) + 258);
	size_t receives = ring_size(c->max_recv_wr * e810_slots(c->max_recv_sge, 0) + 1);
	return whole_pages(sends * 32) + whole_pages(receives * 32) + PAGE;
}

// A completion may take two entries of 32 bytes.
static size_t e810_cq_bytes(uint32_t entries) { return whole_pages((entries + 1) * 2 * 32) + PAGE; }

// On erdma every send has four slots of 32 bytes, and every receive has one.
static size_t erdma_qp_bytes(struct ibv_qp_cap *c) {
	if (c->max_send_wr == 0 || c->max_recv_wr == 0)
		return 0;
	return whole_pages(ring_size(c->max_send_wr * 4) * 32) + whole_pages(ring_size(c->max_recv_wr) * 32);
}

static size_t erdma_cq_bytes(uint32_t entries) { return whole_pages(ring_size(entries) * 32); }

// MANA has four queues, of which two take a page each. A send has a header of 32 bytes and
// a spare element, and a receive a header of 16.
static size_t mana_qp_bytes(struct ibv_qp_cap *c) {
	uint32_t send = roundup(32 + 16 * (MAX(c->max_send_sge, 1) + 1), 32), receive = roundup(16 + 16 * MAX(c->max_recv_sge, 1), 32);
	return whole_pages(ring_size(c->max_send_wr * send)) + whole_pages(ring_size(c->max_recv_wr * receive)) + 2 * PAGE;
}

static size_t mana_cq_bytes(uint32_t entries) { return whole_pages(ring_size(entries) * 64); }

// On bnxt_re every request takes 128 bytes, and a send 16 more for its sequence numbers. The
// provider keeps 129 sends and one receive for itself.
static size_t bnxt_qp_bytes(struct ibv_qp_cap *c) {
	if (c->max_inline_data)
		c->max_inline_data = card.max_inline;
	return whole_pages(ring_size(c->max_send_wr + 129) * (128 + 16)) + whole_pages(ring_size(c->max_recv_wr + 1) * 128);
}

static size_t bnxt_cq_bytes(uint32_t entries) { return whole_pages(ring_size(entries + 1) * 32); }

#define E810 \
	.vendor = 0x8086, .part = 0x1592, .max_inline = 101, .max_send_sge = 13, .max_recv_sge = MAX_RECV_SGE, \
	.max_read_sge = 13, .max_depth = 4063, .max_reads_in = 127, .max_reads_out = 255, .command_us = 50, \
	.qp_bytes = e810_qp_bytes, .cq_bytes = e810_cq_bytes, .cq_memory_error = ENOMEM, .event_when_silent = IBV_EVENT_QP_FATAL, \
	.resizing = FREES_AFTER_POLL

static const struct card profiles[] = {
	{
		"mlx5", .vendor = 0x02c9, .part = 0x101d, .max_inline = 828, .max_send_sge = MAX_SEND_SGE, .max_recv_sge = MAX_RECV_SGE,
		.max_read_sge = MAX_SEND_SGE, .max_depth = MAX_DEPTH, .max_reads_in = 16, .max_reads_out = 16, .atomics = true, .srq = true,
		.command_us = 50, .qp_bytes = mlx5_qp_bytes, .cq_bytes = mlx5_cq_bytes, .doorbells_per_page = 64, .cq_memory_error = ENOMEM,
		.obeys_ack_timeout = true, .numbers_arms = true, .resizing = FREES_AT_ONCE,
	},
	{"e810", E810, .iwarp = true, .reported_depths = HALF_IN_REQUEST},
	{"e810-roce", E810},
	{
		"erdma", .vendor = 0x1ded, .part = 0x107f, .max_inline = 96, .max_send_sge = 6, .max_recv_sge = 1, .max_read_sge = 1,
		.max_depth = 8192, .max_reads_in = 128, .max_reads_out = 128, .iwarp = true, .command_us = 50,
		.qp_bytes = erdma_qp_bytes, .cq_bytes = erdma_cq_bytes, .doorbells_per_page = 256, .cq_memory_error = EIO,
		.reported_depths = NONE_IN_REPLY, .numbers_arms = true, .late_post_error = -EIO, .lacks_dmabuf = true, .host_tcp = true,
		.faults = CARELESS_DESTROY,
	},
	{
		"mana", .max_inline = MAX_INLINE, .max_send_sge = MAX_SEND_SGE, .max_recv_sge = MAX_RECV_SGE, .max_read_sge = MAX_SEND_SGE,
		.max_depth = MAX_DEPTH, .max_reads_in = 16, .max_reads_out = 16, .command_us = 50,
		.qp_bytes = mana_qp_bytes, .cq_bytes = mana_cq_bytes, .cq_memory_error = ENOMEM, .obeys_ack_timeout = true,
		.late_post_error = EINVAL, .poll_notes_error = true,
		.faults = IGNORES_INLINE | REPEATS_FIRST_ELEMENT | READ_NEEDS_ELEMENT | CARELESS_DESTROY,
	},
	{
		"bnxt_re", .vendor = 0x14e4, .part = 0x1750, .max_inline = 96, .max_send_sge = 6, .max_recv_sge = MAX_RECV_SGE, .max_read_sge = 6,
		.max_depth = MAX_DEPTH, .max_reads_in = 16, .max_reads_out = 16, .atomics = true, .srq = true, .command_us = 50,
		.qp_bytes = bnxt_qp_bytes, .cq_bytes = bnxt_cq_bytes, .cq_memory_error = ENOMEM, .obeys_ack_timeout = true,
		.event_when_silent = IBV_EVENT_QP_ACCESS_ERR, .late_post_error = EINVAL, .poll_notes_error = true,
		.faults = CORRUPTS_INLINE | KEEPS_LENGTH | LOSES_ADDEND,
	},
};

// The vendor ID is a locally administered one, by which rdmanet knows the model.
struct card card = {
	.vendor = 0x020000,
	.max_inline = MAX_INLINE, .max_send_sge = MAX_SEND_SGE, .max_recv_sge = MAX_RECV_SGE, .max_read_sge = MAX_SEND_SGE,
	.max_depth = MAX_DEPTH, .max_reads_in = MAX_READS, .max_reads_out = MAX_READS, .atomics = true, .srq = true,
};

enum link_layer link_layer;
int slot_count = 1;
uint64_t guids[MAX_SLOTS] = {0x020000fffe000001, 0x020000fffe000002}; // as in `run`

uint8_t roce_tos(void) {
	const char *value = PROFILED && !ON_INFINIBAND ? getenv("MODELNIC_ROCE_TOS") : NULL;
	return value ? atoi(value) : 0;
}

static __attribute__((constructor)) void choose_card(void) {
	const char *name = getenv("MODELNIC_CARD"), *zero_guid = getenv("MODELNIC_ZERO_GUID");
	if (zero_guid && strcmp(zero_guid, "1") == 0)
		guids[0] = 0;
	const char *link = getenv("MODELNIC_LINK");
	if (link && *link)
		link_layer = strcmp(link, "infiniband-vf") == 0 ? INFINIBAND_VF : INFINIBAND;
	if (!name || !*name)
		return;
	for (size_t i = 0; i < sizeof profiles / sizeof *profiles; i++)
		if (strcmp(name, profiles[i].name) == 0)
			card = profiles[i];
	if (!card.name)
		die("MODELNIC_CARD must be mlx5, e810, e810-roce, erdma, mana or bnxt_re");
	const char *cards = getenv("MODELNIC_CARDS");
	if (cards && strcmp(cards, "2") == 0 && !ON_INFINIBAND)
		slot_count = 2;
}
