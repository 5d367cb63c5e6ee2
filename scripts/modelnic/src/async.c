// Asynchronous events. A context's descriptor is a semaphore that counts those
// that have been raised on it.

#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "verbs.h"

struct pending {
	struct ibv_context *context;
	struct ibv_async_event event;
	void *object; // the queue or queue pair, or NULL
	bool fetched;
	struct pending *next;
};

struct listed_context {
	struct ibv_context *context;
	struct listed_context *next;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; // guards these two; no lock is taken under it
static struct listed_context *contexts;
static struct pending *events; // oldest first; each stays until it is acknowledged

static void *must_allocate(size_t size) {
	void *p = malloc(size);
	if (!p)
		die("out of memory");
	return p;
}

static void drop(struct pending **at) {
	struct pending *p = *at;
	*at = p->next;
	free(p);
}

// The caller holds the mutex.
static void append(struct ibv_context *context, struct ibv_async_event event, void *object) {
	struct pending **end = &events;
	while (*end)
		end = &(*end)->next;
	*end = must_allocate(sizeof **end);
	**end = (struct pending){context, event, object};
	eventfd_write(context->async_fd, 1);
}

void async_open(struct ibv_context *context) {
	struct listed_context *c = must_allocate(sizeof *c);
	pthread_mutex_lock(&mutex);
	*c = (struct listed_context){context, contexts};
	contexts = c;
	pthread_mutex_unlock(&mutex);
}

void async_close(struct ibv_context *context) {
	pthread_mutex_lock(&mutex);
	struct listed_context **at = &contexts;
	while ((*at)->context != context)
		at = &(*at)->next;
	struct listed_context *found = *at;
	*at = found->next;
	free(found);
	for (struct pending **p = &events; *p;)
		if ((*p)->context == context)
			drop(p);
		else
			p = &(*p)->next;
	pthread_mutex_unlock(&mutex);
}

void raise_on_object(struct ibv_context *context, enum ibv_event_type type, void *object) {
	pthread_mutex_lock(&mutex);
	append(context, (struct ibv_async_event){.element.qp = object, .event_type = type}, object);
	pthread_mutex_unlock(&mutex);
}

void raise_on_device(const struct device *device, enum ibv_event_type type) {
	pthread_mutex_lock(&mutex);
	for (struct listed_context *c = contexts; c; c = c->next)
		if (device_of(c->context) == device)
			append(c->context, (struct ibv_async_event){.element.port_num = 1, .event_type = type}, NULL);
	pthread_mutex_unlock(&mutex);
}

void async_forget(void *object) {
	for (bool unacknowledged = true; unacknowledged; unacknowledged ? sched_yield() : 0) {
		unacknowledged = false;
		pthread_mutex_lock(&mutex);
		for (struct pending **p = &events; *p;) {
			if ((*p)->object == object && !(*p)->fetched) {
				drop(p);
			} else {
				unacknowledged |= (*p)->object == object;
				p = &(*p)->next;
			}
		}
		pthread_mutex_unlock(&mutex);
	}
}

static bool take(struct ibv_context *context, struct ibv_async_event *e) {
	pthread_mutex_lock(&mutex);
	struct pending **at = &events;
	while (*at && ((*at)->context != context || (*at)->fetched))
		at = &(*at)->next;
	bool found = *at;
	if (found) {
		*e = (*at)->event, (*at)->fetched = true;
		if (!(*at)->object) // nothing waits for its acknowledgement
			drop(at);
	}
	pthread_mutex_unlock(&mutex);
	return found;
}

// The read blocks or fails with EAGAIN, as the program has set up its descriptor.
int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *e) {
	while (!removed(context)) {
		if (eventfd_read(context->async_fd, &(eventfd_t){0}))
			return -1;
		if (take(context, e))
			return 0;
	}
	if (take(context, e))
		return 0;
	errno = EIO;
	return -1;
}

void ibv_ack_async_event(struct ibv_async_event *e) {
	pthread_mutex_lock(&mutex);
	struct pending **at = &events;
	while (*at && !((*at)->fetched && (*at)->object == e->element.qp && (*at)->event.event_type == e->event_type))
		at = &(*at)->next;
	if (*at)
		drop(at);
	pthread_mutex_unlock(&mutex);
}
