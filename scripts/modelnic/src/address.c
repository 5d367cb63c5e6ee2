// Addresses and ports. One file holds the handle of each port's holder. A port is
// free again once that ID or its process is gone.

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "id.h"

enum { FIRST_FREE_PORT = 32768, FREE_PORTS = 28232 };

static struct ports {
	_Atomic uint32_t turn; // of the next port to try for a caller that wants any
	_Atomic handle holders[HOST_ADDRESSES][1 << 16];
} *ports;

static void map_ports(void) {
	int fd = open(FABRIC_DIR "/ports", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (fd < 0 || ftruncate(fd, sizeof *ports))
		die("cannot open the table of ports");
	ports = map_apart(fd, 0, sizeof *ports);
	close(fd);
}

void ports_start(void) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, map_ports);
}

static bool is_v6(const union address *a) { return a->v4.sin_family == AF_INET6; }

bool is_wildcard(const union address *a) {
	return is_v6(a) ? IN6_IS_ADDR_UNSPECIFIED(&a->v6.sin6_addr) : a->v4.sin_addr.s_addr == INADDR_ANY;
}

bool is_loopback(const union address *a) {
	return is_v6(a) ? IN6_IS_ADDR_LOOPBACK(&a->v6.sin6_addr) : ntohl(a->v4.sin_addr.s_addr) == INADDR_LOOPBACK;
}

// No card owns a loopback address, so the kernel takes one for a wildcard.
static bool is_any(const union address *a) { return is_wildcard(a) || (PROFILED && is_loopback(a)); }

// slot_of returns the slot of the card that has an address, or 0 if none has it.
static int slot_of(const union address *a) { return slot_count > 1 && !is_v6(a) && ntohl(a->v4.sin_addr.s_addr) == PORT_ADDRESS(1); }

static bool is_ours(const union address *a) {
	if (ON_INFINIBAND) // there is no IPoIB
		return false;
	if (is_v6(a))
		return IN6_IS_ADDR_LOOPBACK(&a->v6.sin6_addr) || IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &(struct in6_addr){.s6_addr = PORT_ADDRESS6});
	uint32_t ip = ntohl(a->v4.sin_addr.s_addr);
	return a->v4.sin_family == AF_INET && (ip == PORT_ADDRESS(slot_of(a)) || ip == INADDR_LOOPBACK);
}

// node_of returns the node of an ID that still exists, or NULL.
static struct node *node_of(handle h) {
	struct node *n = node_get(handle_node(h));
	if (!n || id_exists(n, h))
		return n;
	node_put(n);
	return NULL;
}

// take_port returns the kernel's error number for a conflict. Without a profile that
// is always EADDRINUSE.
static int take_port(_Atomic handle *port, const struct id *taker) {
	for (handle holder = *port;;) {
		struct node *n = node_of(holder);
		if (n) {
			bool any = PROFILED && (taker->shared->any_address || shared_id(n, holder)->any_address);
			node_put(n);
			return any ? EADDRNOTAVAIL : EADDRINUSE;
		}
		if (atomic_compare_exchange_strong(port, &holder, taker->handle))
			return 0;
	}
}

void unbind_id(struct id *id) {
	if (id->tcp_socket)
		close(id->tcp_socket - 1);
	id->tcp_socket = 0;
	for (enum host_address at = 0; at < HOST_ADDRESSES; at++) {
		if (id->ports[at])
			*id->ports[at] = 0;
		id->ports[at] = NULL;
	}
}

static enum host_address host_address(const union address *a) { return is_v6(a) ? FIRST_IPV6 : slot_of(a) ? SECOND_IPV4 : FIRST_IPV4; }

// A wildcard covers every card. IPv6's covers IPv4 too, unless the ID is kept to one family.
static bool covers(const struct id *id, const union address *a, enum host_address at) {
	if (at == host_address(a))
		return true;
	if (at == FIRST_IPV6 || (at == SECOND_IPV4 && slot_count == 1))
		return false;
	return is_v6(a) ? is_wildcard(a) && !id->one_family : is_any(a);
}

static int take_ports(struct id *id, const union address *a) {
	for (enum host_address at = 0; at < HOST_ADDRESSES; at++) {
		if (!covers(id, a, at))
			continue;
		_Atomic handle *port = &ports->holders[at][ntohs(a->v4.sin_port)];
		int error = take_port(port, id);
		if (error) {
			unbind_id(id);
			return error;
		}
		id->ports[at] = port;
	}
	return 0;
}

int bind_id(struct id *id, union address a) {
	if (is_bound(id) || id->state != IDLE)
		return EINVAL;
	struct device *device = !is_any(&a) && is_ours(&a) ? device_in(slot_of(&a)) : NULL;
	if (!is_any(&a) && !device)
		return ENODEV;
	id->shared->any_address = is_any(&a);
	int error = 0;
	bool any_port = a.v4.sin_port == 0;
	for (int tries = any_port ? FREE_PORTS : 1; tries > 0; tries--) {
		if (any_port)
			a.v4.sin_port = htons(FIRST_FREE_PORT + ports->turn++ % FREE_PORTS);
		if (!(error = take_ports(id, &a))) {
			id->local = a;
			if (device)
				give_device(id, device);
			return 0;
		}
	}
	return any_port ? EADDRNOTAVAIL : error;
}

// find_device chooses the device that leads from one address to another, or returns the
// error of ADDR_ERROR. A source that is a card's address allows only that card.
static int find_device(const union address *from, const union address *to, struct device **device) {
	bool tied = !is_any(from) && is_ours(from);
	int slot = slot_of(tied ? from : to);
	if (!tied && !device_in(slot) && (is_any(to) || !is_ours(to))) // any card will do
		slot = slot_count - 1;
	if (!(*device = device_in(slot)))
		return ENODEV;
	return is_ours(to) && (is_any(to) || slot == slot_of(to)) ? 0 : EHOSTUNREACH;
}

int resolve(struct id *id, union address from, union address to) {
	if (id->state != IDLE)
		return EINVAL;
	struct device *device;
	from.v4.sin_family = to.v4.sin_family;
	if ((id->address_error = find_device(is_bound(id) ? &id->local : &from, &to, &device))) {
		tell_self(id, ADDRESS_UNKNOWN);
		return 0;
	}
	int error = is_bound(id) ? 0 : bind_id(id, from);
	if (error)
		return error;
	if (is_wildcard(&id->local)) {
		in_port_t port = id->local.v4.sin_port;
		id->local = to;
		id->local.v4.sin_port = port;
	}
	id->remote = to;
	give_device(id, device);
	tell_self(id, ADDRESS_FOUND);
	return 0;
}

// find_listener returns the node that listens where an ID dials, for node_put, or NULL.
struct node *find_listener(const struct id *dialer, handle *listener) {
	const union address *a = &dialer->remote;
	struct node *n = node_of(*listener = ports->holders[host_address(a)][ntohs(a->v4.sin_port)]);
	if (!n || (shared_id(n, *listener)->listening && !n->queues->slots[dialer->device->slot].empty))
		return n;
	node_put(n);
	return NULL;
}
