// Firmware commands. Each process has a card's number of slots for them.

#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>

#include "card.h"
#include "counters.h"
#include "firmware.h"

enum { SLOTS = 32, SECOND = 1000000000 };

static sem_t free_slots;
static uint64_t command_ns;

void firmware_start(void) {
	const char *us = getenv("MODELNIC_COMMAND_US");
	command_ns = (us ? strtoull(us, NULL, 10) : card.command_us) * 1000;
	sem_init(&free_slots, 0, SLOTS);
}

// A signal does not cut a command short.
void firmware_command(void) {
	COUNT(commands, 1);
	if (!command_ns)
		return;
	int saved = errno, slack = prctl(PR_GET_TIMERSLACK);
	prctl(PR_SET_TIMERSLACK, 1); // by default a sleep may last 50 µs longer
	while (sem_wait(&free_slots)) {
	}
	struct timespec end;
	clock_gettime(CLOCK_MONOTONIC, &end);
	uint64_t ns = end.tv_nsec + command_ns;
	end.tv_sec += ns / SECOND, end.tv_nsec = ns % SECOND;
	while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == EINTR) {
	}
	sem_post(&free_slots);
	prctl(PR_SET_TIMERSLACK, slack);
	errno = saved;
}
