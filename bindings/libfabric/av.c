// The address vector. A map and a table are the same here.
#include "provider.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct av *av_of(struct fid_av *fid) { return CONTAINER_OF(fid, struct av, fid); }

static int insert(struct fid_av *fid, const void *addresses, size_t count, fi_addr_t *indexes, uint64_t flags, void *context) {
	struct av *av = av_of(fid);
	if (flags & ~FI_MORE) return -FI_EBADFLAGS;
	if (count == 0) return 0;
	int inserted = 0;
	lock_domain(av->domain);
	av->addresses = reallocate(av->addresses, (av->count + count) * sizeof *av->addresses);
	for (size_t i = 0; i < count; i++) {
		struct address *next = memcpy(&av->addresses[av->count], (const char *)addresses + i * sizeof *next, sizeof *next);
		bool valid = is_valid_address(next);
		if (indexes) indexes[i] = valid ? av->count : FI_ADDR_NOTAVAIL;
		av->count += valid;
		inserted += valid;
	}
	unlock_domain(av->domain);
	return inserted;
}

static bool holds(const struct av *av, fi_addr_t index) { return index < av->count && av->addresses[index].text[0]; }

static int remove_addresses(struct fid_av *fid, fi_addr_t *indexes, size_t count, uint64_t flags) {
	struct av *av = av_of(fid);
	int result = 0;
	lock_domain(av->domain);
	for (size_t i = 0; i < count; i++) {
		if (holds(av, indexes[i]))
			av->addresses[indexes[i]].text[0] = '\0';
		else
			result = -FI_EINVAL;
	}
	unlock_domain(av->domain);
	return result;
}

static int lookup(struct fid_av *fid, fi_addr_t index, void *address, size_t *size) {
	struct av *av = av_of(fid);
	lock_domain(av->domain);
	bool found = holds(av, index);
	if (found) {
		memcpy(address, &av->addresses[index], *size < sizeof(struct address) ? *size : sizeof(struct address));
		*size = sizeof(struct address);
	}
	unlock_domain(av->domain);
	return found ? 0 : -FI_EINVAL;
}

static const char *address_text(struct fid_av *fid, const void *raw, char *text, size_t *size) {
	struct address address;
	memcpy(&address, raw, sizeof address);
	*size = 1 + snprintf(text, *size, "%s", is_valid_address(&address) ? address.text : "invalid");
	return text;
}

static int close_av(struct fid *fid) {
	struct av *av = CONTAINER_OF(fid, struct av, fid.fid);
	if (av->users > 0) return -FI_EBUSY;
	count_users(av->domain, -1);
	free(av->addresses);
	free(av);
	return 0;
}

int open_av(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **result, void *context) {
	static struct fi_ops fid_ops = FID_OPS(close_av);
	static struct fi_ops_av ops = {sizeof ops, insert, UNSUPPORTED, UNSUPPORTED, remove_addresses, lookup, address_text, UNSUPPORTED};
	if (attr->name || (attr->flags & ~FI_SYMMETRIC)) return -FI_ENOSYS; // it is neither shared nor asynchronous
	if (attr->type == FI_AV_UNSPEC) attr->type = FI_AV_TABLE;
	struct av *av = allocate(sizeof *av);
	av->fid = (struct fid_av){{FI_CLASS_AV, context, &fid_ops}, &ops};
	av->domain = CONTAINER_OF(domain, struct domain, fid);
	count_users(av->domain, 1);
	*result = &av->fid;
	return 0;
}
