// The other nodes that this process has met. Each stays mapped while it lives, so
// that a dial need not map it again. A thread waits for them to die, and then does
// what their kernel would have done.

#include <errno.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "node.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; // guards known and watching
static struct node *known[MAX_NODES];
static bool watching;
static int deaths; // an epoll descriptor over the peers' pidfds

void peers_start(void) {
	if ((deaths = epoll_create1(EPOLL_CLOEXEC)) < 0)
		die("cannot watch for the death of peers");
}

// The thread counts as one user of each node, until that node dies.
static void *watch(void *unused) {
	for (struct epoll_event e;;) {
		if (epoll_wait(deaths, &e, 1, -1) != 1)
			continue;
		struct node *n = e.data.ptr;
		epoll_ctl(deaths, EPOLL_CTL_DEL, n->pidfd, NULL);
		close(n->pidfd);
		pthread_mutex_lock(&mutex);
		if (known[n->number] == n)
			known[n->number] = NULL;
		pthread_mutex_unlock(&mutex);
		n->dead = true;
		cqs_outlive(n);
		ids_outlive(n);
		node_put(n);
	}
	return unused;
}

// meet returns a node that the thread now watches, or NULL. The caller holds the mutex.
static struct node *meet(uint32_t number) {
	struct node *n = node_open(number);
	if (!n)
		return NULL;
	n->users = 1;
	n->pidfd = syscall(SYS_pidfd_open, n->tag / MAX_NODES, 0);
	if (!node_alive(n)) { // its process ID may already be another's
		if (n->pidfd >= 0)
			close(n->pidfd);
		node_close(n);
		return NULL;
	}
	if (n->pidfd < 0 || epoll_ctl(deaths, EPOLL_CTL_ADD, n->pidfd, &(struct epoll_event){EPOLLIN, {.ptr = n}}))
		die("cannot watch for the death of a peer");
	if (!watching)
		start_thread(watch);
	watching = true;
	return n;
}

// look_up never returns stale, whose number may belong to a new process.
static struct node *look_up(uint32_t number, const struct node *stale) {
	pthread_mutex_lock(&mutex);
	if (!known[number] || known[number] == stale)
		known[number] = meet(number);
	struct node *n = known[number];
	if (n)
		n->users++;
	pthread_mutex_unlock(&mutex);
	return n;
}

struct node *node_get(uint32_t number) {
	if (number == self.number)
		return &self;
	if (number == 0 || number >= MAX_NODES)
		return NULL;
	struct node *n = look_up(number, NULL);
	if (!n || node_alive(n))
		return n;
	struct node *successor = look_up(number, n);
	node_put(n);
	return successor;
}

void node_put(struct node *n) {
	if (n && n != &self && --n->users == 0)
		node_close(n);
}
