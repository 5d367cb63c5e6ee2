// The calls into librdmacm and libibverbs. One that fails prints why and ends the process.
#include <stdint.h>

enum {
	SLOT_BYTES = 2048,  // a slot is the buffer of one message
	DEPTH = 2048,       // the queue pair has this many receive slots, and then as many send slots
	BATCH = 64,         // the most arrivals that one poll returns
};

// An arrival is a message that the device has written into a receive slot.
struct arrival {
	uint32_t slot, length;
};

// floor_listen returns the port on which it listens.
int floor_listen(const char *host, const char *port);

// One call of floor_accept or floor_dial makes the process's queue pair, which the functions below them need.
void floor_accept(void);
void floor_dial(const char *host, const char *port);

char *floor_slots(void);
int floor_channel_fd(void);

// floor_send must not be called by two threads at once.
void floor_send(const void *bytes, int length);

// floor_poll gives the slots of the previous call's arrivals back to the device,
// asks for an interrupt if arm is set, and returns the number of new arrivals.
int floor_poll(struct arrival *arrivals, int previous, int arm);

// floor_take_event consumes one interrupt, and returns 0 if there was none.
int floor_take_event(void);
