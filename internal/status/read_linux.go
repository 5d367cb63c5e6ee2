package status

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// This file reads a reply, which may come from any program of any user.

const (
	maxLine    = 1 << 10
	maxWord    = 64      // as in the name of a device
	maxEntries = 1 << 20 // from all the processes of one user
)

// These errors quote nothing of the reply.
var (
	errNoReply   = errors.New("it has closed the socket without a reply")
	errSilent    = errors.New("it did not answer in time, and may be stopped")
	errCutShort  = errors.New("its reply was cut short")
	errMalformed = errors.New("its reply is malformed")
	errTooLong   = errors.New("its user's processes have too many connections to list")
)

// readReply reads entries for as long as mayAdd, which it calls for each, allows.
func readReply(from io.Reader, mayAdd func() bool) (entries []Entry, err error) {
	lines, inTrunk := bufio.NewReaderSize(from, maxLine), false
	for {
		line, err := lines.ReadSlice('\n')
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil, errSilent
		case errors.Is(err, bufio.ErrBufferFull):
			return nil, errMalformed
		case len(entries) == 0 && len(line) == 0 && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)):
			return nil, errNoReply
		case err != nil:
			return nil, errCutShort
		case len(line) == 1:
			return entries, nil
		}
		var e Entry
		err = json.Unmarshal(line, &e)
		if err != nil || !e.wellFormed() || e.Kind == Stream && !inTrunk {
			return nil, errMalformed
		}
		if !mayAdd() {
			return nil, errTooLong
		}
		entries, inTrunk = append(entries, e.withPlainText()), e.Kind == Trunk || e.Kind == Stream
	}
}

func (e Entry) wellFormed() bool {
	longest := max(len(e.Network), len(e.Device), len(e.State), len(e.Local.Addr().Zone()), len(e.Remote.Addr().Zone()))
	return slices.Contains([]Kind{Listener, Trunk, Stream, Counts}, e.Kind) && longest <= maxWord && e.Queued >= 0
}

// withPlainText returns e with text that can neither steer a terminal nor start a column.
func (e Entry) withPlainText() Entry {
	e.Network, e.Device, e.State = plain(e.Network), plain(e.Device), plain(e.State)
	e.Local, e.Remote = withPlainZone(e.Local), withPlainZone(e.Remote)
	return e
}

func withPlainZone(a netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(a.Addr().WithZone(plain(a.Addr().Zone())), a.Port())
}

// plain puts a question mark for each character that is not visible ASCII.
func plain(word string) string {
	return strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' {
			return '?'
		}
		return r
	}, word)
}

// A budget bounds the memory that replies take. Each user has a share, so that none can
// keep another's connections out of the list.
type budget struct {
	perUser int

	mu    sync.Mutex // guards spent
	spent map[uint32]int
}

func newBudget(perUser int) *budget { return &budget{perUser: perUser, spent: map[uint32]int{}} }

// spend counts one entry, and reports whether it is within the user's share.
func (b *budget) spend(uid uint32) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spent[uid]++
	return b.spent[uid] <= b.perUser
}
