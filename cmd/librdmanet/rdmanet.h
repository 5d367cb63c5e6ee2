/*
 * rdmanet.h: byte streams over RDMA, for C, C++ and any language that can call C.
 * Build with `pkg-config --cflags --libs rdmanet`.
 *
 * Addresses are NETWORK://HOST:PORT, as in "rdma://node7:9000", "soft://[::1]:9000" or
 * "auto://:9000". "rdma" needs an RDMA device, "soft" is iWARP in software, "tcp" is plain
 * TCP, and "auto" is RDMA where that works and TCP elsewhere. "verbs" is RDMA for a device
 * that has no IP address. An address without a scheme uses the key "network" of the environment
 * variable RDMANET, or else "auto". RDMANET is read once, at the first dial or listen.
 *
 * Handles are positive numbers. They are not file descriptors. A number is not given out
 * again until a billion others have been, so a stale handle gets -EBADF. Any thread may
 * call any function, on the same handle too. None may be called from a signal handler.
 *
 * Timeouts are in milliseconds, for the whole call. -1 waits for ever, and 0 never waits.
 * Signals do not interrupt a call; rdmanet_close from another thread does.
 *
 * Failure is a negative errno from <errno.h>, on Windows too. The commonest are:
 *
 *   -EAGAIN           The timeout is 0, and the call would have to wait. Call again.
 *   -ETIMEDOUT        A positive timeout has passed. The handle is still usable.
 *   -EBADF            The handle is not open, or was closed during the call.
 *   -EFAULT           A pointer is null.
 *   -EINVAL           The address, RDMANET or another argument is malformed.
 *   -ENXIO            A host or service name could not be resolved.
 *   -ENODEV           This host, or its route to the peer, has no usable RDMA.
 *   -ECONNREFUSED     Nothing listens there, or the listener turned the dial away.
 *   -EHOSTUNREACH     The peer does not answer, or has stopped answering.
 *   -ECONNRESET       The peer has reset the connection, or exited without closing it.
 *   -EPIPE            The stream to the peer has ended.
 *   -ENOTRECOVERABLE  This process is a fork of one that had loaded the library.
 *
 * The library holds a Go runtime, whose threads start when it is loaded:
 *
 *   fork     A child has none of those threads, so every call there fails. fork followed by
 *            exec works. A server that forks its workers must dlopen the library in each.
 *   signals  Go handles SIGSEGV, SIGBUS, SIGFPE, SIGPIPE and SIGURG, and passes on those of
 *            the first four that are not its own. Do not replace those handlers, except that
 *            SIGPIPE may be set to anything: no call of the library raises it. The library
 *            also uses SIGRTMAX-2. Its threads block the other signals, so those reach only the
 *            program's own threads.
 *            Handlers should have SA_ONSTACK. rdmanet_dial and rdmanet_listen add it to those
 *            that exist by then. A later one without it must use less than 32 KiB of stack.
 *   dlclose  The library stays loaded. On Windows, do not call FreeLibrary.
 *   exit     A connection that is still open is reset, behind what was written to it.
 *            See rdmanet_close.
 */
#ifndef RDMANET_H
#define RDMANET_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#if defined(_MSC_VER) && !defined(_SSIZE_T_DEFINED)
#define _SSIZE_T_DEFINED
typedef intptr_t ssize_t;
#endif

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Connects to address, and returns a handle.
 *
 * With a timeout of 0, it returns a handle at once and dials in the background. That handle
 * becomes writable when the dial has succeeded or failed, and must be closed in both cases.
 * Reads and writes wait for the dial, and return its error.
 */
int rdmanet_dial(const char *address, int timeout_ms);

/* Waits for a dial that had a timeout of 0. Returns 0 if it has succeeded, or its error. */
int rdmanet_finish_dial(int conn, int timeout_ms);

/* Listens on address, and returns a handle. An empty host means all, and port 0 a free one. */
int rdmanet_listen(const char *address);

/*
 * RDMANET_REUSE_PORT is SO_REUSEPORT. On "auto" and "tcp", processes that all set it share the
 * port and its clients. On the other networks, a second process gets -EADDRINUSE.
 */
