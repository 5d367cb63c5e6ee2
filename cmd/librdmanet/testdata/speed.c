// The C half of scripts/bench-lib. speed/main.go is the same program in Go, and says how to run it.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <rdmanet.h>

static char buf[65536];

static ssize_t check(ssize_t result) {
	if (result < 0) {
		fprintf(stderr, "speed: %s\n", rdmanet_last_error());
		exit(1);
	}
	return result;
}

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return (double)t.tv_sec + (double)t.tv_nsec / 1e9;
}

static void serve(const char *address, int pingpong) {
	int listener = (int)check(rdmanet_listen(address));
	puts("listening");
	fflush(stdout);
	int conn = (int)check(rdmanet_accept(listener, -1));
	for (ssize_t n; (n = check(rdmanet_read(conn, buf, sizeof buf, -1))) > 0;)
		if (pingpong) check(rdmanet_write(conn, buf, (size_t)n, -1));
	check(rdmanet_close(conn));
}

// rate returns the steps per second over that many seconds.
static double rate(int conn, int pingpong, double seconds) {
	double start = now(), steps = 0;
	for (; now() - start < seconds; steps += 100) {
		for (int i = 0; i < 100; i++) {
			check(rdmanet_write(conn, buf, pingpong ? 64 : sizeof buf, -1));
			if (pingpong && check(rdmanet_read(conn, buf, 64, -1)) != 64) abort();
		}
	}
	return steps / (now() - start);
}

int main(int argc, char **argv) {
	if (argc != 4) return 2;
	int pingpong = strcmp(argv[2], "pingpong") == 0;
	memset(buf, 1, sizeof buf);
	if (strcmp(argv[1], "serve") == 0) {
		serve(argv[3], pingpong);
		return 0;
	}
	int conn = (int)check(rdmanet_dial(argv[3], -1));
	rate(conn, pingpong, 0.2);
	double steps = rate(conn, pingpong, 1);
	printf("%.2f\n", pingpong ? 1e6 / steps : steps * sizeof buf / 1e9);
	check(rdmanet_close(conn));
	return 0;
}
