// The completion queue. Reading it is what moves the endpoints of its domain forward.
#include "provider.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// After YIELD_AFTER_NS without work, a reader lets other threads have its processor. They may be
// librdmanet's, or those of the rank that it waits for.
enum { YIELD_AFTER_NS = 20000 };

static struct cq *cq_of(struct fid_cq *fid) { return CONTAINER_OF(fid, struct cq, fid); }

static struct fi_cq_err_entry *entry_at(struct cq *cq, size_t i) { return &cq->ring[(cq->head + i) & (cq->capacity - 1)]; }

static void grow(struct cq *cq) {
	size_t capacity = cq->capacity ? 2 * cq->capacity : 64;
	struct fi_cq_err_entry *ring = reallocate(NULL, capacity * sizeof *ring);
	for (size_t i = 0; i < cq->count; i++) ring[i] = *entry_at(cq, i);
	free(cq->ring);
	cq->ring = ring;
	cq->capacity = capacity;
	cq->head = 0;
}

void report(const struct cq_binding *binding, uint64_t op_flags, const struct fi_cq_err_entry *entry) {
	struct cq *cq = binding->cq;
	if (!entry->err && binding->selective && !(op_flags & FI_COMPLETION) && !(entry->flags & FI_MULTI_RECV)) return;
	if (cq->count == cq->capacity) grow(cq);
	*entry_at(cq, cq->count++) = *entry;
}

static void drop_first(struct cq *cq) {
	cq->head++;
	cq->count--;
}

// progress_all reports whether the domain has been idle for long.
static bool progress_all(struct domain *domain) {
	bool idle = true;
	struct endpoint *ep;
	LIST_FOREACH(ep, &domain->endpoints, link) idle &= !progress(ep) && ep->polled_at - ep->busy_at > YIELD_AFTER_NS;
	return idle;
}

static ssize_t read_entries(struct fid_cq *fid, void *entries, size_t count) {
	struct cq *cq = cq_of(fid);
	lock_domain(cq->domain);
	bool idle = (cq->count == 0 || count == 0) && progress_all(cq->domain);
	size_t n = 0;
	for (; n < count && cq->count > 0 && !entry_at(cq, 0)->err; n++) { // each format is a start of the longest
		memcpy((char *)entries + n * cq->entry_size, entry_at(cq, 0), cq->entry_size);
		drop_first(cq);
	}
	ssize_t result = n > 0 ? (ssize_t)n : cq->count == 0 ? -FI_EAGAIN : entry_at(cq, 0)->err ? -FI_EAVAIL : 0;
	unlock_domain(cq->domain);
	if (idle) sched_yield();
	return result;
}

static ssize_t read_entries_from(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources) {
	ssize_t n = read_entries(fid, entries, count);
	for (ssize_t i = 0; i < n; i++) sources[i] = FI_ADDR_NOTAVAIL; // which is right without FI_SOURCE
	return n;
}

static ssize_t read_error(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags) {
	struct cq *cq = cq_of(fid);
	lock_domain(cq->domain);
	bool found = cq->count > 0 && entry_at(cq, 0)->err;
	if (found) {
		memcpy(entry, entry_at(cq, 0), offsetof(struct fi_cq_err_entry, err_data));
		if (entry->err_data_size == 0) entry->err_data = NULL; // or else it is the application's buffer
		entry->err_data_size = 0;
		drop_first(cq);
	}
	unlock_domain(cq->domain);
	return found ? 1 : -FI_EAGAIN;
}

static const char *error_text(struct fid_cq *fid, int error, const void *data, char *text, size_t size) {
	if (text) snprintf(text, size, "%s", fi_strerror(error));
	return fi_strerror(error);
}

static int close_cq(struct fid *fid) {
	struct cq *cq = CONTAINER_OF(fid, struct cq, fid.fid);
	if (cq->users > 0) return -FI_EBUSY;
	count_users(cq->domain, -1);
	free(cq->ring);
	free(cq);
	return 0;
}

int open_cq(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **result, void *context) {
	static struct fi_ops fid_ops = FID_OPS(close_cq);
	static struct fi_ops_cq ops = {sizeof ops, read_entries, read_entries_from, read_error, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, error_text};
	static const size_t entry_sizes[] = {
		[FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),   [FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),  [FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
		[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
	};
	if (attr->format > FI_CQ_FORMAT_TAGGED || attr->wait_obj != FI_WAIT_NONE) return -FI_ENOSYS; // nothing can sleep on it
	struct cq *cq = allocate(sizeof *cq);
	cq->fid = (struct fid_cq){{FI_CLASS_CQ, context, &fid_ops}, &ops};
	cq->domain = CONTAINER_OF(domain, struct domain, fid);
	cq->entry_size = entry_sizes[attr->format];
	count_users(cq->domain, 1);
	*result = &cq->fid;
	return 0;
}
