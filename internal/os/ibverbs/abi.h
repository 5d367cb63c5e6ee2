// The part of the libibverbs and librdmacm ABI that this package uses, so that
// building it needs neither library's headers. Each type is named after the
// real one, with rn_ in front. Members that we never touch are called unused*.
// A type marked "prefix only" need not have the real one's size.
//
// abi_test.go reads this file and checks every line against the real headers,
// so keep to its form: one member or constant to a line.

#ifndef RDMANET_ABI_H
#define RDMANET_ABI_H

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

enum {
	RN_IBV_TRANSPORT_IWARP = 1,
	RN_IBV_LINK_LAYER_ETHERNET = 2,
	RN_IBV_ATOMIC_NONE = 0,
	RN_IBV_QPT_RC = 2,
	RN_IBV_PORT_ACTIVE = 4,
	RN_IBV_QPF_GRH_REQUIRED = 1,

	RN_IBV_QPS_INIT = 1,
	RN_IBV_QPS_RTR = 2,
	RN_IBV_QPS_RTS = 3,
	RN_IBV_QPS_ERR = 6,
	RN_IBV_QP_STATE = 1 << 0,
	RN_IBV_QP_ACCESS_FLAGS = 1 << 3,
	RN_IBV_QP_PKEY_INDEX = 1 << 4,
	RN_IBV_QP_PORT = 1 << 5,
	RN_IBV_QP_AV = 1 << 7,
	RN_IBV_QP_PATH_MTU = 1 << 8,
	RN_IBV_QP_TIMEOUT = 1 << 9,
	RN_IBV_QP_RETRY_CNT = 1 << 10,
	RN_IBV_QP_RNR_RETRY = 1 << 11,
	RN_IBV_QP_RQ_PSN = 1 << 12,
	RN_IBV_QP_MAX_QP_RD_ATOMIC = 1 << 13,
	RN_IBV_QP_MIN_RNR_TIMER = 1 << 15,
	RN_IBV_QP_SQ_PSN = 1 << 16,
	RN_IBV_QP_MAX_DEST_RD_ATOMIC = 1 << 17,
	RN_IBV_QP_DEST_QPN = 1 << 20,

	RN_IBV_QP_INIT_ATTR_PD = 1,
	RN_IBV_QP_INIT_ATTR_SEND_OPS_FLAGS = 64,
	RN_IBV_QP_EX_WITH_RDMA_WRITE = 1,
	RN_IBV_QP_EX_WITH_SEND = 4,
	RN_IBV_QP_EX_WITH_RDMA_READ = 16,
	RN_IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP = 32,
	RN_IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD = 64,

	RN_IBV_ACCESS_LOCAL_WRITE = 1,
	RN_IBV_ACCESS_REMOTE_WRITE = 2,
	RN_IBV_ACCESS_REMOTE_READ = 4,
	RN_IBV_ACCESS_REMOTE_ATOMIC = 8,

	RN_IBV_WR_RDMA_WRITE = 0,
	RN_IBV_WR_SEND = 2,
	RN_IBV_WR_RDMA_READ = 4,
	RN_IBV_WR_ATOMIC_CMP_AND_SWP = 5,
	RN_IBV_WR_ATOMIC_FETCH_AND_ADD = 6,
	RN_IBV_SEND_SIGNALED = 2,
	RN_IBV_SEND_INLINE = 8,

	RN_IBV_WC_SUCCESS = 0,
	RN_IBV_WC_LOC_LEN_ERR = 1,
	RN_IBV_WC_LOC_QP_OP_ERR = 2,
	RN_IBV_WC_LOC_PROT_ERR = 4,
	RN_IBV_WC_WR_FLUSH_ERR = 5,
	RN_IBV_WC_BAD_RESP_ERR = 7,
	RN_IBV_WC_REM_INV_REQ_ERR = 9,
	RN_IBV_WC_REM_ACCESS_ERR = 10,
	RN_IBV_WC_REM_OP_ERR = 11,
	RN_IBV_WC_RETRY_EXC_ERR = 12,
	RN_IBV_WC_RNR_RETRY_EXC_ERR = 13,
	RN_IBV_WC_REM_ABORT_ERR = 16,
	RN_IBV_WC_RESP_TIMEOUT_ERR = 20,

	RN_IBV_EVENT_CQ_ERR = 0,
	RN_IBV_EVENT_QP_FATAL = 1,
	RN_IBV_EVENT_QP_REQ_ERR = 2,
	RN_IBV_EVENT_QP_ACCESS_ERR = 3,
	RN_IBV_EVENT_COMM_EST = 4,
	RN_IBV_EVENT_DEVICE_FATAL = 8,
	RN_IBV_EVENT_PORT_ACTIVE = 9,
	RN_IBV_EVENT_PORT_ERR = 10,
	RN_IBV_EVENT_LID_CHANGE = 11,
	RN_IBV_EVENT_PKEY_CHANGE = 12,
	RN_IBV_EVENT_GID_CHANGE = 18,

