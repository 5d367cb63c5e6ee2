// What the library needs of the operating system, which process_linux.c and
// process_windows.c provide.
#ifndef LIBRDMANET_PROCESS_H
#define LIBRDMANET_PROCESS_H

#include <stdbool.h>
#include <stdint.h>

// Reports whether this process is a fork of the one that loaded the library.
bool process_forked(void);

// Says whether a fork of this process must close fd.
void process_close_in_forks(int fd, bool must);

// Makes the program's signal handlers safe to run while a thread is in Go.
void process_adapt_handlers(void);

// Returns RDMANET if Go's copy of the environment may lack it, or else NULL.
const char *process_settings(void);

// These bracket each call into Go. The second returns its argument.
void thread_enter_go(void);
int64_t thread_leave_go(int64_t result);

// Returns the signals that this thread blocks, with the lowest bit for signal 1.
uint64_t thread_blocked_signals(void);

// Runs a callback of the program's on one of Go's threads, with those signals blocked.
void thread_run_callback(void (*callback)(void *), uintptr_t arg, uint64_t blocked);

// Keeps message, which is from malloc or NULL, as this thread's, and frees the one before.
void thread_set_message(char *message);
const char *thread_message(void);

int64_t clock_ms(void);
void sleep_briefly(void);

// Counts the closes that are under way in the background. It is in rdmanet.c.
void count_closes(int delta);

// Reports whether the program has called rdmanet_socket. It is in rdmanet.c.
bool sockets_in_use(void);

#endif
