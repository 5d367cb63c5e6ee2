// The InfiniBand mode. No connection manager vouches for a queue pair's attributes here,
// so each change is checked as the kernel does, and a request arrives only if the two
// ends' attributes agree.

#include <string.h>

#include "verbs.h"

// As in `run`. The third port is cabled to another switch.
const struct ib_port ib_ports[IB_PORTS + 1] = {
	[1] = {.lid = 7, .mtu = IBV_MTU_4096, .subnet = 1},
	[2] = {.lid = 9, .mtu = IBV_MTU_2048, .subnet = 1},
	[3] = {.lid = 11, .mtu = IBV_MTU_4096, .subnet = 2},
};

// Two limited members of a partition cannot talk, so the first entry is of no use.
const uint16_t ib_pkeys[IB_PKEYS] = {0x7fff, 0, 0x8012};

union ibv_gid ib_gid(uint8_t port) {
	return (union ibv_gid){.global = {htobe64(0xfe80ull << 48), htobe64(0x020000fffe000000 + port)}};
}

// optional_attributes returns what the kernel allows beside attributes_to_enter.
static int optional_attributes(enum ibv_qp_state state) {
	switch (state) {
	case IBV_QPS_RTR: return IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX;
	case IBV_QPS_RTS: return IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;
	default: return 0;
	}
}

static bool valid_address(const struct ib_path *p, const struct ibv_ah_attr *a) {
	return a->port_num == p->port && a->dlid != 0 && a->sl < 16 && (a->is_global ? a->grh.sgid_index == 0 : link_layer != INFINIBAND_VF);
}

bool ib_take_attributes(struct shared_qp *qp, const struct ibv_qp_attr *a, int mask, enum ibv_qp_state to) {
	struct ib_path *p = &qp->path;
	if (mask & ~(attributes_to_enter(to) | optional_attributes(to)) ||
	    (mask & IBV_QP_PORT && (a->port_num < 1 || a->port_num > IB_PORTS)) ||
	    (mask & IBV_QP_PKEY_INDEX && a->pkey_index >= IB_PKEYS) ||
	    (mask & IBV_QP_AV && !valid_address(p, &a->ah_attr)) ||
	    (mask & IBV_QP_PATH_MTU && (a->path_mtu < IBV_MTU_256 || a->path_mtu > ib_ports[p->port].mtu)) ||
	    (mask & IBV_QP_RQ_PSN && (a->rq_psn | a->dest_qp_num) >> 24) ||
	    (mask & IBV_QP_SQ_PSN && a->sq_psn >> 24) ||
	    (mask & IBV_QP_MIN_RNR_TIMER && a->min_rnr_timer > 31) ||
	    (mask & IBV_QP_TIMEOUT && (a->timeout > 31 || a->retry_cnt > 7 || a->rnr_retry > 7)) ||
	    (mask & IBV_QP_MAX_DEST_RD_ATOMIC && a->max_dest_rd_atomic > card.max_reads_in) ||
	    (mask & IBV_QP_MAX_QP_RD_ATOMIC && a->max_rd_atomic > card.max_reads_out))
		return false;
	if (mask & IBV_QP_PORT)
		*p = (struct ib_path){.port = a->port_num};
	if (mask & IBV_QP_PKEY_INDEX)
		p->pkey = ib_pkeys[a->pkey_index];
	if (mask & IBV_QP_ACCESS_FLAGS)
		p->access = a->qp_access_flags;
	if (mask & IBV_QP_AV) {
		p->dlid = a->ah_attr.dlid, p->global = a->ah_attr.is_global, p->dgid = a->ah_attr.grh.dgid;
		p->mtu = a->path_mtu, p->receive_psn = a->rq_psn;
	}
	if (mask & IBV_QP_SQ_PSN)
		p->send_psn = a->sq_psn;
	return true;
}

static bool aimed_at(const struct ib_path *from, const struct ib_path *to) {
	union ibv_gid gid = ib_gid(to->port);
	return from->dlid == ib_ports[to->port].lid && (!from->global || memcmp(&from->dgid, &gid, sizeof gid) == 0);
}

bool ib_arrives(struct shared_qp *sender, const struct shared_qp *receiver) {
	const struct ib_path *a = &sender->path, *b = &receiver->path;
	if (a->proven)
		return true;
	bool one_partition = a->pkey & 0x7fff && ((a->pkey ^ b->pkey) & 0x7fff) == 0 && (a->pkey | b->pkey) & 0x8000;
	return sender->path.proven = receiver->state >= IBV_QPS_RTR && ib_ports[a->port].subnet == ib_ports[b->port].subnet &&
	       aimed_at(a, b) && aimed_at(b, a) && one_partition && a->mtu == b->mtu && a->send_psn == b->receive_psn;
}

bool ib_allows(const struct shared_qp *receiver, enum ibv_wr_opcode opcode) {
	switch (opcode) {
	case IBV_WR_SEND:
	case IBV_WR_SEND_WITH_IMM: return true;
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_WRITE_WITH_IMM: return receiver->path.access & IBV_ACCESS_REMOTE_WRITE;
	case IBV_WR_RDMA_READ: return receiver->path.access & IBV_ACCESS_REMOTE_READ;
	default: return receiver->path.access & IBV_ACCESS_REMOTE_ATOMIC;
	}
}
