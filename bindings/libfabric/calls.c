// libfabric has eighteen calls that send or receive. This file turns them into two.
#include "provider.h"

#define KNOWN_SEND_FLAGS \
	(FI_COMPLETION | FI_INJECT | FI_MORE | FI_REMOTE_CQ_DATA | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
#define KNOWN_RECEIVE_FLAGS (FI_COMPLETION | FI_MORE | FI_REMOTE_CQ_DATA)

// MESSAGE describes one buffer.
#define MESSAGE(buf, len, ...) (&(struct fi_msg_tagged){.msg_iov = &(struct iovec){(void *)(buf), len}, .iov_count = 1, __VA_ARGS__})
#define VECTOR(iov, count, ...) (&(struct fi_msg_tagged){.msg_iov = iov, .iov_count = count, __VA_ARGS__})

static struct endpoint *ep_of(struct fid_ep *fid) { return CONTAINER_OF(fid, struct endpoint, fid); }

// The flags of these three have FI_MSG or FI_TAGGED.

static ssize_t start_send(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags, bool reports) {
	struct endpoint *ep = ep_of(fid);
	if (flags & ~(KNOWN_SEND_FLAGS | FI_MSG | FI_TAGGED)) return -FI_EBADFLAGS;
	if (msg->iov_count > 1) return -FI_EINVAL;
	lock_domain(ep->domain);
	ssize_t result = ep->enabled && ep->tx.cq ? post_send(ep, msg, flags, reports) : -FI_EOPBADSTATE;
	unlock_domain(ep->domain);
	return result;
}

static ssize_t start_default_send(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags) {
	return start_send(fid, msg, flags | ep_of(fid)->tx.op_flags, true);
}

static ssize_t start_receive(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags) {
	struct endpoint *ep = ep_of(fid);
	uint64_t of_kind = flags & FI_TAGGED ? FI_TAGGED | FI_PEEK | FI_CLAIM | (flags & (FI_PEEK | FI_CLAIM) ? FI_DISCARD : 0) : FI_MSG | FI_MULTI_RECV;
	if (flags & ~(KNOWN_RECEIVE_FLAGS | of_kind)) return -FI_EBADFLAGS;
	if (msg->iov_count > 1) return -FI_EINVAL;
	lock_domain(ep->domain);
	ssize_t result = ep->enabled && ep->rx.cq ? post_receive(ep, msg, flags) : -FI_EOPBADSTATE;
	unlock_domain(ep->domain);
	return result;
}

static ssize_t plain_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count, fi_addr_t from, void *context) {
	return start_receive(ep, VECTOR(iov, count, .addr = from, .context = context), FI_MSG | ep_of(ep)->rx.op_flags);
}

static ssize_t plain_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t from, void *context) {
	return plain_recvv(ep, &(struct iovec){buf, len}, NULL, 1, from, context);
}

static ssize_t plain_recvmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags) {
	return start_receive(ep, VECTOR(msg->msg_iov, msg->iov_count, .addr = msg->addr, .context = msg->context), FI_MSG | flags);
}

static ssize_t plain_send(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t to, void *context) {
	return start_default_send(ep, MESSAGE(buf, len, .addr = to, .context = context), FI_MSG);
}

static ssize_t plain_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count, fi_addr_t to, void *context) {
	return start_default_send(ep, VECTOR(iov, count, .addr = to, .context = context), FI_MSG);
}

static ssize_t plain_sendmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags) {
	return start_send(ep, VECTOR(msg->msg_iov, msg->iov_count, .addr = msg->addr, .context = msg->context, .data = msg->data), FI_MSG | flags, true);
}

static ssize_t plain_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t to) {
	return start_send(ep, MESSAGE(buf, len, .addr = to), FI_MSG | FI_INJECT, false);
}

static ssize_t plain_senddata(struct fid_ep *ep, const void *buf, size_t len, void *desc, uint64_t data, fi_addr_t to, void *context) {
	return start_default_send(ep, MESSAGE(buf, len, .addr = to, .context = context, .data = data), FI_MSG | FI_REMOTE_CQ_DATA);
}

static ssize_t plain_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data, fi_addr_t to) {
	return start_send(ep, MESSAGE(buf, len, .addr = to, .data = data), FI_MSG | FI_INJECT | FI_REMOTE_CQ_DATA, false);
}

struct fi_ops_msg msg_ops = {
	sizeof msg_ops, plain_recv, plain_recvv, plain_recvmsg, plain_send, plain_sendv, plain_sendmsg, plain_inject, plain_senddata, plain_injectdata,
};

static ssize_t tagged_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count, fi_addr_t from, uint64_t tag, uint64_t ignore, void *context) {
	uint64_t flags = FI_TAGGED | (ep_of(ep)->rx.op_flags & FI_COMPLETION);
	return start_receive(ep, VECTOR(iov, count, .addr = from, .tag = tag, .ignore = ignore, .context = context), flags);
}

static ssize_t tagged_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t from, uint64_t tag, uint64_t ignore, void *context) {
	return tagged_recvv(ep, &(struct iovec){buf, len}, NULL, 1, from, tag, ignore, context);
}

static ssize_t tagged_recvmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags) { return start_receive(ep, msg, FI_TAGGED | flags); }

static ssize_t tagged_send(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t to, uint64_t tag, void *context) {
	return start_default_send(ep, MESSAGE(buf, len, .addr = to, .tag = tag, .context = context), FI_TAGGED);
}

static ssize_t tagged_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count, fi_addr_t to, uint64_t tag, void *context) {
	return start_default_send(ep, VECTOR(iov, count, .addr = to, .tag = tag, .context = context), FI_TAGGED);
}

static ssize_t tagged_sendmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags) { return start_send(ep, msg, FI_TAGGED | flags, true); }

static ssize_t tagged_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t to, uint64_t tag) {
	return start_send(ep, MESSAGE(buf, len, .addr = to, .tag = tag), FI_TAGGED | FI_INJECT, false);
}

static ssize_t tagged_senddata(struct fid_ep *ep, const void *buf, size_t len, void *desc, uint64_t data, fi_addr_t to, uint64_t tag, void *context) {
	return start_default_send(ep, MESSAGE(buf, len, .addr = to, .tag = tag, .context = context, .data = data), FI_TAGGED | FI_REMOTE_CQ_DATA);
}

static ssize_t tagged_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data, fi_addr_t to, uint64_t tag) {
	return start_send(ep, MESSAGE(buf, len, .addr = to, .tag = tag, .data = data), FI_TAGGED | FI_INJECT | FI_REMOTE_CQ_DATA, false);
}

struct fi_ops_tagged tagged_ops = {
	sizeof tagged_ops, tagged_recv,    tagged_recvv,  tagged_recvmsg,  tagged_send,
	tagged_sendv,      tagged_sendmsg, tagged_inject, tagged_senddata, tagged_injectdata,
};
