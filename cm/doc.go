// Package cm is Linux's RDMA connection manager, rdma_cm, for InfiniBand, RoCE
// and iWARP. Most programs want package rdmanet, which builds a net.Conn on it.
//
// [Devices] lists what this host has. [Available] and [Diagnose] say what keeps
// it from working, and what to do.
//
// [Resolve] finds the device and the route to a peer, and [Listen] receives
// peers' requests. Both yield an [ID], on which the caller creates a queue pair
// before [ID.Connect] or [ID.Accept]. IDs share one event channel in Go's
// network poller, so a connection has no descriptor, thread or goroutine of its
// own. A dialer borrows a channel until it is connected, so that dials run in
// parallel.
// Errors match the errno that TCP would give.
//
// The package builds everywhere. Connections need Linux, cgo, and at run time
// libibverbs and librdmacm.
package cm
