package status

import (
	"bufio"
	"encoding/json"
	"errors"
	"iter"
	"net"
	"os"
	"strings"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/os/sockets"
)

const (
	// maxReplies is how many replies are written at once.
	maxReplies = 4

	// writeTimeout is how long a peer has to take its reply.
	writeTimeout = 3 * time.Second

	// Any user can connect. A pause after each stranger keeps that from using up a core.
	strangerPause = time.Millisecond

	// failurePause follows a failed accept, as when the process has no free descriptor.
	failurePause = 100 * time.Millisecond

	// overflowUID is what the kernel reports, by default, for every user who has no number
	// in this process's user namespace.
	overflowUID = 65534
)

// serve answers until l is closed.
func (s *Server) serve(l *net.UnixListener) {
	replies := make(chan struct{}, maxReplies) // holds a token for each one under way
	for {
		conn, err := l.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(failurePause)
			continue
		}
		peer, err := sockets.PeerCredentials(conn)
		if err != nil || !mayAsk(peer.Uid, uint32(os.Geteuid())) {
			conn.Close()
			time.Sleep(strangerPause)
			continue
		}
		replies <- struct{}{}
		go func() {
			s.reply(conn)
			conn.Close()
			<-replies
		}()
	}
}

// mayAsk reports whether the user peer may know the connections of a process of the user own.
func mayAsk(peer, own uint32) bool { return peer == 0 || peer == own && peer != overflowUID }

// reply writes the entries. If that fails, the peer can tell by the missing empty line.
func (s *Server) reply(conn *net.UnixConn) {
	_ = conn.SetWriteDeadline(time.Now().Add(writeTimeout)) // fails only once closed
	w := bufio.NewWriterSize(conn, 64<<10)
	encoder := json.NewEncoder(w)
	if s.Metrics != nil {
		metrics := s.Metrics()
		_ = encoder.Encode(Entry{Kind: Counts, Metrics: &metrics}) // it fits the buffer
	}
	for entry := range entriesOf(s.Status()) {
		err := encoder.Encode(entry)
		if err != nil {
			return
		}
	}
	_ = w.WriteByte('\n')
	_ = w.Flush()
}

// entriesOf lists s in the order of a reply.
func entriesOf(s engine.Status) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for _, l := range s.Listeners {
			if !yield(Entry{Kind: Listener, Network: networkOf(l.Scope), Local: l.Addr, Queued: l.Waiting}) {
				return
			}
		}
		for _, t := range s.Trunks {
			if !yield(Entry{Kind: Trunk, ID: t.ID, Network: networkOf(t.Scope), Device: t.Device, Local: t.Local, Remote: t.Remote}) {
				return
			}
			for _, c := range t.Streams {
				if !yield(Entry{Kind: Stream, ID: uint64(c.ID), State: c.State, Local: c.Local, Remote: c.Remote, Queued: c.Unread}) {
					return
				}
			}
		}
	}
}

// networkOf returns the first word of a scope, such as "verbs mlx5_0".
func networkOf(scope string) string {
	network, _, _ := strings.Cut(scope, " ")
	return network
}