enum { RDMANET_REUSE_PORT = 1 };

/* Is rdmanet_listen with flags. */
int rdmanet_listen_with(const char *address, int flags);

/* Returns the handle of a listener's next connection. */
int rdmanet_accept(int listener, int timeout_ms);

/*
 * Waits for at least one byte, and returns how many it has read, up to n. It returns 0 if
 * n is 0, or at the end of the stream. Bytes that have arrived come before any error.
 * Here and in rdmanet_write, an n above SSIZE_MAX is -EINVAL.
 */
ssize_t rdmanet_read(int conn, void *buf, size_t n, int timeout_ms);

/*
 * Writes n bytes, in one piece, and needs no flush. If the timeout passes or the connection
 * fails after some have been written, it returns how many. The next call reports a failure.
 */
ssize_t rdmanet_write(int conn, const void *buf, size_t n, int timeout_ms);

/* Ends the stream to the peer, behind all that was written. Reading goes on. It never waits. */
int rdmanet_close_write(int conn);

/* Makes reads return the end of the stream, those that wait too. Unread bytes may be dropped. */
int rdmanet_close_read(int conn);

/* Each option is as the socket option beside it. Those of a listener pass to what it accepts later. */
enum {
	RDMANET_KEEPALIVE = 1, /* SO_KEEPALIVE: 0 or 1, which is the default */
	RDMANET_KEEP_IDLE,     /* TCP_KEEPIDLE, in seconds */
	RDMANET_KEEP_INTERVAL, /* TCP_KEEPINTVL, in seconds */
	RDMANET_KEEP_COUNT,    /* TCP_KEEPCNT */
	RDMANET_LINGER,        /* SO_LINGER, in seconds: -1 is the default, and 0 makes close a reset */
	RDMANET_READ_BUFFER,   /* SO_RCVBUF: except on TCP, it is kept between 256 KiB and 8 MiB */
	RDMANET_WRITE_BUFFER,  /* SO_SNDBUF: only TCP has such a buffer */
	RDMANET_NO_DELAY       /* TCP_NODELAY: 0 or 1, which is the default; only TCP ever delays a write */
};

/* These return -EINVAL for an unknown option, or a value that is out of its range. */
int rdmanet_set_option(int handle, int option, int value);
int rdmanet_get_option(int handle, int option, int *value);

/*
 * Frees a handle, whatever it returns, and wakes the calls that wait on it.
 *
 * No kernel sends for a process that has exited. So, except on TCP, it waits until the peer's
 * memory holds all that was written, which takes a round trip. It returns -EIO if that is
 * still unknown after a second without progress, or the connection has failed.
 *
 * For an event loop it returns 0 at once, and does that waiting in the background. It does so
 * if the handle has been passed to rdmanet_fd, rdmanet_socket or rdmanet_notify, or if its
 * latest timeout was 0. That may be the timeout of the dial or accept that made it.
 */
int rdmanet_close(int handle);

/*
 * Waits until no close is under way in the background, and no socket of rdmanet_socket holds
 * bytes to send. On Linux, exit does so for up to ten seconds. Call it before _exit or exec,
 * and on Windows before the program ends.
 */
int rdmanet_finish_closes(int timeout_ms);

/*
 * Returns a descriptor for poll, select or epoll, level- or edge-triggered. Linux only.
 *
 * It is readable when a read or an accept would not wait, and writable when a write would
 * not. So the end of the stream makes it readable, a failure makes it both, and the call
 * then tells which. As with a socket, that call may still return -EAGAIN. When edge-triggered,
 * call until -EAGAIN or a short count.
 *
 * A handle has one such descriptor, which takes two of the process's. Only wait on it: never
 * read, write or close it. sendfile and splice to it fail with EINVAL. rdmanet_close closes
 * it, so remove it from the event loop first. rdmanet_socket gives one that carries bytes.
 */
int rdmanet_fd(int handle);

