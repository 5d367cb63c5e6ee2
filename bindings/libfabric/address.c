// This file chooses the IP address at which an endpoint listens, and which its peers will dial.
#include "provider.h"

#include <ctype.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

// The merits of an interface's address. A higher one outweighs all that are lower.
enum { USABLE = 1, IPV4 = 2, NOT_LOOPBACK = 4, HAS_RDMA = 8 };

// host_port writes HOST:0 for an interface's address, and reports whether other hosts could dial that.
static bool host_port(const struct ifaddrs *link, char text[RDMANET_NAME_MAX]) {
	int family = link->ifa_addr ? link->ifa_addr->sa_family : AF_UNSPEC;
	char host[INET6_ADDRSTRLEN + IF_NAMESIZE];
	if ((family != AF_INET && family != AF_INET6) || !(link->ifa_flags & IFF_RUNNING)) return false;
	if (getnameinfo(link->ifa_addr, sizeof(struct sockaddr_in6), host, sizeof host, NULL, 0, NI_NUMERICHOST) != 0) return false;
	snprintf(text, RDMANET_NAME_MAX, family == AF_INET ? "%s:0" : "[%s]:0", host);
	return !strchr(host, '%'); // a link-local address names an interface of this host
}

static bool has_rdma(const char *host_and_port) {
	char address[sizeof "rdma://" + RDMANET_NAME_MAX];
	snprintf(address, sizeof address, "rdma://%s", host_and_port);
	int listener = lib.listen(address);
	return listener > 0 && lib.close(listener) == 0;
}

// choose writes the best address, and reports whether there is any.
static bool choose(const struct ifaddrs *links, const char *name, char best[RDMANET_NAME_MAX]) {
	int best_merit = 0;
	bool host_has_rdma = lib.available() == 0;
	for (const struct ifaddrs *link = links; link; link = link->ifa_next) {
		char text[RDMANET_NAME_MAX];
		if ((name && strcmp(name, link->ifa_name) != 0) || !host_port(link, text)) continue;
		int merit = USABLE + (link->ifa_addr->sa_family == AF_INET ? IPV4 : 0);
		if (!(link->ifa_flags & IFF_LOOPBACK)) merit += NOT_LOOPBACK + (host_has_rdma && has_rdma(text) ? HAS_RDMA : 0);
		if (merit > best_merit) {
			best_merit = merit;
			strcpy(best, text);
		}
	}
	return best_merit > 0;
}

int listen_somewhere(struct address *address) {
	*address = (struct address){0};
	struct ifaddrs *links;
	if (getrandom(&address->cookie, sizeof address->cookie, 0) < 0 || getifaddrs(&links) != 0) return -errno;
	const char *name = preferred_interface();
	char text[RDMANET_NAME_MAX];
	bool found = choose(links, name, text);
	freeifaddrs(links);
	if (!found) {
		complain("%s%s is up and has an IP address", name ? "FI_RDMANET_IFACE: no interface named " : "no interface", name ? name : "");
		return -ENODEV;
	}
	int listener = lib.listen(text); // RDMANET chooses the network
	int result = listener < 0 ? listener : lib.local_address(listener, address->text, sizeof address->text);
	if (result >= 0) return listener;
	complain("%s", lib.last_error());
	if (listener > 0) lib.close(listener);
	return result;
}

bool is_valid_address(const struct address *address) {
	size_t length = strnlen(address->text, sizeof address->text);
	for (size_t i = 0; i < length; i++) {
		if (!isascii(address->text[i]) || !isgraph(address->text[i])) return false;
	}
	return length > 0 && length < sizeof address->text;
}
