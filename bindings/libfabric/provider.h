// The types and functions that the files of the libfabric provider share. docs/mpi.md says how
// to use it, and docs/design.md how it works.
//
// A domain's lock guards the domain and everything that was opened on it. Each function that
// libfabric calls takes it, and the functions in this header expect it to be held.
#ifndef RDMANET_FI_PROVIDER_H
#define RDMANET_FI_PROVIDER_H

#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <rdmanet.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#define PROVIDER_NAME "rdmanet"

// CONTAINER_OF returns the struct whose member is at pointer.
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

enum {
	INJECT_SIZE = 128,      // the longest message that fi_inject takes
	EAGER_SIZE = 64 << 10,  // the longest that is sent before its receive is posted
	EAGER_CREDIT = 1 << 20, // how many bytes of such messages a peer may have waiting here
	EAGER_OVERHEAD = 128,   // what each counts beyond its length
	MAX_PENDING = 1 << 17,  // sends to one peer that have not completed
	BUFFER_SIZE = 16 << 10, // of a read that does not go straight to a message's place
};

static inline size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

// provider.c

// unsupported stands for any call of libfabric's that the provider lacks.
ssize_t unsupported(void);
#define UNSUPPORTED ((void *)unsupported)

// FID_OPS is the fi_ops of an object that has nothing but a close.
#define FID_OPS(close_function) {sizeof(struct fi_ops), close_function, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED}

// complain prints a line to standard error. libfabric's own log is off by default, and an MPI
// library shows only an error's number.
void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

// allocate returns zeroed memory. It ends the process if there is none, since a message that
// has been half received cannot be given back.
void *allocate(size_t size);
void *reallocate(void *old, size_t size);

// preferred_interface returns FI_RDMANET_IFACE, or NULL.
const char *preferred_interface(void);

// library.c

// lib holds the functions of rdmanet.h, once load_library has returned true.
#define LIBRARY_FUNCTIONS(F) \
	F(accept) F(available) F(close) F(dial) F(finish_closes) F(last_error) F(listen) F(local_address) F(poll) F(read) F(set_option) F(write)
#define DECLARE_FUNCTION(name) __typeof__(rdmanet_##name) *name;
extern struct library {
	LIBRARY_FUNCTIONS(DECLARE_FUNCTION)
} lib;

bool load_library(void);

// address.c

// An address is what fi_getname gives. It fills FI_NAME_MAX.
struct address {
	char text[56];   // as for rdmanet_dial, and padded with zeros
	uint64_t cookie; // random, so that only those who were told the address can connect
};

// listen_somewhere returns a listener and sets its address, or returns a negative errno.
int listen_somewhere(struct address *address);

// is_valid_address reports whether the text is printable and ends with a zero.
bool is_valid_address(const struct address *address);

// domain.c

struct domain {
	struct fid_domain fid;
	pthread_mutex_t lock;
	LIST_HEAD(, endpoint) endpoints; // that are enabled
	size_t users;                    // objects that are open on it
};

int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **result, void *context);
void lock_domain(struct domain *domain);
void unlock_domain(struct domain *domain);

// count_users takes the lock itself.
void count_users(struct domain *domain, int delta);

// av.c

// An address vector numbers addresses from zero. A removed one has no text.
struct av {
	struct fid_av fid;
	struct domain *domain;
	struct address *addresses;
	size_t count, users;
};

int open_av(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **result, void *context);

// cq.c

// A completion queue grows as needed, and keeps failures in order with successes.
struct cq {
	struct fid_cq fid;
	struct domain *domain;
	size_t entry_size; // of the application's format
	struct fi_cq_err_entry *ring;
	size_t capacity, head, count, users;
};

// A cq_binding says where one direction of an endpoint reports.
struct cq_binding {
	struct cq *cq;
	bool selective;    // FI_SELECTIVE_COMPLETION
	uint64_t op_flags; // of the calls that take none
};