/*
 * Returns a Unix socket that carries the handle's traffic, for code that must read, write or
 * accept on a descriptor itself, such as libuv, OpenSSL or a child process. Linux only. The
 * library copies between the two, which is slower than the calls above.
 *
 * The caller owns the socket, which blocks and has FD_CLOEXEC. A handle has at most one. The
 * connection or listener stays open until the handle and every duplicate of the socket have
 * been closed, or this process ends. rdmanet_close does not wake a write before then.
 *
 * All that arrives goes to the socket, so rdmanet_read and rdmanet_accept return -EBUSY. A
 * failed connection gives the socket ECONNRESET, and rdmanet_read then returns the cause.
 * rdmanet_write still works, in order with writes to the socket, and the socket is unwritable
 * while it would wait. Bytes written to the socket are lost if the process is killed before it
 * has copied them, and the peer then gets a reset. The socket's options and credentials are
 * those of a Unix socket, and say nothing of the connection. Once that has failed, even the first
 * write to the socket raises SIGPIPE, unless the program ignores that or uses MSG_NOSIGNAL.
 *
 * Without a handle, the failure may be reported only after the socket's next write. That
 * happens if nothing has been written to it yet and it is in another process or shut down, or if
 * another process has made its send buffer smaller.
 *
 * A listener's socket listens, and no other process can connect to it. It needs /proc, and
 * $TMPDIR or /dev/shm to be writable. It accepts sockets such as a connection's, whose peer
 * has an abstract Unix address that ends with the remote address.
 */
int rdmanet_socket(int handle);

/*
 * Returns a new handle for the connection that fd carries, or -ENOTCONN if it carries none. fd
 * stays the caller's, and is that handle's socket. If a listener's accept has failed, its
 * socket accepts one for which this returns that failure.
 */
int rdmanet_adopt(int fd);

enum { RDMANET_READABLE = 1, RDMANET_WRITABLE = 2 };

/*
 * Has callback(arg) called exactly once, when the handle is readable or writable as for
 * rdmanet_fd, or has been closed. event is one of the two. If this fails, no call comes.
 *
 * Callbacks run one at a time on a thread of the library's, perhaps before this returns or
 * after rdmanet_close has, with the signal mask of the thread that called this. They may call
 * the library, but must not wait. On Windows, one would call SetEvent or
 * PostQueuedCompletionStatus.
 */
int rdmanet_notify(int handle, int event, void (*callback)(void *arg), void *arg);

/*
 * Waits until the handle is readable or writable as for rdmanet_fd, and returns 0. event is one
 * of the two. It takes no bytes and no connection, so a caller that is interrupted loses nothing.
 */
int rdmanet_wait(int handle, int event, int timeout_ms);

struct rdmanet_readiness {
	int handle;
	short events; /* RDMANET_READABLE, RDMANET_WRITABLE or both */
	short ready;  /* those of them that hold, as for rdmanet_fd; all, if the handle is not open */
};

/*
 * Sets ready in each of n entries, and returns how many have any. It never waits. It looks at the
 * device itself, so a loop that calls it gets a message sooner than one that sleeps.
 */
int rdmanet_poll(struct rdmanet_readiness *entries, size_t n);

/* Room for any address or device name, with its final zero. */
#define RDMANET_NAME_MAX 128

/*
 * These store a string in buf and return its length, or -ERANGE if size is too small. A
 * connection's scheme is the network that carries it, so it shows what "auto" has chosen.
 */
int rdmanet_local_address(int handle, char *buf, size_t size);
int rdmanet_remote_address(int conn, char *buf, size_t size);

/* Returns 0 if this host can use RDMA. If not, rdmanet_last_error says what is missing. */
int rdmanet_available(void);

/* In place of a connection, this asks the next two about the host's fastest active port. */
#define RDMANET_HOST 0

/*
 * These give the name of a connection's RDMA device, such as "mlx5_0", stored as an address
 * is, and its port's rate in bits per second, which is 0 if unknown. Without a device, as on
 * "soft" and TCP, they return -ENODEV. They ask the kernel, which can take milliseconds.
 */
int rdmanet_device(int conn, char *buf, size_t size);
int64_t rdmanet_rate(int conn);

/*
 * Returns the message of this thread's latest failure, or "" if it has had none. The text
 * is valid until the thread's next failure.
 */
const char *rdmanet_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
