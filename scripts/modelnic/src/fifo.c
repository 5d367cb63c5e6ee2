// The FIFOs behind completion channels and rdma_cm's event channels. The kernel
// queues what is written to one, so its reader may be stopped and its writer killed.
//
// A FIFO outlives its channel, so that peers can keep it open. What they still
// write names objects that no longer exist, and the next reader skips it.

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "node.h"

enum { LARGEST = 1 << 20 }; // the most that the kernel allows by default

static struct pool pools[FIFO_KINDS];

// This process keeps a second, non-blocking descriptor for each of its own FIFOs.
// Using one takes this lock for reading, and closing one takes it for writing.
static pthread_rwlock_t closing = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static int open_fifo(uint32_t node, enum fifo_kind kind, uint32_t index, int flags) {
	char name[64];
	snprintf(name, sizeof name, FABRIC_DIR "/%s.%u.%u", kind == CM_FIFO ? "events" : "channel", node, index);
	mkfifo(name, 0600);
	return open(name, O_RDWR | O_CLOEXEC | flags);
}

int fifo_open(enum fifo_kind kind, uint32_t *index) {
	if (!(*index = pool_take(&pools[kind]))) {
		errno = ENOMEM;
		return -1;
	}
	int own = open_fifo(self.number, kind, *index, O_NONBLOCK);
	int reader = own < 0 ? -1 : open_fifo(self.number, kind, *index, 0), error = errno;
	self.fifo_fds[kind][*index] = own + 1;
	if (reader < 0)
		fifo_close(kind, *index);
	else
		free(fifo_drain(kind, *index, &(size_t){0}));
	errno = error;
	return reader;
}

void fifo_close(enum fifo_kind kind, uint32_t index) {
	pthread_rwlock_wrlock(&closing);
	int own = atomic_exchange(&self.fifo_fds[kind][index], 0) - 1;
	pthread_rwlock_unlock(&closing);
	if (own >= 0)
		close(own);
	pool_return(&pools[kind], index);
}

void fifo_enlarge(enum fifo_kind kind, uint32_t index) { fcntl(self.fifo_fds[kind][index] - 1, F_SETPIPE_SZ, LARGEST); }

static int fd_of_peer(struct node *n, enum fifo_kind kind, uint32_t index) {
	int known = n->fifo_fds[kind][index];
	if (known)
		return known - 1;
	int fd = open_fifo(n->number, kind, index, O_NONBLOCK);
	if (fd < 0)
		die("cannot open a peer's channel");
	if (atomic_compare_exchange_strong(&n->fifo_fds[kind][index], &known, fd + 1))
		return fd;
	close(fd);
	return known - 1;
}

// Unlike write, syscall lets nobody cancel the thread while it holds locks.
bool fifo_write(struct node *n, enum fifo_kind kind, uint32_t index, const void *bytes, size_t size) {
	if (n != &self)
		return syscall(SYS_write, fd_of_peer(n, kind, index), bytes, size) > 0;
	pthread_rwlock_rdlock(&closing);
	int own = self.fifo_fds[kind][index] - 1;
	bool written = own < 0 || syscall(SYS_write, own, bytes, size) > 0;
	pthread_rwlock_unlock(&closing);
	return written;
}

// The caller frees the result.
void *fifo_drain(enum fifo_kind kind, uint32_t index, size_t *size) {
	pthread_rwlock_rdlock(&closing);
	int own = self.fifo_fds[kind][index] - 1, waiting = 0;
	ioctl(own, FIONREAD, &waiting);
	void *bytes = waiting ? malloc(waiting) : NULL;
	if (waiting && !bytes)
		die("out of memory");
	ssize_t n = waiting ? syscall(SYS_read, own, bytes, waiting) : 0;
	pthread_rwlock_unlock(&closing);
	*size = n > 0 ? n : 0;
	return bytes;
}