int open_cq(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **result, void *context);

// report adds a completion for a call that had op_flags, unless that has succeeded and wants none.
void report(const struct cq_binding *binding, uint64_t op_flags, const struct fi_cq_err_entry *entry);

// The protocol, which docs/protocol.md specifies. Numbers are little-endian.

enum frame_type { HELLO = 1, WELCOME, EAGER, OFFER, ACCEPT, DATA, DONE, CREDIT, BYE };
enum { IS_TAGGED = 1, HAS_DATA = 2, WANTS_DONE = 4 };
enum { PROTOCOL_VERSION = 1 };

struct frame {
	uint8_t type, flags;
	uint16_t zero;
	uint32_t id; // of an offered message
	uint64_t length, tag, data;
};
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(struct frame) == 32, "a frame is sent as it lies in memory");

// send.c

// An outgoing is a frame that waits to be written, or a message that waits for the peer's answer.
struct outgoing {
	STAILQ_ENTRY(outgoing) link;
	struct frame frame;
	const char *payload; // the application's until the send completes, unless it is copy
	size_t size;         // of the payload that follows the frame
	bool is_send;        // it belongs to a call, and is not just the protocol's
	bool reports;        // that call has a completion, at least if it fails
	bool is_unwatched;   // the application takes it to be done
	bool is_queued;
	uint64_t op_flags;
	void *context;
	char copy[];
};

// A peer's sender holds all that goes to it.
struct sender {
	STAILQ_HEAD(, outgoing) queue;
	size_t written; // of the first in the queue, frame included
	size_t credit;
	size_t pending, unwatched; // sends that have not completed, and those of them that are unwatched

	// The offered messages, by ID. The free IDs are a stack.
	struct outgoing **offers;
	uint32_t *free_ids, free_count, capacity;
};

struct peer;
struct endpoint;

ssize_t post_send(struct endpoint *ep, const struct fi_msg_tagged *msg, uint64_t op_flags, bool reports);
void send_frame(struct peer *peer, struct frame frame);

// flush_sends writes what the connection takes at once, and reports whether that was anything.
bool flush_sends(struct peer *peer);

// on_answer handles ACCEPT, DONE or CREDIT, and reports whether the frame is in order.
bool on_answer(struct peer *peer, const struct frame *frame);

// end_sends fails them all with error, or drops them if that is zero.
void end_sends(struct peer *peer, int error);

// match.c

// A receive is a buffer of the application's.
struct receive {
	TAILQ_ENTRY(receive) link;
	struct peer *from; // or NULL for any
	uint64_t tag, ignore, op_flags;
	char *buffer; // what is left of it
	size_t size;
	void *context;
	bool is_posted;  // it can match another message
	size_t messages; // that it has matched, and that have not completed
};

// An incoming is a message, from its first frame until its completion.
struct incoming {
	TAILQ_ENTRY(incoming) link; // among the unexpected, the claimed or its peer's accepted ones
	struct peer *peer;
	struct frame frame;      // EAGER or OFFER
	struct receive *receive; // once it is matched
	char *place;             // in that receive's buffer
	size_t fits;
	void *claimant;  // the context of FI_CLAIM
	bool uses_copy;  // it was unexpected, so its bytes go to copy
	bool is_whole;   // they all have
	char copy[];
};

TAILQ_HEAD(incoming_list, incoming);

// An endpoint matches tagged and plain messages apart.
struct matcher {
	TAILQ_HEAD(receive_list, receive) posted;
	struct incoming_list unexpected, claimed;
};

ssize_t post_receive(struct endpoint *ep, const struct fi_msg_tagged *msg, uint64_t op_flags);
bool cancel_receive(struct endpoint *ep, void *context);

// begin_message is called for EAGER and OFFER, and end_message behind a message's last byte.
struct incoming *begin_message(struct peer *peer, const struct frame *frame);
void end_message(struct incoming *message);

