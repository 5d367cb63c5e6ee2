// The memory that a card's provider pins for a queue. The model keeps its queues
// elsewhere, and pins these pages only so that the kernel counts them.

#include <sys/mman.h>

#include "verbs.h"

enum { PAGE = 4096, MOST_DOORBELL_PAGES = 2 * MAX_OBJECTS / 64 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; // guards these two
static uint32_t doorbells;
static struct queue_memory doorbell_pages[MOST_DOORBELL_PAGES + 1];

static bool pin_pages(struct queue_memory *m, size_t size) {
	*m = (struct queue_memory){0};
	void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (start == MAP_FAILED)
		return false;
	madvise(start, size, MADV_NOHUGEPAGE); // io_uring would count a huge page in full
	if (pin((uintptr_t)start, size, &m->pins)) {
		munmap(start, size);
		return false;
	}
	m->start = start, m->size = size;
	return true;
}

static void unpin_pages(struct queue_memory *m) {
	unpin(m->pins);
	munmap(m->start, m->size);
	*m = (struct queue_memory){0};
}

static bool take_doorbell(void) {
	uint32_t per_page = card.doorbells_per_page;
	pthread_mutex_lock(&mutex);
	bool taken = doorbells % per_page != 0 || pin_pages(&doorbell_pages[doorbells / per_page], PAGE);
	doorbells += taken;
	pthread_mutex_unlock(&mutex);
	return taken;
}

static void return_doorbell(void) {
	uint32_t per_page = card.doorbells_per_page;
	pthread_mutex_lock(&mutex);
	if (--doorbells % per_page == 0)
		unpin_pages(&doorbell_pages[doorbells / per_page]);
	pthread_mutex_unlock(&mutex);
}

bool pin_queue(struct queue_memory *m, size_t size) {
	if (!pin_pages(m, size))
		return false;
	if (!card.doorbells_per_page || take_doorbell())
		return true;
	unpin_pages(m);
	return false;
}

void unpin_queue(struct queue_memory *m) {
	if (!m->start)
		return;
	unpin_pages(m);
	if (card.doorbells_per_page)
		return_doorbell();
}
