// Where rdma_cm differs on an iWARP card. The kernel itself connects the queue pair,
// and the connection and the queue pair end together. The caller holds the ID's lock.

#include <errno.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "id.h"
#include "verbs.h"

// A queue pair of another device gets no life, and so cannot be connected.
void iwarp_offer(struct id *id, const struct rdma_ucm_conn_param *own) {
	const struct qp *qp = &qps[qp_index(own->qp_num)];
	id->own_qp = (struct iwarp_qp){own->qp_num, qp->device == id->device ? qp->life : 0, own->responder_resources, own->initiator_depth};
}

bool iwarp_connect(struct id *id) {
	struct iwarp_qp own = id->own_qp;
	if (card.reported_depths != NONE_IN_REPLY) // erdma does not negotiate
		own.reads_out = MIN(own.reads_out, id->reads_out);
	return qp_connect(own, id->remote_qpn, id->handle, id->shared->other);
}

void iwarp_hang_up(struct node *peer, handle own, handle other) {
	tell_directly(&self, own, HANG_UP, NULL);
	if (peer)
		tell(peer, other, HANG_UP, NULL);
}

void iwarp_report_depths(struct rdma_ucm_conn_param *p, bool request) {
	if (card.reported_depths == HALF_IN_REQUEST && request)
		p->responder_resources = 0;
	if (card.reported_depths == NONE_IN_REPLY) {
		p->initiator_depth = request ? card.max_reads_in : 0;
		p->responder_resources = request ? card.max_reads_out : 0;
	}
}

// The socket only holds the port. Nothing accepts from it.
int hold_tcp_port(struct id *id) {
	if (id->local.v4.sin_family != AF_INET)
		return EAFNOSUPPORT;
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return errno;
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
	if (bind(fd, (struct sockaddr *)&id->local.v4, sizeof id->local.v4) || listen(fd, 1)) {
		int error = errno;
		close(fd);
		return error;
	}
	id->tcp_socket = fd + 1;
	return 0;
}
