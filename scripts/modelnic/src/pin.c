// Has the kernel pin registered memory and count it in VmPin, by making it a buffer
// of an io_uring that does no I/O.
//
// A ring charges its buffers to the user that made it, up to RLIMIT_MEMLOCK. A ring
// made with CAP_IPC_LOCK has no limit, but newer kernels then count nothing. So a
// process that has that exemption makes its rings without it, each for a user ID
// that nobody has, and makes another when one is full. Any other process makes
// plain rings, and is held to its limit.
//
// One thread makes all the calls. It has credentials and a table of descriptors of
// its own, so the program sees no change in either.

#include <linux/capability.h>
#include <linux/io_uring.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "verbs.h"

enum { PAGE = 4096, SLOTS = 1 << 14, MOST_PAGES_PER_SLOT = 1 << 18 }; // the kernel's limits
enum { CHARGED_RINGS = 256, PLAIN_RINGS = MAX_OBJECTS / SLOTS, PAGES_OF_A_RING = 8 };
enum { FIRST_SPARE_USER = 1 << 30 };
#define FIRST_USER_NAMESPACE 0xeffffffd // its inode number

struct ring {
	bool open;
	int fd;
	uint32_t buffers;
	uint64_t room; // in pages
	struct pool slots;
};

// A pin is one piece of a region, in one slot of a ring.
struct pin {
	struct ring *ring;
	uint32_t slot, pages;
	struct pin *next;
};

// Only the thread uses these.
static struct ring rings[CHARGED_RINGS + PLAIN_RINGS];
static struct ring *const first_plain = rings + CHARGED_RINGS;
static uint64_t pages_per_user; // zero unless the process is exempt from its limit

static void find_pages_per_user(void) {
	struct __user_cap_data_struct caps[2];
	struct stat namespace;
	struct rlimit limit;
	if (syscall(SYS_capget, &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3}, caps) == 0 &&
	    caps[0].effective & 1 << CAP_IPC_LOCK && caps[0].effective & 1 << CAP_SETUID &&
	    stat("/proc/self/ns/user", &namespace) == 0 && namespace.st_ino == FIRST_USER_NAMESPACE &&
	    getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur / PAGE > PAGES_OF_A_RING)
		pages_per_user = limit.rlim_cur / PAGE - PAGES_OF_A_RING;
}

static int make_ring(void) { return syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0}); }

// Unlike libc's functions, these system calls change only the calling thread.
static int make_ring_for(uid_t user) {
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct caps[2];
	uid_t own = getuid();
	if (syscall(SYS_capget, &header, caps) || syscall(SYS_setresuid, user, -1, -1))
		return -1;
	caps[0].effective &= ~(1 << CAP_IPC_LOCK);
	int fd = syscall(SYS_capset, &header, caps) ? -1 : make_ring();
	caps[0].effective |= 1 << CAP_IPC_LOCK;
	if (syscall(SYS_capset, &header, caps) || syscall(SYS_setresuid, own, -1, -1))
		abort(); // the thread has no stderr to say why
	return fd;
}

static bool open_ring(struct ring *r) {
	struct io_uring_rsrc_register table = {.nr = SLOTS, .flags = IORING_RSRC_REGISTER_SPARSE};
	r->fd = r < first_plain ? make_ring_for(FIRST_SPARE_USER + getpid() * CHARGED_RINGS + (r - rings)) : make_ring();
	r->room = r < first_plain ? pages_per_user : UINT64_MAX;
	r->open = r->fd >= 0 && syscall(SYS_io_uring_register, r->fd, IORING_REGISTER_BUFFERS2, &table, sizeof table) == 0;
	if (!r->open && r->fd >= 0)
		syscall(SYS_close, r->fd); // shim.c would take the number for one of the program's
	return r->open;
}

// ring_with_room returns NULL with errno set.
static struct ring *ring_with_room(struct ring *r) {
	for (; r < first_plain + PLAIN_RINGS; r++) {
		if (!r->open && !open_ring(r))
			return NULL;
		if (r->room > 0 && r->buffers < SLOTS)
			return r;
	}
	return fail(ENOMEM);
}