	RN_RDMA_PS_TCP = 0x106,
	RN_RDMA_OPTION_ID = 0,
	RN_RDMA_OPTION_ID_TOS = 0,
	RN_RDMA_OPTION_ID_AFONLY = 2,
	RN_RDMA_OPTION_ID_ACK_TIMEOUT = 3,

	RN_RDMA_CM_EVENT_ADDR_RESOLVED = 0,
	RN_RDMA_CM_EVENT_ADDR_ERROR = 1,
	RN_RDMA_CM_EVENT_ROUTE_RESOLVED = 2,
	RN_RDMA_CM_EVENT_ROUTE_ERROR = 3,
	RN_RDMA_CM_EVENT_CONNECT_REQUEST = 4,
	RN_RDMA_CM_EVENT_CONNECT_ERROR = 6,
	RN_RDMA_CM_EVENT_UNREACHABLE = 7,
	RN_RDMA_CM_EVENT_REJECTED = 8,
	RN_RDMA_CM_EVENT_ESTABLISHED = 9,
	RN_RDMA_CM_EVENT_DISCONNECTED = 10,
	RN_RDMA_CM_EVENT_DEVICE_REMOVAL = 11,
	RN_RDMA_CM_EVENT_ADDR_CHANGE = 14,
};

struct rn_ibv_device {
	void *unused1[2];
	int unused2;
	int transport_type;
	char name[64];
}; // prefix only

struct rn_ibv_device_attr {
	uint64_t unused1[12];
	uint32_t vendor_id;
	uint32_t unused2[3];
	int max_qp_wr;
	int unused3[4];
	int max_cqe;
	int unused7[2];
	int max_qp_rd_atom;
	int unused4[2];
	int max_qp_init_rd_atom;
	int unused5;
	int atomic_cap;
	int unused6[16];
};

// This grows with each version, but the symbol ibv_query_port fills 48 bytes.
struct rn_ibv_port_attr {
	int state;
	uint32_t unused0;
	int active_mtu;
	uint16_t unused1[11];
	uint16_t lid;
	uint8_t unused2[10];
	uint8_t link_layer;
	uint8_t flags;
	uint8_t unused3[16];
}; // prefix only

struct rn_ibv_sge {
	uint64_t addr;
	uint32_t length;
	uint32_t lkey;
};

struct rn_ibv_recv_wr {
	uint64_t wr_id;
	struct rn_ibv_recv_wr *next;
	struct rn_ibv_sge *sg_list;
	int num_sge;
};

struct rn_ibv_send_wr {
	uint64_t wr_id;
	struct rn_ibv_send_wr *next;
	struct rn_ibv_sge *sg_list;
	int num_sge;
	int opcode;
	unsigned send_flags;
	uint32_t imm_data;
	uint64_t remote_addr; // wr.rdma.remote_addr wr.atomic.remote_addr
	union {
		uint32_t rkey;        // wr.rdma.rkey
		uint64_t compare_add; // wr.atomic.compare_add
	};
	uint64_t swap;        // wr.atomic.swap
	uint32_t atomic_rkey; // wr.atomic.rkey
	uint64_t unused2[7];
};

struct rn_ibv_wc {
	uint64_t wr_id;
	int status;
	int unused1;
	uint32_t vendor_err;
	uint32_t byte_len;
	uint32_t unused2;
	uint32_t qp_num;
	uint32_t unused3[4];
};

struct rn_ibv_comp_channel {
	void *unused1;
	int fd;
}; // prefix only

struct rn_ibv_cq {
	struct rn_ibv_context *context;
	void *unused1;
	uintptr_t cq_context;
}; // prefix only

struct rn_ibv_qp {
	struct rn_ibv_context *context;
	uintptr_t qp_context;
	void *unused1[4];
	uint32_t unused2;
	uint32_t qp_num;
}; // prefix only

struct rn_ibv_context {
	struct rn_ibv_device *device;
	void *unused1[11];
	int (*poll_cq)(struct rn_ibv_cq *, int, struct rn_ibv_wc *); // ops.poll_cq
	int (*req_notify_cq)(struct rn_ibv_cq *, int);               // ops.req_notify_cq
	void *unused2[12];
	int (*post_send)(struct rn_ibv_qp *, struct rn_ibv_send_wr *, struct rn_ibv_send_wr **); // ops.post_send
	int (*post_recv)(struct rn_ibv_qp *, struct rn_ibv_recv_wr *, struct rn_ibv_recv_wr **); // ops.post_recv
	void *unused3[5];
	int cmd_fd;
	int async_fd;
	int num_comp_vectors;
	pthread_mutex_t unused4;
	void *abi_compat;
}; // prefix only

