// The functions of rdmanet.h. They check what must not reach Go, which is a bad pointer or
// a call after fork, and leave the rest to exports.go.
#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <string.h>

#include "_cgo_export.h"
#include "process.h"
#include "rdmanet.h"

static atomic_int closes;

static atomic_bool has_sockets;

bool sockets_in_use(void) { return has_sockets; }

void count_closes(int delta) { closes += delta; }

static int fail(int code, const char *message) {
	thread_set_message(strdup(message));
	return -code;
}

static int after_fork(void) {
	return fail(ENOTRECOVERABLE, "librdmanet cannot be used after fork: call exec, or load it only in the child");
}

// IN_GO makes a call of exports.go.
#define IN_GO(call) (process_forked() ? after_fork() : (thread_enter_go(), thread_leave_go(call)))

// These return 0 if the call may go on.

static int check_pointer(const void *pointer) { return pointer ? 0 : fail(EFAULT, "a pointer is null"); }

static int check_buffer(const void *buf, size_t n) {
	if (n > SIZE_MAX / 2 || n > UINTPTR_MAX - (uintptr_t)buf) return fail(EINVAL, "the length is too large for any buffer");
	return check_pointer(n == 0 ? "" : buf);
}

static int check_event(int event) {
	if (event == RDMANET_READABLE || event == RDMANET_WRITABLE) return 0;
	return fail(EINVAL, "the event must be either RDMANET_READABLE or RDMANET_WRITABLE");
}

int rdmanet_dial(const char *address, int timeout_ms) { return check_pointer(address) ?: IN_GO(goDial((char *)address, timeout_ms)); }

int rdmanet_finish_dial(int conn, int timeout_ms) { return IN_GO(goFinishDial(conn, timeout_ms)); }

int rdmanet_listen(const char *address) { return rdmanet_listen_with(address, 0); }

int rdmanet_listen_with(const char *address, int flags) {
	if (flags & ~RDMANET_REUSE_PORT) return fail(EINVAL, "the only flag is RDMANET_REUSE_PORT");
	return check_pointer(address) ?: IN_GO(goListen((char *)address, flags & RDMANET_REUSE_PORT));
}

int rdmanet_accept(int listener, int timeout_ms) { return IN_GO(goAccept(listener, timeout_ms)); }

ssize_t rdmanet_read(int conn, void *buf, size_t n, int timeout_ms) {
	return check_buffer(buf, n) ?: IN_GO(goRead(conn, n ? buf : NULL, n, timeout_ms));
}

ssize_t rdmanet_write(int conn, const void *buf, size_t n, int timeout_ms) {
	return check_buffer(buf, n) ?: IN_GO(goWrite(conn, n ? (void *)buf : NULL, n, timeout_ms));
}

int rdmanet_close_write(int conn) { return IN_GO(goCloseWrite(conn)); }

int rdmanet_close_read(int conn) { return IN_GO(goCloseRead(conn)); }

int rdmanet_set_option(int handle, int option, int value) { return IN_GO(goSetOption(handle, option, value)); }

int rdmanet_get_option(int handle, int option, int *value) { return check_pointer(value) ?: IN_GO(goGetOption(handle, option, value)); }

int rdmanet_close(int handle) { return IN_GO(goClose(handle)); }

int rdmanet_finish_closes(int timeout_ms) {
	if (process_forked()) return after_fork();
	for (int64_t start = clock_ms(); closes > 0 || (has_sockets && IN_GO(goSocketsBusy())); sleep_briefly()) {
		if (timeout_ms == 0) return fail(EAGAIN, "a close is under way");
		if (timeout_ms > 0 && clock_ms() - start > timeout_ms) return fail(ETIMEDOUT, "a close is still under way");
	}
	return 0;
}

int rdmanet_fd(int handle) { return IN_GO(goDescriptor(handle)); }

int rdmanet_socket(int handle) {
	has_sockets = true;
	return IN_GO(goSocket(handle));
}

int rdmanet_adopt(int fd) { return IN_GO(goAdopt(fd)); }

int rdmanet_notify(int handle, int event, void (*callback)(void *), void *arg) {
	uint64_t blocked = thread_blocked_signals(); // before IN_GO adds to them
	return check_event(event) ?: check_pointer((void *)callback) ?:
		IN_GO(goNotify(handle, event == RDMANET_WRITABLE, (void *)callback, (uintptr_t)arg, blocked));
}

int rdmanet_wait(int handle, int event, int timeout_ms) {
	return check_event(event) ?: IN_GO(goWait(handle, event == RDMANET_WRITABLE, timeout_ms));
}

int rdmanet_poll(struct rdmanet_readiness *entries, size_t n) {
	if (n > INT_MAX) return fail(EINVAL, "there are too many entries");
	return n == 0 ? 0 : check_pointer(entries) ?: IN_GO(goPoll(entries, n));
}

int rdmanet_local_address(int handle, char *buf, size_t size) { return check_pointer(buf) ?: IN_GO(goLocalAddress(handle, buf, size)); }

int rdmanet_remote_address(int conn, char *buf, size_t size) { return check_pointer(buf) ?: IN_GO(goRemoteAddress(conn, buf, size)); }

int rdmanet_available(void) { return IN_GO(goAvailable()); }

int rdmanet_device(int conn, char *buf, size_t size) { return check_pointer(buf) ?: IN_GO(goDevice(conn, buf, size)); }

int64_t rdmanet_rate(int conn) { return IN_GO(goRate(conn)); }

const char *rdmanet_last_error(void) { return thread_message() ?: ""; }
