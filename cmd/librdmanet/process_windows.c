#include <stdlib.h>
#include <windows.h>

#include "process.h"

static DWORD message_slot;

static void WINAPI free_message(void *message) { free(message); }

__attribute__((constructor)) static void at_load(void) { message_slot = FlsAlloc(free_message); }

bool process_forked(void) { return false; }

void process_close_in_forks(int fd, bool must) { (void)fd, (void)must; }

void process_adapt_handlers(void) {}

// On Windows, Go keeps no copy of the environment.
const char *process_settings(void) { return NULL; }

void thread_enter_go(void) {}

int64_t thread_leave_go(int64_t result) { return result; }

uint64_t thread_blocked_signals(void) { return 0; }

void thread_run_callback(void (*callback)(void *), uintptr_t arg, uint64_t blocked) {
	(void)blocked;
	callback((void *)arg);
}

void thread_set_message(char *message) {
	char *before = FlsGetValue(message_slot);
	free(FlsSetValue(message_slot, message) ? before : message);
}

const char *thread_message(void) { return FlsGetValue(message_slot); }

int64_t clock_ms(void) { return (int64_t)GetTickCount64(); }

void sleep_briefly(void) { Sleep(1); }
