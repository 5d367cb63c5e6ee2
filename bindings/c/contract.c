// Tests what rdmanet.h promises of pointers, threads, signals, fork and exit. The rest is tested
// in Go, in cmd/librdmanet. The arguments are the address of an echo server, and one to listen on.
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdmanet.h>

#define EXPECT(call, want) expect(__LINE__, #call, (long long)(call), (long long)(want))
#define REQUIRE(condition) EXPECT(!!(condition), 1)

static void expect(int line, const char *call, long long got, long long want) {
	if (got == want) return;
	fprintf(stderr, "contract.c:%d: %s is %lld, not %lld; last error: %s\n", line, call, got, want, rdmanet_last_error());
	exit(1);
}

static char *self, *echo, *any_port;
static char large[8 << 20];

static int dial(const char *address) {
	int conn = rdmanet_dial(address, -1);
	REQUIRE(conn > 0);
	return conn;
}

static void round_trip(int conn) {
	char c = 0;
	EXPECT(rdmanet_write(conn, "x", 1, -1), 1);
	EXPECT(rdmanet_read(conn, &c, 1, -1), 1);
	EXPECT(c, 'x');
}

static int exit_code(pid_t child) {
	int status;
	EXPECT(waitpid(child, &status, 0), child);
	return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static pid_t spawn(char *role, char *address) {
	pid_t child;
	EXPECT(posix_spawn(&child, self, NULL, NULL, (char *[]){self, role, address, NULL}, environ), 0);
	return child;
}

static void post(void *semaphore) { sem_post(semaphore); }

static void test_poll(void) {
	const short both = RDMANET_READABLE | RDMANET_WRITABLE;
	int conn = dial(echo), listener = rdmanet_listen(any_port);
	struct rdmanet_readiness entries[] = {{conn, RDMANET_READABLE, -1}, {listener, both, -1}, {conn, both, 0}, {7, both, 0}};
	EXPECT(rdmanet_poll(entries, 4), 2);
	REQUIRE(entries[0].ready == 0 && entries[1].ready == 0 && entries[2].ready == RDMANET_WRITABLE && entries[3].ready == both);
	EXPECT(rdmanet_write(conn, "x", 1, -1), 1);
	while (rdmanet_poll(entries, 1) == 0) continue;
	char c;
	EXPECT(rdmanet_read(conn, &c, 1, 0), 1);
	EXPECT(rdmanet_poll(entries, 1), 0);
	EXPECT(rdmanet_poll(NULL, 1), -EFAULT);
	EXPECT(rdmanet_close(conn) | rdmanet_close(listener), 0);
}

static void test_options(void) {
	int conn = dial(echo), value = 0;
	EXPECT(rdmanet_set_option(conn, RDMANET_KEEP_COUNT, 3), 0);
	EXPECT(rdmanet_get_option(conn, RDMANET_KEEP_COUNT, &value), 0);
	EXPECT(value, 3);
	EXPECT(rdmanet_get_option(conn, RDMANET_LINGER, &value), 0);
	EXPECT(value, -1);
	EXPECT(rdmanet_get_option(conn, RDMANET_NO_DELAY + 1, &value), -EINVAL);
	EXPECT(rdmanet_get_option(conn, RDMANET_NO_DELAY, NULL), -EFAULT);
	EXPECT(rdmanet_listen_with(any_port, 2), -EINVAL);
	EXPECT(rdmanet_adopt(-1), -ENOTCONN);
	EXPECT(rdmanet_close(conn), 0);
}

static void test_arguments(void) {
	static char buf[RDMANET_NAME_MAX]; // read(2) refuses a length that would pass the end of the addresses, as from the stack
	int conn = dial(echo);
	EXPECT(rdmanet_dial(NULL, 0), -EFAULT);
	EXPECT(rdmanet_listen(NULL), -EFAULT);
	EXPECT(rdmanet_read(conn, NULL, 1, -1), -EFAULT);
	EXPECT(rdmanet_write(conn, NULL, 1, -1), -EFAULT);
	EXPECT(rdmanet_local_address(conn, NULL, 99), -EFAULT);
	EXPECT(rdmanet_remote_address(conn, NULL, 99), -EFAULT);
	EXPECT(rdmanet_device(conn, NULL, 99), -EFAULT);
	EXPECT(rdmanet_notify(conn, RDMANET_READABLE, NULL, NULL), -EFAULT);
	EXPECT(rdmanet_notify(conn, RDMANET_READABLE | RDMANET_WRITABLE, post, NULL), -EINVAL);
	EXPECT(rdmanet_wait(conn, 0, -1), -EINVAL);
	EXPECT(rdmanet_wait(conn, RDMANET_WRITABLE, -1), 0);
	EXPECT(rdmanet_wait(conn, RDMANET_READABLE, 1), -ETIMEDOUT);
	EXPECT(rdmanet_read(conn, NULL, 0, -1), 0);
	EXPECT(rdmanet_write(conn, NULL, 0, -1), 0);
	EXPECT(rdmanet_read(conn, buf, SIZE_MAX, -1), -EINVAL);
	EXPECT(rdmanet_write(conn, buf, SIZE_MAX / 2 + 1, -1), -EINVAL);
	EXPECT(rdmanet_write(conn, "x", 1, -1), 1);
	EXPECT(rdmanet_read(conn, buf, SIZE_MAX / 2, INT32_MAX), 1);
	EXPECT(rdmanet_remote_address(conn, buf, strlen(echo)), -ERANGE);
	EXPECT(rdmanet_remote_address(conn, buf, strlen(echo) + 1), strlen(echo));
	EXPECT(strcmp(buf, echo), 0);
	EXPECT(rdmanet_close(conn), 0);
	EXPECT(rdmanet_close(conn), -EBADF);
	EXPECT(rdmanet_read(0, buf, 1, -1), -EBADF);
}

static void *read_until_closed(void *conn) {
	char c;
	EXPECT(strlen(rdmanet_last_error()), 0);
	EXPECT(rdmanet_read(*(int *)conn, &c, 1, -1), -EBADF);
	return NULL;
}

static void test_threads(void) {
	int conn = dial(echo);
	EXPECT(rdmanet_dial("nonsense://host:1", -1), -EINVAL);
	pthread_t reader;
	EXPECT(pthread_create(&reader, NULL, read_until_closed, &conn), 0);
	usleep(20000);
	EXPECT(rdmanet_close(conn), 0);
	EXPECT(pthread_join(reader, NULL), 0);
	REQUIRE(strstr(rdmanet_last_error(), "unknown scheme \"nonsense\""));
}

static void test_notify(void) {
	sem_t called;
	sem_init(&called, 0, 0);
	int conn = rdmanet_dial(echo, 0);
	EXPECT(rdmanet_notify(conn, RDMANET_WRITABLE, post, &called), 0);
	EXPECT(sem_wait(&called), 0);
	EXPECT(rdmanet_finish_dial(conn, 0), 0);
	EXPECT(rdmanet_notify(conn, RDMANET_READABLE, post, &called), 0);
	EXPECT(rdmanet_close(conn), 0);
	EXPECT(sem_wait(&called), 0);
	EXPECT(rdmanet_finish_closes(-1), 0);
	EXPECT(rdmanet_finish_closes(0), 0);
}

static void test_fork(void) {
	char buf[RDMANET_NAME_MAX];
	int conn = dial(echo);
	pid_t child = fork();
	if (child == 0) {
		long long results[] = {
			rdmanet_dial(echo, -1), rdmanet_finish_dial(conn, -1), rdmanet_listen(any_port), rdmanet_accept(conn, -1),
			rdmanet_read(conn, buf, 1, -1), rdmanet_write(conn, buf, 1, -1), rdmanet_close_write(conn), rdmanet_close(conn),
			rdmanet_finish_closes(-1), rdmanet_fd(conn), rdmanet_notify(conn, RDMANET_READABLE, post, NULL),
			rdmanet_local_address(conn, buf, sizeof buf), rdmanet_remote_address(conn, buf, sizeof buf),
			rdmanet_available(), rdmanet_device(conn, buf, sizeof buf), rdmanet_rate(conn), rdmanet_wait(conn, RDMANET_READABLE, -1),
		};
		for (size_t i = 0; i < sizeof results / sizeof *results; i++) EXPECT(results[i], -ENOTRECOVERABLE);
		REQUIRE(strstr(rdmanet_last_error(), "fork"));
		exit(0);
	}
	EXPECT(exit_code(child), 0);
	round_trip(conn);
	EXPECT(rdmanet_close(conn), 0);
}

static volatile sig_atomic_t alarms;

static void use_much_stack(int signal) {
	volatile char frame[12000];
	for (size_t i = 0; i < sizeof frame; i++) frame[i] = (char)signal;
	alarms++;
}

static void test_signals(void) {
	// A signal that this thread blocks must stay pending, and not go to a thread of Go's.
	sigset_t term;
	sigemptyset(&term);
	sigaddset(&term, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &term, NULL);
	kill(getpid(), SIGTERM);
	usleep(20000);
	EXPECT(sigwaitinfo(&term, NULL), SIGTERM);

	// Nor may it go to a thread that runs a callback.
	sem_t called;
	sem_init(&called, 0, 0);
	int conn = dial(echo);
	kill(getpid(), SIGTERM);
	EXPECT(rdmanet_notify(conn, RDMANET_WRITABLE, post, &called), 0);
	EXPECT(sem_wait(&called), 0);
	EXPECT(sigwaitinfo(&term, NULL), SIGTERM);

	// This handler comes after the dial, and lacks SA_ONSTACK.
	signal(SIGALRM, use_much_stack);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
	while (alarms < 1000) round_trip(conn);
	setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
	EXPECT(rdmanet_close(conn), 0);
}

// This runs in a child, where no read or write has made Go's stack grow.
static void ask_under_signals(void) {
	char buf[RDMANET_NAME_MAX];
	EXPECT(rdmanet_fd(1), -EBADF);
	signal(SIGALRM, use_much_stack);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
	while (alarms < 1000) {
		EXPECT(rdmanet_close_write(1), -EBADF);
		EXPECT(rdmanet_local_address(1, buf, sizeof buf), -EBADF);
		EXPECT(rdmanet_rate(1), -EBADF);
		EXPECT(strcmp(rdmanet_last_error(), "handle 1 is not open"), 0);
	}
}

static int listen_anywhere(char address[RDMANET_NAME_MAX]) {
	int listener = rdmanet_listen(any_port);
	REQUIRE(rdmanet_local_address(listener, address, RDMANET_NAME_MAX) > 0);
	return listener;
}

static void test_no_sigpipe(void) {
	signal(SIGPIPE, SIG_DFL); // as filters do, which are to end when their reader has
	char address[RDMANET_NAME_MAX];
	int listener = listen_anywhere(address), conn = dial(address);
	EXPECT(rdmanet_close(rdmanet_accept(listener, -1)), 0);
	ssize_t n;
	while ((n = rdmanet_write(conn, large, 100000, -1)) > 0) continue;
	REQUIRE(n == -EPIPE || n == -ECONNRESET);
	REQUIRE(rdmanet_write(conn, large, 1, -1) < 0);
	rdmanet_close(conn);
	EXPECT(rdmanet_close(listener), 0);
}

// The child of test_exit, as an event loop would write it.
static void write_close_exit(const char *address) {
	int conn = rdmanet_dial(address, 0);
	struct pollfd writable = {.fd = rdmanet_fd(conn), .events = POLLOUT};
	for (size_t sent = 0; sent < sizeof large;) {
		EXPECT(poll(&writable, 1, -1), 1);
		ssize_t n = rdmanet_write(conn, large + sent, sizeof large - sent, 0);
		REQUIRE(n > 0 || n == -EAGAIN);
		sent += n > 0 ? (size_t)n : 0;
	}
	EXPECT(rdmanet_close(conn), 0);
}

static void test_exit(void) {
	char address[RDMANET_NAME_MAX];
	int listener = listen_anywhere(address);
	pid_t child = spawn("write", address);
	int conn = rdmanet_accept(listener, -1);
	ssize_t n, total = 0;
	while ((n = rdmanet_read(conn, large, sizeof large, -1)) > 0) total += n;
	EXPECT(n, 0);
	EXPECT(total, sizeof large);
	EXPECT(rdmanet_close(conn), 0);
	EXPECT(exit_code(child), 0);
	EXPECT(rdmanet_close(listener), 0);
}

// These two run in children, since RDMANET is read once. Both set it after the library has loaded.

static void dial_without_scheme(const char *address) {
	char *setting, got[RDMANET_NAME_MAX];
	REQUIRE(asprintf(&setting, "network=%.*s", (int)strcspn(address, ":"), address) > 0);
	setenv("RDMANET", setting, 1);
	REQUIRE(rdmanet_remote_address(dial(strstr(address, "//") + 2), got, sizeof got) > 0);
	EXPECT(strcmp(got, address), 0);
}

static void dial_with_bad_setting(const char *address) {
	setenv("RDMANET", "spin=50", 1);
	EXPECT(rdmanet_dial(address, 0), -EINVAL);
	REQUIRE(strstr(rdmanet_last_error(), "RDMANET: \"spin=50\""));
}

int main(int argc, char **argv) {
	REQUIRE(argc == 3);
	self = argv[0], echo = argv[1], any_port = argv[2];
	if (strcmp(argv[1], "write") == 0) write_close_exit(argv[2]);
	else if (strcmp(argv[1], "setting") == 0) dial_without_scheme(argv[2]);
	else if (strcmp(argv[1], "bad-setting") == 0) dial_with_bad_setting(argv[2]);
	else if (strcmp(argv[1], "ask") == 0) ask_under_signals();
	else {
		test_arguments();
		test_options();
		test_poll();
		test_threads();
		test_notify();
		test_fork();
		test_no_sigpipe();
		test_exit();
		EXPECT(exit_code(spawn("setting", echo)), 0);
		EXPECT(exit_code(spawn("bad-setting", echo)), 0);
		EXPECT(exit_code(spawn("ask", echo)), 0);
		test_signals();
	}
	return 0;
}
