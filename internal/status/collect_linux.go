package status

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/os/sockets"
)

// maxQuestions is how many sockets are read at once.
const maxQuestions = 256

// readTimeout is how long a process has for its reply. Only tests change it.
var readTimeout = 3 * time.Second

// Collect asks every process in this network namespace. It leaves out those that have just
// exited, and those of another user, which say nothing.
func Collect(ctx context.Context) ([]Reply, error) {
	names, err := socketNames()
	if err != nil {
		return nil, err
	}
	replies := make([]*Reply, len(names))
	budget := newBudget(maxEntries)
	questions := make(chan struct{}, maxQuestions) // holds a token for each one under way
	var askers sync.WaitGroup
	for i, name := range names {
		questions <- struct{}{}
		askers.Go(func() {
			replies[i] = ask(ctx, name, budget)
			<-questions
		})
	}
	askers.Wait()
	var all []Reply
	for _, r := range replies {
		if r != nil {
			all = append(all, *r)
		}
	}
	return all, nil
}

// socketNames returns the names of the servers' sockets.
func socketNames() (names []string, err error) {
	table, err := os.ReadFile("/proc/net/unix")
	if err != nil {
		return nil, fmt.Errorf("list the Unix sockets: %w", err)
	}
	for line := range strings.Lines(string(table)) {
		const nameColumn = 7
		fields := strings.Fields(line)
		if len(fields) == nameColumn+1 && strings.HasPrefix(fields[nameColumn], namePrefix) {
			names = append(names, fields[nameColumn])
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil // an accepted socket has the name of its listener
}

// ask reads one socket. It returns nil if nobody there has anything to say to this user.
func ask(ctx context.Context, name string, budget *budget) *Reply {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", name)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil
	}
	if err != nil {
		return &Reply{Err: errors.Unwrap(err)} // without the name, which is not ours to print
	}
	defer conn.Close()
	return read(ctx, conn, budget)
}

// read is the part of ask that follows the dial. ctx has a deadline.
func read(ctx context.Context, conn net.Conn, budget *budget) *Reply {
	peer, err := sockets.PeerCredentials(conn.(*net.UnixConn))
	if err != nil {
		return &Reply{Err: err}
	}
	deadline, _ := ctx.Deadline()
	_ = conn.SetReadDeadline(deadline) // fails only once closed
	entries, err := readReply(conn, func() bool { return budget.spend(peer.Uid) })
	if errors.Is(err, errNoReply) {
		return nil
	}
	r := &Reply{PID: int(peer.Pid), Err: err}
	r.Entries = slices.DeleteFunc(entries, func(e Entry) bool {
		if e.Kind == Counts {
			r.Metrics = e.Metrics
		}
		return e.Kind == Counts
	})
	return r
}