struct rn_ibv_mr {
	void *unused1[4];
	uint32_t unused2;
	uint32_t lkey;
	uint32_t rkey;
}; // prefix only

struct rn_ibv_qp_init_attr_ex {
	uintptr_t qp_context;
	struct rn_ibv_cq *send_cq;
	struct rn_ibv_cq *recv_cq;
	void *unused1;
	uint32_t max_send_wr;     // cap.max_send_wr
	uint32_t max_recv_wr;     // cap.max_recv_wr
	uint32_t max_send_sge;    // cap.max_send_sge
	uint32_t max_recv_sge;    // cap.max_recv_sge
	uint32_t max_inline_data; // cap.max_inline_data
	int qp_type;
	int unused2;
	uint32_t comp_mask;
	void *pd;
	void *unused3;
	uint32_t unused4[2];
	void *unused5[3];
	uint64_t unused6;
	uint32_t unused7;
	uint64_t send_ops_flags;
};

struct rn_ibv_qp_attr {
	int qp_state;
	uint32_t unused1;
	int path_mtu;
	uint32_t unused2[2];
	uint32_t rq_psn;
	uint32_t sq_psn;
	uint32_t dest_qp_num;
	unsigned qp_access_flags;
	uint32_t unused3[5];
	uint8_t dgid[16]; // ah_attr.grh.dgid
	uint32_t unused4;
	uint8_t sgid_index;    // ah_attr.grh.sgid_index
	uint8_t hop_limit;     // ah_attr.grh.hop_limit
	uint8_t traffic_class; // ah_attr.grh.traffic_class
	uint16_t dlid;         // ah_attr.dlid
	uint8_t unused5[3];
	uint8_t is_global;   // ah_attr.is_global
	uint8_t ah_port_num; // ah_attr.port_num
	uint64_t unused6[4];
	uint16_t pkey_index;
	uint8_t unused7[4];
	uint8_t max_rd_atomic;
	uint8_t max_dest_rd_atomic;
	uint8_t min_rnr_timer;
	uint8_t port_num;
	uint8_t timeout;
	uint8_t retry_cnt;
	uint8_t rnr_retry;
	uint32_t unused8[2];
};

// The last members of struct verbs_context before its context. That structure grows at
// its start, so these are found by counting back. abi_test.go checks them by name.
struct verbs_context_end {
	struct rn_ibv_qp *(*create_qp_ex)(struct rn_ibv_context *, struct rn_ibv_qp_init_attr_ex *);
	void *unused1[4];
	uint64_t unused2;
	size_t sz;
};

struct rn_ibv_async_event {
	void *element;
	int event_type;
};

struct rn_ibv_sa_path_rec {
	uint8_t dgid[16];
	uint8_t sgid[16];
	uint16_t dlid;
	uint16_t slid;
	uint32_t unused1[2];
	uint8_t unused2;
	uint8_t traffic_class;
	uint32_t unused3[2];
	uint8_t unused4[2];
	uint8_t mtu;
}; // prefix only

struct rn_rdma_event_channel {
	int fd;
}; // prefix only

struct rn_rdma_cm_id {
	struct rn_ibv_context *verbs;
	void *unused1;
	uintptr_t context;
	struct rn_ibv_qp *qp;
	struct sockaddr_storage src; // route.addr.src_storage
	struct sockaddr_storage dst; // route.addr.dst_storage
	struct { uint64_t gids[4]; uint16_t pkey; } unused2;
	struct rn_ibv_sa_path_rec *path_rec; // route.path_rec
	int num_paths;                       // route.num_paths
	int unused3[sizeof(void *) / 4];
	uint8_t port_num;
}; // prefix only

struct rn_rdma_conn_param {
	const void *private_data;
	uint8_t private_data_len;
	uint8_t responder_resources;
	uint8_t initiator_depth;
	uint8_t unused1;
	uint8_t retry_count;
	uint8_t rnr_retry_count;
	uint8_t unused2;
	uint32_t unused3;
};

struct rn_rdma_cm_event {
	struct rn_rdma_cm_id *id;
	struct rn_rdma_cm_id *listen_id;
	int event;
	int status;
	struct rn_rdma_conn_param conn; // param.conn
}; // prefix only

#endif
