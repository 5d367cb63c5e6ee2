// Package meeting is the transport of the network "verbs". The two ends meet over an
// ordinary TCP connection, tell each other their fabric addresses and queue pairs, and
// connect those themselves. So it needs neither rdma_cm nor an IP address on the fabric.
//
//	dialer                           listener
//	Greeting ──────────────────────▶
//	         ◀────────────────────── Ports
//	chooses a path, makes its queue pair
//	Request ───────────────────────▶ makes its queue pair, and connects it
//	         ◀────────────────────── Accept
//	connects its queue pair
//	an empty read ═════ RDMA ══════▶ the device answers
//
// The TCP connection then stays open, and its end is the end of the RDMA connection.
// Devices, completion queues and pools are those of package hca.
package meeting

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/tcplink"
)

// These limits count only the time in which this process runs. Tests shorten them.
var (
	// greetingTimeout bounds the wait for a peer's first message.
	greetingTimeout = 10 * time.Second

	// stepTimeout bounds the wait for its second, for which it makes a queue pair and,
	// in a burst of connections, waits its turn.
	stepTimeout = 30 * time.Second
)

// keepAlive keeps firewalls from forgetting an idle meeting connection. Whether the peer
// lives is for the probes over RDMA to say, so TCP is given two hours before it gives up.
func keepAlive(opts fabric.Options) net.KeepAliveConfig {
	return net.KeepAliveConfig{Enable: opts.KeepAlive > 0, Idle: time.Minute, Interval: time.Minute, Count: 120}
}

// send writes m. A meeting's messages all fit into the socket's buffer, so it never
// blocks. If it fails, so does the next read, which is left to report that.
func send(conn *net.TCPConn, m message) { _, _ = conn.Write(m.marshal()) }

// receive waits for the next message.
func receive(ctx context.Context, conn *net.TCPConn, timeout time.Duration) (message, error) {
	return tcplink.Await(ctx, conn, timeout, readMessage)
}

func errOutOfTurn(m message) error {
	return malformedError{fmt.Errorf("a meeting message of type %d out of turn", m.kind)}
}

func isMalformed(err error) bool { return errors.As(err, new(malformedError)) }
