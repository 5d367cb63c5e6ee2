// Which device each slot holds. A process that has opened no device learns that from
// sysfs. From then on it follows the orders of `event`, which may be for it alone.

#include <stdio.h>
#include <sys/stat.h>

#include "verbs.h"

enum { MAX_DEVICES = 1 << 16 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; // guards the rest, though device_in reads without it
static struct device devices[MAX_DEVICES], *_Atomic slots[MAX_SLOTS];
static int devices_made;
static bool follows_orders;

struct device *device_in(int slot) { return slots[slot]; }

// link_in_sysfs returns the inode of a card's entry, or 0 if it has none. Without a
// profile the card is always there.
static ino_t link_in_sysfs(int slot) {
	char name[64];
	struct stat link;
	if (!PROFILED)
		return 1;
	snprintf(name, sizeof name, "/sys/class/infiniband/model%d", slot);
	return lstat(name, &link) ? 0 : link.st_ino;
}

static struct device *new_device(int slot, ino_t link) {
	if (devices_made == MAX_DEVICES)
		die("too many devices have come and gone");
	struct device *d = &devices[devices_made];
	struct ibv_device *v = &d->verbs;
	d->slot = slot, d->index = devices_made++, d->link = link, d->guid = guids[slot];
	v->node_type = card.iwarp ? IBV_NODE_RNIC : IBV_NODE_CA;
	v->transport_type = card.iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
	snprintf(v->name, sizeof v->name, "model%d", slot);
	snprintf(v->dev_name, sizeof v->dev_name, "uverbs%d", slot);
	snprintf(v->dev_path, sizeof v->dev_path, "/sys/class/infiniband_verbs/uverbs%d", slot);
	snprintf(v->ibdev_path, sizeof v->ibdev_path, "/sys/class/infiniband/model%d", slot);
	return d;
}

// The caller holds the mutex. Nothing has been made from the devices yet.
static void follow_sysfs(void) {
	for (int slot = 0; slot < slot_count; slot++) {
		struct device *d = slots[slot];
		ino_t link = link_in_sysfs(slot);
		if (d && d->link == link)
			continue;
		if (d)
			d->removed = true;
		slots[slot] = link ? new_device(slot, link) : NULL;
	}
}

int list_devices(struct ibv_device **list) {
	int count = 0;
	pthread_mutex_lock(&mutex);
	if (!follows_orders)
		follow_sysfs();
	for (int slot = 0; slot < MAX_SLOTS; slot++)
		if (slots[slot] && link_in_sysfs(slot))
			list[count++] = &slots[slot]->verbs;
	pthread_mutex_unlock(&mutex);
	return count;
}

void devices_start(void) {
	pthread_mutex_lock(&mutex);
	follow_sysfs();
	follows_orders = true;
	for (int slot = 0; slot < MAX_SLOTS; slot++)
		self.queues->slots[slot].empty = !slots[slot];
	pthread_mutex_unlock(&mutex);
}

void add_device(int slot) {
	pthread_mutex_lock(&mutex);
	if (!slots[slot])
		slots[slot] = new_device(slot, link_in_sysfs(slot));
	self.queues->slots[slot].empty = false;
	pthread_mutex_unlock(&mutex);
}

// The queue pairs stop without a flush, as they do when a card is unplugged.
void remove_device(int slot) {
	pthread_mutex_lock(&mutex);
	struct device *d = atomic_exchange(&slots[slot], NULL);
	self.queues->slots[slot].empty = true;
	pthread_mutex_unlock(&mutex);
	if (!d)
		return;
	d->removed = true;
	qps_halt(d);
	ids_lose_device(d);
	raise_on_device(d, IBV_EVENT_DEVICE_FATAL);
	channels_wake(d);
}
