// The calls into librdmacm and libibverbs. One that fails prints why and ends the process.
#include <stdint.h>

enum {
	MAX_CONNS = 1024,
	SLOT_BYTES = 2048,          // a slot is the buffer of one message
	DEPTH = 8,                  // a connection has this many receive slots, and then as many send slots
	SLOTS_PER_CONN = 2 * DEPTH,
	BATCH = 64,                 // the most arrivals that one poll returns
};

// An arrival is a message that the device has written into a receive slot.
struct arrival {
	uint32_t slot, length;
};

// These two are valid once the first connection has been made.
char *floor_slots(void);
int floor_channel_fd(void);

// floor_listen returns the port on which it listens.
int floor_listen(const char *host, const char *port);
void floor_accept(int conn);
void floor_dial(int conn, const char *host, const char *port);
void floor_send(int conn, const void *bytes, int length);

// floor_poll gives the slots of the previous call's arrivals back to the device,
// asks for an interrupt if arm is set, and returns the number of new arrivals.
int floor_poll(struct arrival *arrivals, int previous, int arm);

// floor_take_event consumes one interrupt, and returns 0 if there was none.
int floor_take_event(void);
