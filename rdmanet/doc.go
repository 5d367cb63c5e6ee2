// Package rdmanet provides a [net.Conn] and a [net.Listener] over RDMA, so that
// a program moves from TCP to InfiniBand, RoCE or iWARP by changing a dial string:
//
//	ln, err := rdmanet.Listen("tcp", "rdma://:9000")
//	conn, err := rdmanet.Dial("tcp", "rdma://node7:9000")
//
// # Networks
//
// "rdma" uses an RDMA device, through rdma_cm, and never falls back. It needs
// Linux, cgo and, at run time only, librdmacm and libibverbs. docs/glossary.md
// explains these words.
//
// "verbs" uses an InfiniBand or RoCE device without rdma_cm, for a fabric that has
// no IP addresses or is not the network of the host names. The two ends meet over
// TCP at the address, and then send everything over RDMA.
//
// "soft" is the same protocol over iWARP in user space. It needs no device and
// no privileges, runs on any system, and talks to "rdma" on an iWARP device.
//
// "auto" listens on RDMA and on plain TCP under one port number, and dials RDMA
// if it can and TCP if not. The other end may be a program that knows only TCP.
//
// Each takes the suffix 4 or 6, as "tcp" does. Any other network goes to
// package net. An address may start with one of these networks, or "tcp", and
// "://"; that scheme then wins over the network argument.
//
// # Environment
//
// The variable RDMANET sets the defaults of [Config] without a rebuild, as in
// RDMANET=keepalive=5s,log=info. It is read once. If it is malformed, every Dial
// and Listen fails with an error that names the fault. See docs/tuning.md.
//
// # Security
//
// Nothing is encrypted. A listener on "auto" serves only the clients that its TCP
// port admits, but no firewall guards one on "rdma". Read the security model in
// docs/reliability.md before you deploy it.
//
// # Beyond streams
//
// [MessageConn] sends whole messages. [Region], [Remote] and [Batch] read,
// write and atomically update a peer's memory without its CPU. [RegionOf] wraps
// memory that the program already has, and [Conn.WriteRegion] sends it with no copy.
package rdmanet
