// The entry point of the provider, and its answer to fi_getinfo. Every program that uses
// libfabric runs these, so they must not load librdmanet.
#include "provider.h"

#include <rdma/providers/fi_prov.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KIND_CAPS (FI_MSG | FI_TAGGED)
#define REACH_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define TX_CAPS (KIND_CAPS | FI_SEND)
#define RX_CAPS (KIND_CAPS | FI_RECV | FI_DIRECTED_RECV | FI_MULTI_RECV)
#define ALL_CAPS (TX_CAPS | RX_CAPS | REACH_CAPS)

// MAX_MESSAGE fits the signed sizes of MPI libraries.
#define MAX_MESSAGE ((size_t)INT64_MAX)

enum { OBJECT_COUNT = 1024 }; // what is reported of objects that only memory limits

static struct fi_provider provider;

ssize_t unsupported(void) { return -FI_ENOSYS; }

void complain(const char *format, ...) {
	char line[1024];
	va_list args;
	va_start(args, format);
	vsnprintf(line, sizeof line, format, args);
	va_end(args);
	fprintf(stderr, "libfabric provider " PROVIDER_NAME ": %s\n", line);
}

void *reallocate(void *old, size_t size) {
	void *memory = realloc(old, size);
	if (!memory) {
		complain("out of memory");
		abort();
	}
	return memory;
}

void *allocate(size_t size) { return memset(reallocate(NULL, size), 0, size); }

const char *preferred_interface(void) {
	char *name = NULL;
	fi_param_get_str(&provider, "iface", &name);
	return name && *name ? name : NULL;
}

static bool names_differ(const char *wanted) { return wanted && strcmp(wanted, PROVIDER_NAME) != 0; }

static bool meets_tx(const struct fi_tx_attr *tx) {
	return !tx || (!(tx->caps & ~ALL_CAPS) && !(tx->msg_order & ~FI_ORDER_SAS) && !tx->comp_order && tx->inject_size <= INJECT_SIZE &&
				   tx->size <= MAX_PENDING && tx->iov_limit <= 1 && tx->rma_iov_limit == 0);
}

static bool meets_rx(const struct fi_rx_attr *rx) {
	return !rx || (!(rx->caps & ~ALL_CAPS) && !(rx->msg_order & ~FI_ORDER_SAS) && !rx->comp_order && rx->iov_limit <= 1);
}

static bool meets_ep(const struct fi_ep_attr *ep) {
	return !ep || ((ep->type == FI_EP_UNSPEC || ep->type == FI_EP_RDM) && ep->protocol == FI_PROTO_UNSPEC &&
				   ep->max_msg_size <= MAX_MESSAGE && ep->tx_ctx_cnt <= 1 && ep->rx_ctx_cnt <= 1 && ep->auth_key_size == 0);
}

static bool meets_domain(const struct fi_domain_attr *domain) {
	return !domain || (!names_differ(domain->name) && domain->data_progress != FI_PROGRESS_AUTO && domain->control_progress != FI_PROGRESS_AUTO &&
					   domain->cq_data_size <= sizeof(uint64_t) && !(domain->caps & ~REACH_CAPS));
}

static bool meets(const struct fi_info *hints) {
	return !(hints->caps & ~ALL_CAPS) && hints->addr_format == FI_FORMAT_UNSPEC && meets_tx(hints->tx_attr) && meets_rx(hints->rx_attr) &&
		   meets_ep(hints->ep_attr) && meets_domain(hints->domain_attr) && !(hints->fabric_attr && names_differ(hints->fabric_attr->name));
}

// caps_for gives no primary capability that was not asked for, since FI_DIRECTED_RECV changes what a receive means.
static uint64_t caps_for(uint64_t wanted) {
	if (!wanted) return ALL_CAPS;
	uint64_t directions = wanted & (FI_SEND | FI_RECV) ? 0 : FI_SEND | FI_RECV, kinds = wanted & KIND_CAPS ? 0 : KIND_CAPS;
	return wanted | directions | kinds | FI_MULTI_RECV | REACH_CAPS;
}

