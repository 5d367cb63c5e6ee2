// Handshakes that get no answer. The kernel repeats a lost message for about a minute, and
// then gives up. The model repeats nothing, and gives up sooner.

#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "id.h"

enum { DEFAULT_PATIENCE_MS = 5000, LOOK_EVERY_US = 50000 };

static sem_t losses;      // posted when an ID has missed a message
static uint64_t patience; // in ticks

void miss_message(const struct node *n, struct shared_id *s) {
	if (atomic_compare_exchange_strong(&s->missed_at, &(uint64_t){0}, ticks()))
		report_loss(n);
}

// An ID whose answer has come, but has not been fetched, waits for nothing.
static bool awaits_answer(const struct id *id) {
	return (id->state == DIALING || id->state == ACCEPTING) && !(id->shared->status & (RESPONSE | CONFIRMATION | CLOSED));
}

// end_overdue reports whether any ID still waits in vain.
static bool end_overdue(void) {
	bool waiting = false;
	for (uint32_t i = 1; i <= highest_id(); i++) {
		struct id *id = shared_id(&self, i)->missed_at ? id_lock(i) : NULL;
		if (!id)
			continue;
		uint64_t since = id->shared->missed_at;
		if (since && awaits_answer(id)) {
			if (ticks() > since + patience)
				tell_self(id, NO_ANSWER);
			else
				waiting = true;
		}
		id_unlock(id);
	}
	return waiting;
}

static void *keep_time(void *unused) {
	for (;;) {
		sem_wait(&losses);
		do {
			usleep(LOOK_EVERY_US);
			while (sem_trywait(&losses) == 0) {
			}
		} while (end_overdue());
	}
	return unused;
}

static void start_keeping_time(void) {
	const char *ms = getenv("MODELNIC_UNREACHABLE_MS");
	patience = (ms ? strtoull(ms, NULL, 10) : DEFAULT_PATIENCE_MS) * (ticks_per_second / 1000);
	sem_init(&losses, 0, 0);
	start_thread(keep_time);
}

void time_handshakes(void) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, start_keeping_time);
	sem_post(&losses);
}