// set_slot pins bytes in place of what the slot held, and returns an error number.
static int set_slot(const struct pin *p, struct iovec bytes) {
	struct io_uring_rsrc_update2 update = {.offset = p->slot - 1, .data = (uintptr_t)&bytes, .nr = 1};
	while (syscall(SYS_io_uring_register, p->ring->fd, IORING_REGISTER_BUFFERS_UPDATE, &update, sizeof update) < 0)
		if (errno != EINTR)
			return errno == EOPNOTSUPP ? EFAULT : errno; // older kernels refuse a file's pages so
	return 0;
}

// pin_piece pins as many of the pages as fit in one slot, from that ring on.
static int pin_piece(struct pin *p, struct ring *from, uint64_t page, uint64_t pages) {
	struct ring *r = ring_with_room(from);
	if (!r)
		return errno;
	p->ring = r, p->slot = pool_take(&r->slots), p->pages = MIN(MIN(pages, r->room), MOST_PAGES_PER_SLOT);
	int error = set_slot(p, (struct iovec){(void *)(page * PAGE), (size_t)p->pages * PAGE});
	if (error)
		pool_return(&r->slots, p->slot);
	else
		r->buffers++, r->room -= p->pages;
	return error;
}

static void unpin_pieces(struct pin *p) {
	for (struct pin *next; p; p = next) {
		next = p->next;
		set_slot(p, (struct iovec){0});
		pool_return(&p->ring->slots, p->slot);
		p->ring->buffers--, p->ring->room += p->pages;
		free(p);
	}
}

static int pin_pieces(uint64_t page, uint64_t end, struct pin **pins) {
	for (*pins = NULL; page < end;) {
		struct pin *p = malloc(sizeof *p);
		int error = p ? pin_piece(p, pages_per_user ? rings : first_plain, page, end - page) : ENOMEM;
		if (p && error && error != EFAULT && pages_per_user) // a huge page, for one, is charged in full
			error = pin_piece(p, first_plain, page, end - page);
		if (error) {
			free(p);
			unpin_pieces(*pins);
			*pins = NULL;
			return error;
		}
		p->next = *pins, *pins = p;
		page += p->pages;
	}
	return 0;
}

// The holder of the mutex hands the thread one job: to unpin pins, or if that is
// NULL to pin the pages.
static struct {
	pthread_mutex_t mutex;
	sem_t given, done;
	uint64_t page, end;
	struct pin *pins;
	int error;
} job;

static int unavailable; // why this host lets the model pin nothing

static void *serve(void *unused) {
	find_pages_per_user();
	if (close_range(0, ~0u, CLOSE_RANGE_UNSHARE) || !(ring_with_room(first_plain) || errno == ENOMEM))
		unavailable = errno;
	for (;;) {
		sem_post(&job.done);
		while (sem_wait(&job.given)) {
		}
		if (job.pins)
			unpin_pieces(job.pins);
		else
			job.error = pin_pieces(job.page, job.end, &job.pins);
	}
	return unused;
}

static void await_job(void) {
	while (sem_wait(&job.done)) {
	}
}

static void start_serving(void) {
	sem_init(&job.given, 0, 0);
	sem_init(&job.done, 0, 0);
	start_thread(serve);
	await_job();
	if (unavailable)
		fprintf(stderr, "modelnic: VmPin will not count registered memory: io_uring: %s\n", strerror(unavailable));
}

static int run_job(uint64_t page, uint64_t end, struct pin **pins) {
	pthread_mutex_lock(&job.mutex);
	job.page = page, job.end = end, job.pins = *pins;
	sem_post(&job.given);
	await_job();
	int error = job.error;
	*pins = job.pins;
	pthread_mutex_unlock(&job.mutex);
	return error;
}

int pin(uint64_t start, size_t length, struct pin **pins) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, start_serving);
	*pins = NULL;
	return unavailable || !length ? 0 : run_job(start / PAGE, (start + length + PAGE - 1) / PAGE, pins);
}

void unpin(struct pin *pins) {
	if (pins)
		run_job(0, 0, &pins);
}
