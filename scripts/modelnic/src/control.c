// What happens to a card from outside. With a profile, each process has a thread
// that reads orders from the FIFO control.PID, one a line. `event` writes them, and
// waits for a line in done.PID. Peers write "check", which gets no answer.

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "verbs.h"

_Atomic bool device_removed, lose_next_confirmation;

static FILE *orders;
static int answers;

static char *fifo_name(char name[static 64], const char *kind, const struct node *n) {
	snprintf(name, 64, FABRIC_DIR "/%s.%u", kind, n->tag / MAX_NODES);
	return name;
}

bool request_check(const struct node *n) {
	int fd = open(fifo_name((char[64]){0}, "control", n), O_RDWR | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0)
		return false;
	dprintf(fd, "check\n"); // if the FIFO is full, a check is waiting already
	close(fd);
	return true;
}

static void set_port(bool down) {
	if (atomic_exchange(&self.queues->port_down, down) != down)
		raise_on_device(down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
}

// The queue pairs stop without a flush, as they do when a card is unplugged.
static void remove_device(void) {
	if (atomic_exchange(&device_removed, true))
		return;
	qps_halt();
	ids_lose_device();
	raise_on_device(IBV_EVENT_DEVICE_FATAL);
	channels_wake();
}

static bool obey(const char *order) {
	if (strcmp(order, "addr-change\n") == 0) {
		ids_change_address();
	} else if (strcmp(order, "port-down\n") == 0) {
		set_port(true);
	} else if (strcmp(order, "port-up\n") == 0) {
		set_port(false);
	} else if (strcmp(order, "remove\n") == 0) {
		remove_device();
	} else if (strcmp(order, "overrun\n") == 0) {
		cqs_check(true);
		qps_check();
	} else if (strcmp(order, "lose-rtu\n") == 0) {
		lose_next_confirmation = true;
	} else {
		return false;
	}
	return true;
}

static void *serve(void *unused) {
	for (char order[32]; fgets(order, sizeof order, orders);) {
		if (strcmp(order, "check\n") == 0) {
			cqs_check(false);
			qps_check();
		} else {
			dprintf(answers, obey(order) ? "done\n" : "unknown\n");
		}
	}
	return unused;
}

static int open_fifo(const char *kind) {
	char name[64];
	mkfifo(fifo_name(name, kind, &self), 0600);
	return open(name, O_RDWR | O_CLOEXEC);
}

// A process that starts while the port is down learns of that from sysfs.
void control_start(void) {
	FILE *state = fopen(DEVICE_DIR "/ports/1/state", "re");
	if (state) {
		self.queues->port_down = fgetc(state) == '0' + IBV_PORT_DOWN;
		fclose(state);
	}
	if ((answers = open_fifo("done")) < 0 || !(orders = fdopen(open_fifo("control"), "r")))
		die("cannot make the FIFOs for events");
	start_thread(serve);
}
