// A slot holds one card of the host. A device is one stay of a card in its slot: a card
// that is removed and comes back is a new device, and the old one stays dead.

#ifndef MODELNIC_DEVICE_H
#define MODELNIC_DEVICE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include <infiniband/verbs.h>

#pragma GCC visibility push(hidden)

enum { MAX_SLOTS = 2 };

// A device is never freed.
struct device {
	struct ibv_device verbs;
	const void *provider; // NULL; a provider's library looks here to see whether the device is its own
	uint8_t slot;
	int index;  // the kernel's number for it, by which librdmacm tells it from the one before
	ino_t link; // its entry in sysfs
	uint64_t guid;
	_Atomic bool removed;
};

static inline struct device *device_of(const struct ibv_context *c) { return (struct device *)c->device; }

// hotplug.c: device_in returns NULL for an empty slot. list_devices needs room for one
// device in each slot, and returns how many there are.
struct device *device_in(int slot);
int list_devices(struct ibv_device **);

// hotplug.c: after devices_start, only these two change what a slot holds. They do
// nothing if it is full or empty already.
void devices_start(void);
void add_device(int slot);
void remove_device(int slot);

#pragma GCC visibility pop
#endif
