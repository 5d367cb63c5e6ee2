// rdma_cm IDs, as the files of the connection manager share them.
//
// An ID takes no descriptor. It has a private half, and a shared half in its node's
// file. To give it an event, any process sets a bit of its news, and writes its
// handle to the FIFO of its channel; such a write is called a notice. No lock is
// shared between processes, so one that is stopped or killed holds up no other.

#ifndef MODELNIC_ID_H
#define MODELNIC_ID_H

#include <netinet/in.h>

#include "node.h"

#include <rdma/rdma_user_cm.h>

#pragma GCC visibility push(hidden)

// A handle names one life of an ID, throughout the fabric.
typedef uint64_t handle;

static inline uint32_t handle_index(handle h) { return h % MAX_OBJECTS; }
static inline uint32_t handle_node(handle h) { return (h >> 16) % MAX_NODES; }
static inline uint32_t handle_life(handle h) { return h >> 32; }

// This bit of a handle marks a request that its listener has yet to fetch: in a
// notice the handle is the dialer's, and in the dialer's `other` the listener's.
#define UNFETCHED ((handle)1 << 24)

// Events are fetched in the order of these bits, which is the order in which they can happen.
enum news {
	ADDRESS_FOUND = 1 << 0,
	ADDRESS_UNKNOWN = 1 << 1,
	ROUTE_FOUND = 1 << 2,
	RESPONSE = 1 << 3,
	CONFIRMATION = 1 << 4,
	REJECTION = 1 << 5,
	NOBODY_LISTENS = 1 << 6,
	NO_ANSWER = 1 << 7,
	HANG_UP = 1 << 8,
	NEW_ADDRESS = 1 << 9,
	DEVICE_GONE = 1 << 10,
	ALL_NEWS = (1 << 11) - 1,
	LAST_NEWS = REJECTION | NOBODY_LISTENS | NO_ANSWER | HANG_UP,
	CLOSED = 1 << 11, // it takes no more news, except of its device
	ONE_VISITOR = 1 << 12,
};

// The family and the port lie at the same place in both.
union address {
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct shared_id {
	// The high half is the ID's life, or zero. The low half holds its news and the
	// number of its visitors, which keep the index from being used again.
	OWN_LINE _Atomic uint64_t status;
	_Atomic handle other;       // the other end, if there is one
	_Atomic uint64_t missed_at; // the tick at which its handshake first lost a message, or 0
	_Atomic uint32_t channel;
	_Atomic bool listening;
	_Atomic uint8_t slot;               // of its device
	bool any_address;                   // it is bound to a wildcard or a loopback address
	union address from, to;             // of its request
	struct rdma_ucm_conn_param request; // that it has sent
	struct rdma_ucm_conn_param answer;  // that came with RESPONSE or REJECTION
};
_Static_assert(sizeof(struct shared_id) == SHARED_ID_SIZE, "node.h keeps room for the IDs");

// Each address of the host has its own ports.
enum host_address { FIRST_IPV4, FIRST_IPV6, SECOND_IPV4, HOST_ADDRESSES };

// A listener's lock is taken before that of an ID that it makes.
struct id {
	pthread_mutex_t mutex; // guards the rest
	enum { UNUSED, IDLE, LISTENING, OFFERED, DIALING, ANSWERED, ACCEPTING, CONNECTED, ENDED } state;
	handle handle;
	struct shared_id *shared;
	struct device *device;                 // NULL until it has an address that is no wildcard
	struct node *peer;                     // the node of the other end, of which the ID is a user
	uint64_t uid;                          // librdmacm's name for it
	uint32_t reported;                     // events
	uint32_t notices_owed;                 // to its own channel; id_unlock writes them
	_Atomic handle *ports[HOST_ADDRESSES]; // that it holds
	bool one_family;
	int address_error; // that goes with ADDRESS_UNKNOWN
	union address local, remote;
	uint32_t remote_qpn;
	uint8_t rnr_retry, retries, ack_timeout, reads_in, reads_out; // for its queue pair

	// Only a profile uses these.
	bool removed; // its device is gone
	enum { NOT_LOST, TO_BE_LOST, LOST } confirmation;
	struct iwarp_qp own_qp;
	int tcp_socket; // plus one, so that zero means none
};

static inline bool is_bound(const struct id *id) { return id->ports[FIRST_IPV4] || id->ports[FIRST_IPV6] || id->ports[SECOND_IPV4]; }

static inline void give_device(struct id *id, struct device *d) { id->device = d, id->shared->slot = d->slot; }

static inline struct shared_id *shared_id(const struct node *n, handle h) {
	return (struct shared_id *)n->queues->heap + handle_index(h);
}

static inline bool id_exists(const struct node *n, handle h) { return shared_id(n, h)->status >> 32 == handle_life(h); }

// id.c: id_new, id_lock and id_lock_handle return a locked ID, or NULL.
struct id *id_new(uint32_t channel);
struct id *id_lock(uint32_t index);
struct id *id_lock_handle(handle);
void id_unlock(struct id *);
void id_free(struct id *);
void id_move(struct id *, uint32_t channel);
void id_attach(struct id *, struct node *peer);
uint32_t highest_id(void);
uint32_t ids_on(uint32_t channel);

// id.c: visit keeps an ID's shared half from being used again until leave, or returns NULL.
struct shared_id *visit(const struct node *, handle);
void leave(struct shared_id *);
void notify(struct node *, handle, handle notice);
void tell_self(struct id *, enum news);

// id.c: tell brings news from the other end, and reports whether the wire carried it. News
// that stays within the host goes through tell_directly.
void tell_directly(struct node *, handle, enum news, const struct rdma_ucm_conn_param *answer);
bool tell(struct node *, handle, enum news, const struct rdma_ucm_conn_param *answer);

// silence.c: miss_message makes a handshake end in NO_ANSWER, unless it gets on in time.
void miss_message(const struct node *, struct shared_id *);

// Those of the following that return an int return an error number.

// address.c
void ports_start(void);
bool is_wildcard(const union address *);
bool is_loopback(const union address *);
int bind_id(struct id *, union address);
void unbind_id(struct id *);
int resolve(struct id *, union address from, union address to);
struct node *find_listener(const struct id *dialer, handle *);

// handshake.c
int start_listening(struct id *);
int dial(struct id *, const struct rdma_ucm_conn_param *);
int accept_id(struct id *, const struct rdma_ucm_accept *);
int reject(struct id *, const struct rdma_ucm_reject *);
int disconnect(struct id *);
int take_as_established(struct id *);
void hang_up(struct id *);
void migrate(struct id *, uint32_t channel);
void destroy(struct id *);

// iwarp.c: iwarp_offer notes the queue pair, and iwarp_connect reports whether it could connect it.
void iwarp_offer(struct id *, const struct rdma_ucm_conn_param *own);
bool iwarp_connect(struct id *);
void iwarp_report_depths(struct rdma_ucm_conn_param *, bool request);
int hold_tcp_port(struct id *);

// event.c
int next_event(int fd, uint32_t channel, struct rdma_ucm_event_resp *);
void redirect_requests(uint32_t channel);

#pragma GCC visibility pop
#endif
