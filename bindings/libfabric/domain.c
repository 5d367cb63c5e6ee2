// The fabric and the domain, and the two objects that applications open although this provider
// never reports to them: an event queue, and a counter of remote memory accesses.
#include "provider.h"

#include <stdatomic.h>
#include <stdlib.h>

void lock_domain(struct domain *domain) { pthread_mutex_lock(&domain->lock); }

void unlock_domain(struct domain *domain) { pthread_mutex_unlock(&domain->lock); }

void count_users(struct domain *domain, int delta) {
	lock_domain(domain);
	domain->users += delta;
	unlock_domain(domain);
}

// free_object closes an object that starts with its fid and owns nothing.
static int free_object(struct fid *fid) {
	free(fid);
	return 0;
}

static struct fi_ops plain_object = FID_OPS(free_object);

struct counter {
	struct fid_cntr fid;
	_Atomic uint64_t value;
};

static uint64_t read_counter(struct fid_cntr *fid) { return CONTAINER_OF(fid, struct counter, fid)->value; }

static uint64_t read_counter_errors(struct fid_cntr *fid) { return 0; }

static int add_to_counter(struct fid_cntr *fid, uint64_t value) {
	CONTAINER_OF(fid, struct counter, fid)->value += value;
	return 0;
}

static int set_counter(struct fid_cntr *fid, uint64_t value) {
	CONTAINER_OF(fid, struct counter, fid)->value = value;
	return 0;
}

static int open_counter(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **result, void *context) {
	static struct fi_ops_cntr ops = {sizeof ops, read_counter, read_counter_errors, add_to_counter, set_counter, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED};
	struct counter *counter = allocate(sizeof *counter);
	counter->fid = (struct fid_cntr){{FI_CLASS_CNTR, context, &plain_object}, &ops};
	*result = &counter->fid;
	return 0;
}

static ssize_t no_event(struct fid_eq *eq, uint32_t *event, void *buf, size_t len, uint64_t flags) { return -FI_EAGAIN; }

static ssize_t no_error_event(struct fid_eq *eq, struct fi_eq_err_entry *buf, uint64_t flags) { return -FI_EAGAIN; }

static const char *event_error_text(struct fid_eq *eq, int error, const void *data, char *buf, size_t len) { return fi_strerror(error); }

static int open_eq(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **result, void *context) {
	static struct fi_ops_eq ops = {sizeof ops, no_event, no_error_event, UNSUPPORTED, UNSUPPORTED, event_error_text};
	*result = allocate(sizeof **result);
	**result = (struct fid_eq){{FI_CLASS_EQ, context, &plain_object}, &ops};
	return 0;
}

static int close_domain(struct fid *fid) {
	struct domain *domain = CONTAINER_OF(fid, struct domain, fid.fid);
	if (domain->users > 0) return -FI_EBUSY;
	pthread_mutex_destroy(&domain->lock);
	free(domain);
	return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **result, void *context) {
	static struct fi_ops fid_ops = FID_OPS(close_domain);
	static struct fi_ops_domain ops = {sizeof ops,  open_av,     open_cq,     open_endpoint, UNSUPPORTED, open_counter,
									   UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED,   UNSUPPORTED, UNSUPPORTED};
	static struct fi_ops_mr mr_ops = {sizeof mr_ops, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED};
	struct domain *domain = allocate(sizeof *domain);
	domain->fid = (struct fid_domain){{FI_CLASS_DOMAIN, context, &fid_ops}, &ops, &mr_ops};
	pthread_mutex_init(&domain->lock, NULL);
	*result = &domain->fid;
	return 0;
}

int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **result, void *context) {
	static struct fi_ops_fabric ops = {sizeof ops, open_domain, UNSUPPORTED, open_eq, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED};
	*result = allocate(sizeof **result);
	**result = (struct fid_fabric){.fid = {FI_CLASS_FABRIC, context, &plain_object}, .ops = &ops};
	return 0;
}
