package engine

import "io"

// This file shows unread bytes to a caller who finds out only afterwards how many were read.

// An Inspector is given a copy of the first unread bytes, and returns how many of them are now
// read. If there are none and none will come, end is the error that Read would return.
type Inspector func(unread []byte, end error) (taken int, done bool)

// Inspect calls look until that is done, and in between waits as Read does until there is
// something new to show. buf holds the copy.
func (c *Conn) Inspect(buf []byte, look Inspector) error {
	r, s, k := c.runner, &c.stream, call{who: &c.reads, timeout: forever}
	r.mu.Lock()
	defer r.unlock()
	err := c.enter(&k)
	if err != nil {
		return err
	}
	defer c.reads.leave()
	r.callers.Poll()
	for err = c.interruption(k.who); err == nil; {
		shown := c.news()
		taken, done := c.show(buf, look)
		if done {
			return nil
		}
		r.flush()
		mayShowMore := taken > 0 && (s.HasBytes() || shown.ended)
		for err = c.interruption(k.who); err == nil && !mayShowMore && c.news() == shown; err = c.interruption(k.who) {
			r.link.NoteReaderWaits()
			_ = c.pause(&k, &r.readSpins) // only a call with a timeout fails
		}
	}
	return err
}

// InspectOnce calls look once, whatever the deadline. While a Read is under way, the unread
// bytes are that call's, and look gets none.
func (c *Conn) InspectOnce(buf []byte, look Inspector) {
	r := c.runner
	r.mu.Lock()
	defer r.unlock()
	r.callers.Poll()
	if c.reads.busy || !c.stream.HasBytes() {
		buf = nil
	} else {
		c.reads.busy = true
		defer c.reads.leave()
	}
	c.show(buf, look)
}

// news changes whenever a reader who has seen everything would have something to learn.
type news struct {
	received uint64
	ended    bool
}

func (c *Conn) news() news { return news{c.stream.Received(), c.stream.AtEOF() || c.hasEnded()} }

// show calls look without the lock. Unless buf is empty, the caller has the direction to itself.
func (c *Conn) show(buf []byte, look Inspector) (taken int, done bool) {
	s := &c.stream
	var end error
	switch {
	case s.HasBytes():
	case s.AtEOF():
		end = io.EOF
	case c.hasEnded():
		end = c.failure()
	}
	unread := buf[:s.Peek(buf)]
	c.runner.withoutLock(func() { taken, done = look(unread, end) })
	s.Skip(taken)
	return taken, done
}
