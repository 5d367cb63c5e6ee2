// Sends a message to an echo server, and prints the reply. It is C and C++, for Linux and Windows.
//
//   cc client.c $(pkg-config --cflags --libs rdmanet) -o client
//   ./client rdma://node7:9000 hello
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdmanet.h>

static ssize_t check(ssize_t result) {
	if (result < 0) {
		fprintf(stderr, "client: %s\n", rdmanet_last_error());
		exit(1);
	}
	return result;
}

int main(int argc, char **argv) {
	if (argc != 3) {
		fprintf(stderr, "usage: client ADDRESS MESSAGE\n");
		return 2;
	}
	int conn = (int)check(rdmanet_dial(argv[1], 10000));
	for (const char *rest = argv[2]; *rest;) rest += check(rdmanet_write(conn, rest, strlen(rest), -1));
	check(rdmanet_close_write(conn));

	char reply[4096];
	for (ssize_t n; (n = check(rdmanet_read(conn, reply, sizeof reply, -1))) > 0;) fwrite(reply, 1, (size_t)n, stdout);
	putchar('\n');
	check(rdmanet_close(conn));
	return 0;
}
