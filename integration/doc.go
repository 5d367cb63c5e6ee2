// Package integration runs other people's software, unmodified, over rdmanet.
// It is a module of its own, which keeps that software out of users' go.sum.
//
// The tests use "soft" on loopback. They need rdmacat on PATH, and Debian's
// redis-server, postgresql and mariadb-server-core, which they start themselves.
//
// If RDMANET_TEST_ADDR is the IP address of a local RDMA device, they use "rdma"
// there instead.
//
// If RDMANET_TEST_UNMODIFIED is the folder that scripts/build-unmodified fills,
// they also run clusters of NATS and etcd, as built by rdmago. Those take fixed
// ports and count the loopback interface's bytes, so they need the model NIC or a
// lab guest to themselves.
//
// If RDMANET_TEST_PGDATA is an absolute path, a new PostgreSQL cluster is kept
// there for later runs to copy, which spares an emulated guest initdb.
package integration
