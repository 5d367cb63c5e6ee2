// The table of IDs, and how news reaches one.

#include <string.h>

#include "id.h"

enum { DEFAULT_ACK_TIMEOUT = 19 }; // as on RoCE: 2.1 s

static struct id ids[MAX_OBJECTS];
static struct pool id_pool;
static _Atomic uint32_t channel_users[MAX_OBJECTS];

uint32_t highest_id(void) { return id_pool.highest; }
uint32_t ids_on(uint32_t channel) { return channel_users[channel]; }

static void join(struct id *id, uint32_t channel) {
	if (++channel_users[channel] == 1024) // by default a FIFO holds 8,192 notices
		fifo_enlarge(CM_FIFO, channel);
	id->shared->channel = channel;
}

// unvisited_index passes over the indexes whose last ID still has a visitor.
static uint32_t unvisited_index(void) {
	uint32_t index = pool_take(&id_pool);
	if (!index || (uint32_t)shared_id(&self, index)->status < ONE_VISITOR)
		return index;
	uint32_t another = unvisited_index();
	pool_return(&id_pool, index);
	return another;
}

struct id *id_new(uint32_t channel) {
	uint32_t index = unvisited_index();
	if (!index)
		return NULL;
	struct id *id = &ids[index];
	pthread_mutex_lock(&id->mutex);
	memset(&id->state, 0, sizeof *id - offsetof(struct id, state));
	id->state = IDLE, id->ack_timeout = DEFAULT_ACK_TIMEOUT;
	id->handle = (handle)new_life() << 32 | self.number << 16 | index;
	id->shared = shared_id(&self, index);
	id->shared->other = 0;
	if (PROFILED)
		id->shared->missed_at = 0;
	id->shared->listening = false;
	join(id, channel);
	id->shared->status = (uint64_t)handle_life(id->handle) << 32;
	return id;
}

struct id *id_lock(uint32_t index) {
	if (index >= MAX_OBJECTS)
		return NULL;
	struct id *id = &ids[index];
	pthread_mutex_lock(&id->mutex);
	if (id->state != UNUSED)
		return id;
	pthread_mutex_unlock(&id->mutex);
	return NULL;
}

struct id *id_lock_handle(handle h) {
	struct id *id = id_lock(handle_index(h));
	if (!id || id->handle == h)
		return id;
	id_unlock(id);
	return NULL;
}

// The notices come last, since the thread that they wake needs the lock.
void id_unlock(struct id *id) {
	handle h = id->handle;
	uint32_t owed = id->notices_owed;
	id->notices_owed = 0;
	pthread_mutex_unlock(&id->mutex);
	while (owed-- > 0)
		notify(&self, h, h);
}

// id_free leaves the ID locked.
void id_free(struct id *id) {
	id->shared->status &= UINT32_MAX;
	channel_users[id->shared->channel]--;
	node_put(id->peer);
	id->state = UNUSED, id->notices_owed = 0;
	pool_return(&id_pool, id - ids);
}

static void repeat_notices(struct id *id) { id->notices_owed = __builtin_popcount(id->shared->status & ALL_NEWS); }

void id_move(struct id *id, uint32_t channel) {
	channel_users[id->shared->channel]--;
	join(id, channel);
	repeat_notices(id);
}

// id_attach takes over the caller's use of peer.
void id_attach(struct id *id, struct node *peer) {
	id->peer = peer;
	if (peer->dead) // ids_outlive may have passed this ID already
		tell_self(id, HANG_UP);
}

void ids_outlive(const struct node *dead) {
	for (uint32_t i = 1; i <= id_pool.highest; i++) {
		struct id *id = id_lock(i);
		if (!id)
			continue;
		if (id->peer == dead && cut_off(dead, id->shared->slot)) {
			miss_message(&self, id->shared);
		} else if (id->peer == dead) {
			tell_self(id, HANG_UP);
			repeat_notices(id); // it may have died between its news and the notice
		}
		id_unlock(id);
	}
}

// A listener stays tied to the port that the address has left, and hears no more requests.
void ids_change_address(const struct device *device) {
	for (uint32_t i = 1; i <= id_pool.highest; i++) {
		struct id *id = id_lock(i);
		if (!id)
			continue;
		if (device && id->device == device) {
			id->shared->listening = false;
			tell_self(id, NEW_ADDRESS);
		}
		id_unlock(id);
	}
}

// The kernel closes each ID, which tells its peer. A wildcard listener is not told, and stays.
void ids_lose_device(const struct device *device) {
	for (uint32_t i = 1; i <= id_pool.highest; i++) {
		struct id *id = id_lock(i);
		if (!id)
			continue;
		if (id->device == device) {
			id->shared->listening = false;
			id->removed = true;
			id->shared->status |= CLOSED;
			tell_self(id, DEVICE_GONE);
			unbind_id(id);
			hang_up(id);
		}
		id_unlock(id);
	}
}

struct shared_id *visit(const struct node *n, handle h) {
	struct shared_id *s = shared_id(n, h);
	for (uint64_t status = s->status; status >> 32 == handle_life(h);)
		if (atomic_compare_exchange_weak(&s->status, &status, status + ONE_VISITOR))
			return s;
	return NULL;
}

void leave(struct shared_id *s) { s->status -= ONE_VISITOR; }

// notify writes a notice to the channel of an ID, and again if the ID moves meanwhile.
void notify(struct node *n, handle h, handle notice) {
	struct shared_id *s = shared_id(n, h);
	for (uint32_t channel, written = 0; (channel = s->channel) != written && id_exists(n, h); written = channel)
		if (!fifo_write(n, CM_FIFO, channel, &notice, sizeof notice) && node_alive(n))
			die("an event channel has overflowed");
}

// add_news reports whether there is now one more event to fetch.
static bool add_news(struct shared_id *s, enum news news) {
	uint64_t unless = news == DEVICE_GONE ? news : CLOSED | news;
	for (uint64_t status = s->status; !(status & unless);)
		if (atomic_compare_exchange_weak(&s->status, &status, status | news | (news & LAST_NEWS ? CLOSED : 0)))
			return true;
	return false;
}

void tell_directly(struct node *n, handle h, enum news news, const struct rdma_ucm_conn_param *answer) {
	struct shared_id *s = visit(n, h);
	if (!s)
		return;
	if (answer)
		s->answer = *answer;
	bool added = add_news(s, news);
	leave(s);
	if (added)
		notify(n, h, h);
}

bool tell(struct node *n, handle h, enum news news, const struct rdma_ucm_conn_param *answer) {
	if (!PROFILED || !cut_off(n, shared_id(n, h)->slot)) {
		tell_directly(n, h, news, answer);
		return true;
	}
	struct shared_id *s = visit(n, h);
	if (s) {
		miss_message(n, s);
		leave(s);
	}
	return false;
}

void tell_self(struct id *id, enum news news) { id->notices_owed += add_news(id->shared, news); }
