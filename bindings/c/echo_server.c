// An echo server that serves all its connections on one thread, with epoll. It is C and C++.
//
//   cc echo_server.c $(pkg-config --cflags --libs rdmanet) -o echo_server
//   ./echo_server rdma://:9000
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include <rdmanet.h>

struct client {
	int conn;
	uint32_t awaited; // EPOLLIN or EPOLLOUT
	size_t from, to;  // the part of buf that has yet to be sent back
	char buf[16384];
};

static int epoll;

// watch has epoll report events of a handle. The listener's have no client.
static int watch(int op, int handle, uint32_t events, struct client *c) {
	struct epoll_event event;
	event.events = events;
	event.data.ptr = c;
	return epoll_ctl(epoll, op, rdmanet_fd(handle), &event);
}

static void admit(int listener) {
	int conn;
	while ((conn = rdmanet_accept(listener, 0)) >= 0) {
		struct client *c = (struct client *)calloc(1, sizeof *c);
		if (c && watch(EPOLL_CTL_ADD, conn, EPOLLIN, c) == 0) {
			c->conn = conn;
			c->awaited = EPOLLIN;
		} else {
			fprintf(stderr, "echo_server: out of memory or descriptors\n");
			rdmanet_close(conn);
			free(c);
		}
	}
	if (conn != -EAGAIN) fprintf(stderr, "echo_server: %s\n", rdmanet_last_error());
}

// serve echoes one buffer at most, so that no client holds up the others.
static void serve(struct client *c) {
	ssize_t n = 1;
	if (c->from == c->to && (n = rdmanet_read(c->conn, c->buf, sizeof c->buf, 0)) > 0) {
		c->from = 0;
		c->to = (size_t)n;
	}
	if (n > 0 && (n = rdmanet_write(c->conn, c->buf + c->from, c->to - c->from, 0)) > 0) c->from += (size_t)n;

	if (n > 0 || n == -EAGAIN) {
		uint32_t wanted = c->from < c->to ? EPOLLOUT : EPOLLIN;
		if (wanted != c->awaited) watch(EPOLL_CTL_MOD, c->conn, c->awaited = wanted, c);
		return;
	}
	if (n < 0) fprintf(stderr, "echo_server: %s\n", rdmanet_last_error());
	watch(EPOLL_CTL_DEL, c->conn, 0, c);
	rdmanet_close(c->conn);
	free(c);
}

int main(int argc, char **argv) {
	if (argc != 2) {
		fprintf(stderr, "usage: echo_server ADDRESS\n");
		return 2;
	}
	char address[RDMANET_NAME_MAX];
	int listener = rdmanet_listen(argv[1]);
	if (listener < 0 || rdmanet_fd(listener) < 0 || rdmanet_local_address(listener, address, sizeof address) < 0) {
		fprintf(stderr, "echo_server: %s\n", rdmanet_last_error());
		return 1;
	}
	if ((epoll = epoll_create1(EPOLL_CLOEXEC)) < 0 || watch(EPOLL_CTL_ADD, listener, EPOLLIN, NULL) < 0) {
		perror("echo_server: epoll");
		return 1;
	}
	printf("listening on %s\n", address);
	fflush(stdout);

	for (;;) {
		struct epoll_event events[64];
		int n = epoll_wait(epoll, events, 64, -1);
		for (int i = 0; i < n; i++) {
			if (events[i].data.ptr) serve((struct client *)events[i].data.ptr);
			else admit(listener);
		}
	}
}
