// The endpoint: opening, binding, options and closing.
#include "provider.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

// LINGER_S is how long a closed connection may take to deliver its bytes. It is as long as an
// outage may last by default.
enum { LINGER_S = 120, DRAIN_PAUSE_NS = 100000, DEFAULT_MIN_MULTI_RECV = 64 };

static struct endpoint *ep_of(struct fid *fid) { return CONTAINER_OF(fid, struct endpoint, fid.fid); }

static int bind_cq(struct endpoint *ep, struct cq *cq, uint64_t flags) {
	if (cq->domain != ep->domain || (flags & FI_TRANSMIT && ep->tx.cq) || (flags & FI_RECV && ep->rx.cq)) return -FI_EINVAL;
	struct cq_binding *bindings[] = {flags & FI_TRANSMIT ? &ep->tx : NULL, flags & FI_RECV ? &ep->rx : NULL};
	for (int i = 0; i < 2; i++) {
		if (!bindings[i]) continue;
		bindings[i]->cq = cq;
		bindings[i]->selective = flags & FI_SELECTIVE_COMPLETION;
		cq->users++;
	}
	return 0;
}

static int bind_av(struct endpoint *ep, struct av *av) {
	if (av->domain != ep->domain || ep->av) return -FI_EINVAL;
	ep->av = av;
	av->users++;
	return 0;
}

static int bind_object(struct endpoint *ep, struct fid *object, uint64_t flags) {
	if (ep->enabled) return -FI_EOPBADSTATE;
	switch (object->fclass) {
	case FI_CLASS_AV:
		return bind_av(ep, CONTAINER_OF(object, struct av, fid.fid));
	case FI_CLASS_CQ:
		return bind_cq(ep, CONTAINER_OF(object, struct cq, fid.fid), flags);
	case FI_CLASS_CNTR: // it could count only remote memory accesses, of which there are none
		return flags & (FI_SEND | FI_RECV) ? -FI_ENOSYS : 0;
	case FI_CLASS_EQ:
		return 0;
	}
	return -FI_EINVAL;
}

static int bind_endpoint(struct fid *fid, struct fid *object, uint64_t flags) {
	struct endpoint *ep = ep_of(fid);
	lock_domain(ep->domain);
	int result = bind_object(ep, object, flags);
	unlock_domain(ep->domain);
	return result;
}

static int control(struct fid *fid, int command, void *arg) {
	struct endpoint *ep = ep_of(fid);
	if (command != FI_ENABLE) return -FI_ENOSYS;
	lock_domain(ep->domain);
	int result = !ep->av ? -FI_ENOAV : !ep->tx.cq && !ep->rx.cq ? -FI_ENOCQ : 0;
	if (result == 0 && !ep->enabled) {
		ep->enabled = true;
		LIST_INSERT_HEAD(&ep->domain->endpoints, ep, link);
	}
	unlock_domain(ep->domain);
	return result;
}

static ssize_t cancel(struct fid *fid, void *context) {
	struct endpoint *ep = ep_of(fid);
	lock_domain(ep->domain);
	bool found = cancel_receive(ep, context);
	unlock_domain(ep->domain);
	return found ? 0 : -FI_ENOENT;
}

static int get_option(struct fid *fid, int level, int option, void *value, size_t *size) {
	if (level != FI_OPT_ENDPOINT || option != FI_OPT_MIN_MULTI_RECV) return -FI_ENOPROTOOPT;
	if (*size < sizeof(size_t)) return -FI_ETOOSMALL;
	memcpy(value, &ep_of(fid)->min_multi_recv, *size = sizeof(size_t));
	return 0;
}

static int set_option(struct fid *fid, int level, int option, const void *value, size_t size) {
	struct endpoint *ep = ep_of(fid);
	if (level != FI_OPT_ENDPOINT || option != FI_OPT_MIN_MULTI_RECV) return -FI_ENOPROTOOPT;
	if (size != sizeof(size_t)) return -FI_EINVAL;
	lock_domain(ep->domain);
	memcpy(&ep->min_multi_recv, value, size);
	unlock_domain(ep->domain);
	return 0;
}

static int get_name(struct fid *fid, void *address, size_t *size) {
	size_t room = *size;
	*size = sizeof(struct address);
	if (room > 0) memcpy(address, &ep_of(fid)->address, smaller(room, *size));
	return room < *size ? -FI_ETOOSMALL : 0;
}