static void describe(struct fi_info *info, const struct fi_info *hints) {
	const struct fi_domain_attr *domain = hints->domain_attr ? hints->domain_attr : &(struct fi_domain_attr){0};
	info->caps = caps_for(hints->caps);

	// The fields are set one by one, since a later libfabric has longer structs.
	struct fi_tx_attr *tx = info->tx_attr;
	tx->caps = info->caps & TX_CAPS;
	tx->op_flags = hints->tx_attr ? hints->tx_attr->op_flags & (FI_COMPLETION | FI_INJECT | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE) : 0;
	tx->msg_order = FI_ORDER_SAS;
	tx->inject_size = INJECT_SIZE;
	tx->size = MAX_PENDING;
	tx->iov_limit = 1;

	struct fi_rx_attr *rx = info->rx_attr;
	rx->caps = info->caps & RX_CAPS;
	rx->op_flags = hints->rx_attr ? hints->rx_attr->op_flags & (FI_COMPLETION | FI_MULTI_RECV) : 0;
	rx->msg_order = FI_ORDER_SAS;
	rx->size = hints->rx_attr && hints->rx_attr->size > MAX_PENDING ? hints->rx_attr->size : MAX_PENDING;
	rx->iov_limit = 1;

	struct fi_ep_attr *ep = info->ep_attr;
	ep->type = FI_EP_RDM;
	ep->protocol_version = PROTOCOL_VERSION;
	ep->max_msg_size = MAX_MESSAGE;
	ep->mem_tag_format = 0xaaaaaaaaaaaaaaaa; // 64 fields of one bit, so any mask works
	ep->tx_ctx_cnt = ep->rx_ctx_cnt = 1;

	struct fi_domain_attr *d = info->domain_attr;
	d->name = strdup(PROVIDER_NAME);
	d->threading = domain->threading ? domain->threading : FI_THREAD_SAFE;
	d->control_progress = d->data_progress = FI_PROGRESS_MANUAL;
	d->resource_mgmt = FI_RM_ENABLED;
	d->av_type = domain->av_type ? domain->av_type : FI_AV_TABLE;
	d->cq_data_size = d->mr_key_size = sizeof(uint64_t);
	d->cq_cnt = d->ep_cnt = d->tx_ctx_cnt = d->rx_ctx_cnt = OBJECT_COUNT;
	d->max_ep_tx_ctx = d->max_ep_rx_ctx = 1;
	d->caps = REACH_CAPS;

	info->fabric_attr->name = strdup(PROVIDER_NAME);
}

static int getinfo(uint32_t version, const char *node, const char *service, uint64_t flags, const struct fi_info *hints, struct fi_info **result) {
	hints = hints ? hints : &(struct fi_info){0};
	if (version < FI_VERSION(1, 5) || node || service || hints->src_addr || !meets(hints)) return -FI_ENODATA; // addresses come from fi_getname
	struct fi_info *info = fi_allocinfo();
	if (!info) return -FI_ENOMEM;
	describe(info, hints);
	if (!info->domain_attr->name || !info->fabric_attr->name) {
		fi_freeinfo(info);
		return -FI_ENOMEM;
	}
	*result = info;
	return 0;
}

static void cleanup(void) {}

// libfabric passes over a provider whose version is older than the application's. Up to the end
// of version 2, it keeps the interface that this one is compiled against.
__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void) {
	uint32_t newest = FI_VERSION(2, UINT16_MAX);
	provider = (struct fi_provider){
		.version = FI_VERSION(PROTOCOL_VERSION, 0),
		.fi_version = fi_version() < newest ? fi_version() : newest,
		.name = PROVIDER_NAME,
		.getinfo = getinfo,
		.fabric = open_fabric,
		.cleanup = cleanup,
	};
	fi_param_define(&provider, "iface", FI_PARAM_STRING, "The network interface to listen on. By default, the first that has RDMA, or else the first that is up.");
	return &provider;
}
