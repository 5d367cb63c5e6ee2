// The functions of libibverbs and librdmacm, looked up at run time.

#ifndef RDMANET_LIBRARY_H
#define RDMANET_LIBRARY_H

#include "abi.h"

// X(library, version, result, name, parameters, arguments). The version
// matters: libibverbs still exports 1.0 functions that use other layouts.
#define RN_FUNCTIONS(X) \
	X(verbs, "IBVERBS_1.1", struct rn_ibv_device **, ibv_get_device_list, (int *n), (n)) \
	X(verbs, "IBVERBS_1.1", void, ibv_free_device_list, (struct rn_ibv_device **list), (list)) \
	X(verbs, "IBVERBS_1.1", uint64_t, ibv_get_device_guid, (struct rn_ibv_device *d), (d)) \
	X(verbs, "IBVERBS_1.1", struct rn_ibv_context *, ibv_open_device, (struct rn_ibv_device *d), (d)) \
	X(verbs, "IBVERBS_1.1", int, ibv_close_device, (struct rn_ibv_context *c), (c)) \
	X(verbs, "IBVERBS_1.1", int, ibv_query_device, (struct rn_ibv_context *c, struct rn_ibv_device_attr *a), (c, a)) \
	X(verbs, "IBVERBS_1.1", int, ibv_query_port, (struct rn_ibv_context *c, uint8_t port, struct rn_ibv_port_attr *a), (c, port, a)) \
	X(verbs, "IBVERBS_1.1", int, ibv_get_async_event, (struct rn_ibv_context *c, struct rn_ibv_async_event *e), (c, e)) \
	X(verbs, "IBVERBS_1.1", void, ibv_ack_async_event, (struct rn_ibv_async_event *e), (e)) \
	X(verbs, "IBVERBS_1.1", void *, ibv_alloc_pd, (struct rn_ibv_context *c), (c)) \
	X(verbs, "IBVERBS_1.1", int, ibv_dealloc_pd, (void *pd), (pd)) \
	X(verbs, "IBVERBS_1.1", struct rn_ibv_mr *, ibv_reg_mr, (void *pd, void *mem, size_t n, int access), (pd, mem, n, access)) \
	X(verbs, "IBVERBS_1.1", int, ibv_dereg_mr, (struct rn_ibv_mr *mr), (mr)) \
	X(verbs, "IBVERBS_1.0", struct rn_ibv_comp_channel *, ibv_create_comp_channel, (struct rn_ibv_context *c), (c)) \
	X(verbs, "IBVERBS_1.0", int, ibv_destroy_comp_channel, (struct rn_ibv_comp_channel *ch), (ch)) \
	X(verbs, "IBVERBS_1.1", struct rn_ibv_cq *, ibv_create_cq, (struct rn_ibv_context *c, int n, uintptr_t tag, struct rn_ibv_comp_channel *ch, int vector), (c, n, tag, ch, vector)) \
	X(verbs, "IBVERBS_1.1", int, ibv_resize_cq, (struct rn_ibv_cq *cq, int n), (cq, n)) \
	X(verbs, "IBVERBS_1.1", int, ibv_destroy_cq, (struct rn_ibv_cq *cq), (cq)) \
	X(verbs, "IBVERBS_1.1", int, ibv_get_cq_event, (struct rn_ibv_comp_channel *ch, struct rn_ibv_cq **cq, uintptr_t *tag), (ch, cq, tag)) \
	X(verbs, "IBVERBS_1.1", void, ibv_ack_cq_events, (struct rn_ibv_cq *cq, unsigned n), (cq, n)) \
	X(verbs, "IBVERBS_1.1", struct rn_ibv_qp *, ibv_create_qp, (void *pd, struct rn_ibv_qp_init_attr_ex *a), (pd, a)) \
	X(verbs, "IBVERBS_1.1", int, ibv_destroy_qp, (struct rn_ibv_qp *qp), (qp)) \
	X(verbs, "IBVERBS_1.1", int, ibv_modify_qp, (struct rn_ibv_qp *qp, struct rn_ibv_qp_attr *a, int mask), (qp, a, mask)) \
	X(verbs, "IBVERBS_1.1", const char *, ibv_wc_status_str, (int status), (status)) \
	X(cm, "RDMACM_1.0", struct rn_rdma_event_channel *, rdma_create_event_channel, (void), ()) \
	X(cm, "RDMACM_1.0", void, rdma_destroy_event_channel, (struct rn_rdma_event_channel *ch), (ch)) \
	X(cm, "RDMACM_1.0", int, rdma_get_cm_event, (struct rn_rdma_event_channel *ch, struct rn_rdma_cm_event **e), (ch, e)) \
	X(cm, "RDMACM_1.0", int, rdma_ack_cm_event, (struct rn_rdma_cm_event *e), (e)) \
	X(cm, "RDMACM_1.0", int, rdma_create_id, (struct rn_rdma_event_channel *ch, struct rn_rdma_cm_id **id, uintptr_t tag, int space), (ch, id, tag, space)) \
	X(cm, "RDMACM_1.0", int, rdma_destroy_id, (struct rn_rdma_cm_id *id), (id)) \
	X(cm, "RDMACM_1.0", int, rdma_migrate_id, (struct rn_rdma_cm_id *id, struct rn_rdma_event_channel *ch), (id, ch)) \
	X(cm, "RDMACM_1.0", int, rdma_set_option, (struct rn_rdma_cm_id *id, int level, int name, void *value, size_t n), (id, level, name, value, n)) \
	X(cm, "RDMACM_1.0", int, rdma_bind_addr, (struct rn_rdma_cm_id *id, void *addr), (id, addr)) \
	X(cm, "RDMACM_1.0", int, rdma_resolve_addr, (struct rn_rdma_cm_id *id, void *src, void *dst, int ms), (id, src, dst, ms)) \
	X(cm, "RDMACM_1.0", int, rdma_resolve_route, (struct rn_rdma_cm_id *id, int ms), (id, ms)) \
	X(cm, "RDMACM_1.0", int, rdma_create_qp_ex, (struct rn_rdma_cm_id *id, struct rn_ibv_qp_init_attr_ex *a), (id, a)) \
	X(cm, "RDMACM_1.0", int, rdma_connect, (struct rn_rdma_cm_id *id, struct rn_rdma_conn_param *p), (id, p)) \
	X(cm, "RDMACM_1.0", int, rdma_listen, (struct rn_rdma_cm_id *id, int backlog), (id, backlog)) \
	X(cm, "RDMACM_1.0", int, rdma_accept, (struct rn_rdma_cm_id *id, struct rn_rdma_conn_param *p), (id, p)) \
	X(cm, "RDMACM_1.0", int, rdma_reject, (struct rn_rdma_cm_id *id, const void *data, uint8_t n), (id, data, n)) \
	X(cm, "RDMACM_1.0", int, rdma_notify, (struct rn_rdma_cm_id *id, int event), (id, event)) \
	X(cm, "RDMACM_1.0", int, rdma_disconnect, (struct rn_rdma_cm_id *id), (id))

// Function f of a library is called as rn_f, once rn_load has succeeded.
#define RN_DECLARE(library, version, result, name, parameters, arguments) result rn_##name parameters;
RN_FUNCTIONS(RN_DECLARE)

// Old versions of libibverbs lack this one. It may be called if rn_has_dmabuf says so.
int rn_has_dmabuf(void);
struct rn_ibv_mr *rn_ibv_reg_dmabuf_mr(void *pd, uint64_t offset, size_t n, uint64_t iova, int fd, int access);

// These return the path of the library that has a function, and that of libibverbs, or NULL.
const char *rn_file_of(void *function);
const char *rn_verbs_file(void);

// rn_load opens the libraries. It returns 0, or -1 with the reason in why.
int rn_load(char *why, size_t size);

#endif
