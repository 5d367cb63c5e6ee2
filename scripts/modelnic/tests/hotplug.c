// Tests of a card that is removed and comes back.

#include <errno.h>
#include <linux/netlink.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "harness.h"

static int hear_uevents(void) {
	int fd = socket(AF_NETLINK, SOCK_DGRAM, NETLINK_KOBJECT_UEVENT);
	CHECK(bind(fd, (struct sockaddr *)&(struct sockaddr_nl){.nl_family = AF_NETLINK, .nl_groups = 1}, sizeof(struct sockaddr_nl)) == 0);
	return fd;
}

static void expect_uevent(int fd, const char *action) {
	static const char subsystem[] = "SUBSYSTEM=infiniband";
	char message[4096];
	ssize_t size;
	do
		CHECK((size = recv(fd, message, sizeof message, MSG_DONTWAIT)) > 0);
	while (!memmem(message, size, subsystem, sizeof subsystem));
	CHECK(strncmp(message, action, strlen(action)) == 0);
}

static bool has_files(void) {
	int found = !access("/sys/class/infiniband/model0/node_guid", F_OK) + !access("/sys/class/infiniband_verbs/uverbs0/ibdev", F_OK) +
	            !access("/dev/infiniband/uverbs0", F_OK);
	CHECK(found == 0 || found == 3);
	return found;
}

static struct ibv_device *first_device(void) {
	struct ibv_device **list = ibv_get_device_list(NULL), *first = list[0];
	ibv_free_device_list(list);
	return first;
}

// One wildcard listener serves each device in turn. librdmacm meets the new one through an ID.
static void comes_back(pid_t target) {
	set_up();
	int uevents = hear_uevents();
	listen_on(INADDR_ANY);
	for (int round = 0; round < 3; round++) {
		struct ibv_context *old = pd->context;
		struct pair p = new_pair();
		expect_delivery(p.a);

		happen_to(target, "remove");
		expect_uevent(uevents, "remove@");
		expect_async(IBV_EVENT_DEVICE_FATAL);
		expect_removals(2);
		struct rdma_cm_id *id = new_id(NULL);
		CHECK(!first_device() && has_files() == (target != WHOLE_FABRIC));
		CHECK(rdma_resolve_addr(id, NULL, address(), 1000) == 0 && expect(RDMA_CM_EVENT_ADDR_ERROR) && last_status == -ENODEV);

		happen_to(target, "add");
		expect_uevent(uevents, "add@");
		CHECK(has_files() && first_device() && first_device() != old->device);
		CHECK(rdma_resolve_addr(id, NULL, address(), 1000) == 0 && expect(RDMA_CM_EVENT_ADDR_RESOLVED) == id);
		CHECK(id->verbs->device == first_device() && rdma_destroy_id(id) == 0);

		post_send(p.a);
		CHECK(!ibv_alloc_pd(old) && errno == EIO);
		CHECK(!ibv_open_device(old->device) && errno == ENODEV);
		CHECK(ibv_get_cq_event(interrupts, &(struct ibv_cq *){0}, &(void *){0}) != 0 && errno == EIO);
		CHECK(rdma_resolve_route(p.dialer, 1000) != 0 && errno == ENXIO);
		CHECK(ibv_poll_cq(cq, 1, &(struct ibv_wc){0}) == 0 && ibv_destroy_qp(p.a) == EIO);
		use_device(rdma_get_devices(NULL)[0]);
	}
	expect_delivery(new_pair().a);
}

static void comes_back_to_one(void) { comes_back(getpid()); }
static void comes_back_to_all(void) { comes_back(WHOLE_FABRIC); }

static void role_latecomer(void) {
	CHECK(!rdma_create_event_channel() && errno == ENODEV);
	raise(SIGSTOP);
	set_up();
	start_listening();
	expect_delivery(new_pair().a);
}

// This process opens no device, and so takes no orders.
static void starts_without_card(void) {
	for (int alone = 0; alone < 2; alone++) {
		struct ibv_device *old = first_device();
		happen_to(WHOLE_FABRIC, "remove");
		pid_t child = spawn("latecomer");
		happen_to(alone ? child : WHOLE_FABRIC, "add");
		int status;
		CHECK(kill(child, SIGCONT) == 0 && waitpid(child, &status, 0) == child && status == 0);
		CHECK(first_device() && first_device() != old);
	}
}

const struct part hotplug_parts[] = {
	{"comes-back-to-one", comes_back_to_one, true}, {"comes-back-to-all", comes_back_to_all, true},
	{"starts-without-card", starts_without_card, true}, {"latecomer", role_latecomer, true},
	{0},
};
