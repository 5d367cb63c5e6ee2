// announce ACTION DEVICE sends the uevent with which the kernel says that a device has come
// or gone. It reaches only this network namespace.

#include <linux/netlink.h>
#include <stdio.h>
#include <sys/socket.h>

int main(int argc, char **argv) {
	if (argc != 3) {
		fprintf(stderr, "usage: announce add|remove DEVICE\n");
		return 2;
	}
	char message[512];
	int size = snprintf(message, sizeof message,
	                    "%1$.8s@/class/infiniband/%2$.64s%3$cACTION=%1$.8s%3$cDEVPATH=/class/infiniband/%2$.64s%3$c"
	                    "SUBSYSTEM=infiniband%3$cNAME=%2$.64s%3$c", argv[1], argv[2], 0);
	struct sockaddr_nl listeners = {.nl_family = AF_NETLINK, .nl_groups = 1};
	int fd = socket(AF_NETLINK, SOCK_DGRAM, NETLINK_KOBJECT_UEVENT);
	if (fd < 0 || sendto(fd, message, size, 0, (struct sockaddr *)&listeners, sizeof listeners) != size) {
		perror("modelnic: cannot send a uevent");
		return 1;
	}
	return 0;
}
