package main

import (
	"io"
	"net"
	"sync/atomic"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// A stream ends with a message whose last byte is endMark. The far end answers
// that with one byte, so the time runs until it has read everything.
const endMark = 0

// A streamer writes ordinary messages until stop is set.
type streamer func(c net.Conn, stop *atomic.Bool) (messages int, err error)

func lastMessage(size int) []byte { return append(newMessage(size-1), endMark) }

// measureStreams runs send on each connection, and ends the stream with Write.
func measureStreams(w *worker, conns []net.Conn, send streamer) (outcome, error) {
	last := lastMessage(w.Size)
	return measureStreamsEndedBy(w, conns, send, func(c net.Conn) (int, error) { return c.Write(last) })
}

func measureStreamsEndedBy(w *worker, conns []net.Conn, send streamer, sendLast func(net.Conn) (int, error)) (outcome, error) {
	return w.measure(func(i int, p period) (int, error) {
		n, err := send(conns[i], p.over())
		if err == nil {
			_, err = sendLast(conns[i])
		}
		if err == nil {
			_, err = receive(conns[i], make([]byte, 1), 1)
		}
		return n + 1, err
	}, nil)
}

func confirmEnd(c net.Conn) error {
	_, err := c.Write([]byte{endMark})
	return err
}

func driveStream(w *worker, conns []net.Conn) (outcome, error) {
	if w.network.fromRegion {
		return driveStreamFromRegion(w, conns)
	}
	return measureStreams(w, conns, func(c net.Conn, stop *atomic.Bool) (n int, err error) {
		for message := w.message; err == nil && !stop.Load(); n++ {
			_, err = c.Write(message)
		}
		return n, err
	})
}

func driveStreamFromRegion(w *worker, conns []net.Conn) (outcome, error) {
	region, err := rdmanet.NewRegion(w.Size + 1)
	if err != nil {
		return outcome{}, err
	}
	defer region.Close()
	copy(region.Bytes(), lastMessage(w.Size+1)) // an ordinary message at 0, and the last at 1
	sendLast := func(c net.Conn) (int, error) { return c.(*rdmanet.Conn).WriteRegion(region, 1, w.Size) }
	return measureStreamsEndedBy(w, conns, func(c net.Conn, stop *atomic.Bool) (n int, err error) {
		for ; err == nil && !stop.Load(); n++ {
			_, err = c.(*rdmanet.Conn).WriteRegion(region, 0, w.Size)
		}
		return n, err
	}, sendLast)
}

// answerStream reads one message at a time, as rstream does.
func answerStream(w *worker, c net.Conn) error {
	for buf, size := w.newBuffer(), w.Size; ; {
		last, err := receive(c, buf, size)
		if err == nil && last == endMark {
			err = confirmEnd(c)
		}
		if err != nil {
			return err
		}
	}
}

func driveCopy(w *worker, conns []net.Conn) (outcome, error) {
	return measureStreams(w, conns, func(c net.Conn, stop *atomic.Bool) (int, error) {
		n, err := io.Copy(c, &source{message: w.message, stop: stop})
		return int(n / int64(w.Size)), err
	})
}

// A source yields whole messages until stop is set.
type source struct {
	message, unread []byte
	stop            *atomic.Bool
}

func (s *source) Read(p []byte) (int, error) {
	if len(s.unread) == 0 {
		if s.stop.Load() {
			return 0, io.EOF
		}
		s.unread = s.message
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func answerCopy(w *worker, c net.Conn) error {
	_, err := io.Copy(sink{c, make([]byte, max(len(w.newBuffer()), 4<<10))}, c)
	return err
}

// A sink copies what it is given, as a file would, and confirms the end of each stream.
type sink struct {
	conn net.Conn
	buf  []byte
}

func (s sink) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		rest = rest[copy(s.buf, rest):]
	}
	if len(p) > 0 && p[len(p)-1] == endMark {
		return len(p), confirmEnd(s.conn)
	}
	return len(p), nil
}