// owes_bytes reports whether closing now would lose a frame, or a message whose send the application takes to be done.
static bool owes_bytes(const struct endpoint *ep) {
	for (size_t i = 0; i < ep->peer_count; i++) {
		const struct peer *peer = ep->peers[i];
		bool has_frames = peer->state == CONNECTED && !STAILQ_EMPTY(&peer->sender.queue);
		if (peer->conn && (has_frames || peer->sender.unwatched > 0 || peer->awaits_close)) return true;
	}
	return false;
}

// drain has no time limit, since a peer may compute for long, and librdmanet reports one that has died.
// It polls the whole domain, since the peer may be another of its endpoints.
static void drain(struct endpoint *ep) {
	while (owes_bytes(ep)) {
		bool worked = false;
		struct endpoint *each;
		LIST_FOREACH(each, &ep->domain->endpoints, link) worked |= progress(each);
		discard_unexpected(&ep->plain); // or two endpoints that close could wait for each other
		discard_unexpected(&ep->tagged);
		unlock_domain(ep->domain);
		if (!worked) nanosleep(&(struct timespec){.tv_nsec = DRAIN_PAUSE_NS}, NULL);
		lock_domain(ep->domain);
	}
}

// close_peers ends the connections in good order, so that no peer takes this endpoint for dead.
static void close_peers(struct endpoint *ep) {
	drain(ep);
	for (size_t i = 0; i < ep->peer_count; i++) say_bye(ep->peers[i]);
	drain(ep);
	for (size_t i = 0; i < ep->peer_count; i++) {
		struct peer *peer = ep->peers[i];
		if (peer->state == CONNECTED && peer->conn) lib.set_option(peer->conn, RDMANET_LINGER, LINGER_S);
		end_peer(peer, FI_ESHUTDOWN, NULL);
	}
	for (size_t i = 0; i < ep->visitor_count; i++) lib.close(ep->visitors[i].conn);
}

static int close_endpoint(struct fid *fid) {
	struct endpoint *ep = ep_of(fid);
	lock_domain(ep->domain);
	ep->closing = true;
	if (ep->enabled) {
		close_peers(ep);
		LIST_REMOVE(ep, link);
	}
	if (ep->av) ep->av->users--;
	if (ep->tx.cq) ep->tx.cq->users--;
	if (ep->rx.cq) ep->rx.cq->users--;
	ep->domain->users--;
	unlock_domain(ep->domain);

	lib.close(ep->listener);
	lib.finish_closes(LINGER_S * 1000);
	free_matcher(&ep->plain);
	free_matcher(&ep->tagged);
	for (size_t i = 0; i < ep->peer_count; i++) free(ep->peers[i]);
	free(ep->peers);
	free(ep->by_index);
	free(ep->visitors);
	free(ep->polled);
	free(ep);
	return 0;
}

static void init_matcher(struct matcher *matcher) {
	TAILQ_INIT(&matcher->posted);
	TAILQ_INIT(&matcher->unexpected);
	TAILQ_INIT(&matcher->claimed);
}

int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **result, void *context) {
	static struct fi_ops fid_ops = {sizeof fid_ops, close_endpoint, bind_endpoint, control, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED};
	static struct fi_ops_ep ops = {sizeof ops, cancel, get_option, set_option, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED};
	static struct fi_ops_cm cm_ops = {sizeof cm_ops, UNSUPPORTED, get_name, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED};
	if (!load_library()) return -FI_ENODEV;
	struct address address;
	int listener = listen_somewhere(&address);
	if (listener < 0) return listener;

	struct endpoint *ep = allocate(sizeof *ep);
	ep->fid = (struct fid_ep){.fid = {FI_CLASS_EP, context, &fid_ops}, .ops = &ops, .cm = &cm_ops, .msg = &msg_ops, .tagged = &tagged_ops};
	ep->domain = CONTAINER_OF(domain, struct domain, fid);
	ep->listener = listener;
	ep->address = address;
	ep->directed = info->caps & FI_DIRECTED_RECV;
	ep->min_multi_recv = DEFAULT_MIN_MULTI_RECV;
	ep->tx.op_flags = info->tx_attr ? info->tx_attr->op_flags : 0;
	ep->rx.op_flags = info->rx_attr ? info->rx_attr->op_flags : 0;
	init_matcher(&ep->plain);
	init_matcher(&ep->tagged);
	count_users(ep->domain, 1);
	*result = &ep->fid;
	return 0;
}