// discard_unexpected drops the messages that no receive has taken, which lets their senders go on.
void discard_unexpected(struct matcher *matcher);

// end_receives fails those that wait for a peer whose connection has ended, or drops them if error is zero.
// With any_source, those from any peer fail too, since they may have waited for this one.
void end_receives(struct peer *peer, int error, bool any_source);
void free_matcher(struct matcher *matcher);

// parse.c

// A peer's parser takes its bytes apart.
struct parser {
	struct frame frame;
	size_t frame_size;        // how much of it has come
	struct incoming *message; // whose bytes are coming, or NULL
	char *place;              // takes the next `wanted` of them, and the `surplus` behind those is dropped
	size_t wanted, surplus;

	struct incoming_list accepted; // offers whose DATA is to come, in this order
	size_t held, owed, offers;     // credit in use, credit to give back, and offers that have not completed
};

// parse acts on bytes from a peer, and ends its connection if they break the protocol.
void parse(struct peer *peer, const char *bytes, size_t size);

// read_from reads some of what has arrived. read_once makes one read, and reports whether it got bytes.
void read_from(struct peer *peer);
bool read_once(struct peer *peer);

// acknowledge is called when a message that began with that frame has completed.
void acknowledge(struct peer *peer, const struct frame *first);

// peer.c

enum peer_state { UNCONNECTED, DIALLING, GREETED, CONNECTED, CLOSED, FAILED };

struct peer {
	struct endpoint *ep;
	struct address address;
	enum peer_state state;
	int conn; // zero if there is none, as for the endpoint itself
	size_t greeted; // how much of HELLO has been written
	int error; // with CLOSED and FAILED
	bool awaits_close; // it has been sent BYE, and its connection must stay until it has read that
	struct sender sender;
	struct parser parser;
};

// A visitor is an accepted connection that has not become a peer's.
struct visitor {
	int conn; // zero once it has left
	int64_t expires_at;
	size_t size; // of what has come of hello
	struct hello {
		struct frame frame;
		struct address from;
	} hello;
};

// peer_at returns the peer of an address vector's entry, or NULL. It starts to connect to it.
struct peer *peer_at(struct endpoint *ep, fi_addr_t index);
void greet(struct peer *peer);
void accept_visitors(struct endpoint *ep);
void hear_visitor(struct visitor *visitor, struct endpoint *ep, bool readable);

// say_bye tells a peer that the endpoint closes in good order.
void say_bye(struct peer *peer);

// end_peer closes the connection, and fails all that needs it. cause is NULL if the peer has said BYE.
void end_peer(struct peer *peer, int error, const char *cause);

// end_after_write is end_peer for a write that has failed.
void end_after_write(struct peer *peer, int error);

// progress.c

int64_t clock_ns(void);

// progress moves an endpoint's connections forward without waiting, and reports whether it has found work.
bool progress(struct endpoint *ep);

// endpoint.c

struct endpoint {
	struct fid_ep fid;
	struct domain *domain;
	LIST_ENTRY(endpoint) link;
	struct av *av;
	struct cq_binding tx, rx;
	bool enabled, directed, closing; // directed is FI_DIRECTED_RECV
	size_t min_multi_recv;

	int listener, accept_error; // the last that was complained of
	struct address address;
	struct matcher plain, tagged;

	struct peer **peers, **by_index; // the second is a cache of the address vector
	size_t peer_count, index_count;
	struct visitor *visitors;
	size_t visitor_count;

	struct rdmanet_readiness *polled; // progress keeps this between calls
	size_t polled_capacity;
	int64_t busy_at, polled_at;
	bool was_called;          // there has been work since the last call of progress
	char buffer[BUFFER_SIZE]; // for one read
};

int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **result, void *context);

// calls.c

extern struct fi_ops_msg msg_ops;
extern struct fi_ops_tagged tagged_ops;

#endif
