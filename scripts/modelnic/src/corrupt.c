// MODELNIC_CORRUPT: the card inverts one of the bytes that this process has it copy.

#include <stdlib.h>
#include <string.h>

#include "verbs.h"

bool corrupting;

static unsigned opcodes;        // a bit for each kind of request whose bytes count
static uint64_t victim;         // the number of the byte, from 1
static _Atomic uint64_t copied; // how many bytes have counted so far

void corrupt_start(void) {
	static const struct {
		const char *prefix;
		unsigned opcodes;
	} kinds[] = {
		{"send:", 1 << IBV_WR_SEND | 1 << IBV_WR_SEND_WITH_IMM},
		{"write:", 1 << IBV_WR_RDMA_WRITE | 1 << IBV_WR_RDMA_WRITE_WITH_IMM},
		{"read:", 1 << IBV_WR_RDMA_READ},
		{"atomic:", 1 << IBV_WR_ATOMIC_CMP_AND_SWP | 1 << IBV_WR_ATOMIC_FETCH_AND_ADD},
		{"", ~0u},
	};
	const char *text = getenv("MODELNIC_CORRUPT");
	if (!text || !*text)
		return;
	int kind = 0;
	while (strncmp(text, kinds[kind].prefix, strlen(kinds[kind].prefix)) != 0)
		kind++;
	text += strlen(kinds[kind].prefix);
	victim = strtoull(text, NULL, 10);
	if (victim == 0 || text[strspn(text, "0123456789")])
		die("MODELNIC_CORRUPT must be a number from 1, alone or after send:, write:, read: or atomic:");
	opcodes = kinds[kind].opcodes, corrupting = true;
}

void corrupt(enum ibv_wr_opcode opcode, char *bytes, size_t size) {
	if (!(opcodes >> opcode & 1))
		return;
	uint64_t before = atomic_fetch_add(&copied, size);
	if (before < victim && victim <= before + size)
		bytes[victim - before - 1] ^= 0xff;
}
