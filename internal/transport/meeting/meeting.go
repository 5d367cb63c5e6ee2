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
// The TCP connection then stays open as the trunk's line, which package tcpline explains. The
// meeting goes on in its first channel, whose end is the end of the RDMA connection. A later
// link of the trunk may have its whole meeting in another channel.
// Devices, completion queues and pools are those of package hca.
package meeting

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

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

// send writes m. A meeting's messages all fit into the socket's buffer, so it never
// blocks. If it fails, so does the next read, which is left to report that.
func send(conn net.Conn, m message) { _, _ = conn.Write(m.marshal()) }

// receive waits for the next message.
func receive(ctx context.Context, conn net.Conn, timeout time.Duration) (message, error) {
	return tcplink.Await(ctx, conn, timeout, readMessage)
}

func errOutOfTurn(m message) error {
	return malformedError{fmt.Errorf("a meeting message of type %d out of turn", m.kind)}
}

func isMalformed(err error) bool { return errors.As(err, new(malformedError)) }
