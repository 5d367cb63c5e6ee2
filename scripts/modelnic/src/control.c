// What happens to a card from outside. With a profile, each process has a thread
// that reads orders from the FIFO control.PID, one a line. `event` writes an event
// and a slot, and waits for a line in done.PID. Peers write "check" and "loss", which get no answer.

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "verbs.h"

_Atomic bool lose_next_confirmation[MAX_SLOTS];

static FILE *orders;
static int answers;

static char *fifo_name(char name[static 64], const char *kind, const struct node *n) {
	snprintf(name, 64, FABRIC_DIR "/%s.%u", kind, n->tag / MAX_NODES);
	return name;
}

static bool send_order(const struct node *n, const char *order) {
	int fd = open(fifo_name((char[64]){0}, "control", n), O_RDWR | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0)
		return false;
	dprintf(fd, "%s\n", order); // if the FIFO is full, the same order is waiting already
	close(fd);
	return true;
}

bool request_check(const struct node *n) { return send_order(n, "check"); }
void report_loss(const struct node *n) { send_order(n, "loss"); }

static void set_port(int slot, bool down) {
	if (atomic_exchange(&self.queues->slots[slot].port_down, down) != down)
		raise_on_device(device_in(slot), down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
}

static bool obey(const char *order) {
	char event[16];
	unsigned slot;
	if (sscanf(order, "%15s %u", event, &slot) != 2 || slot >= (unsigned)slot_count)
		return false;
	const struct device *device = device_in(slot);
	if (strcmp(event, "addr-change") == 0) {
		ids_change_address(device);
	} else if (strcmp(event, "port-down") == 0) {
		set_port(slot, true);
	} else if (strcmp(event, "port-up") == 0) {
		set_port(slot, false);
	} else if (strcmp(event, "path-down") == 0) {
		self.queues->slots[slot].path_down = true;
	} else if (strcmp(event, "path-up") == 0) {
		self.queues->slots[slot].path_down = false;
	} else if (strcmp(event, "remove") == 0) {
		remove_device(slot);
	} else if (strcmp(event, "add") == 0) {
		add_device(slot);
	} else if (strcmp(event, "overrun") == 0) {
		cqs_check(device);
		qps_check();
	} else if (strcmp(event, "qp-error") == 0) {
		qps_fail(device);
	} else if (strcmp(event, "lose-rtu") == 0) {
		lose_next_confirmation[slot] = true;
	} else {
		return false;
	}
	return true;
}

static void *serve(void *unused) {
	for (char order[32]; fgets(order, sizeof order, orders);) {
		if (strcmp(order, "check\n") == 0) {
			cqs_check(NULL);
			qps_check();
		} else if (strcmp(order, "loss\n") == 0) {
			time_handshakes();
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

// catch_up learns of the events that came before this process could take orders.
static void catch_up(int slot) {
	char name[64];
	snprintf(name, sizeof name, "/sys/class/model%d/ports/1/state", slot);
	FILE *state = fopen(name, "re");
	if (state) {
		self.queues->slots[slot].port_down = fgetc(state) == '0' + IBV_PORT_DOWN;
		fclose(state);
	}
	snprintf(name, sizeof name, FABRIC_DIR "/path-down.model%d", slot);
	self.queues->slots[slot].path_down = access(name, F_OK) == 0;
}

// `event` changes the files before it looks for FIFOs. The FIFOs come first here, so
// that no event is missed.
void control_start(void) {
	if ((answers = open_fifo("done")) < 0 || !(orders = fdopen(open_fifo("control"), "r")))
		die("cannot make the FIFOs for events");
	devices_start();
	for (int slot = 0; slot < slot_count; slot++)
		catch_up(slot);
	start_thread(serve);
}
