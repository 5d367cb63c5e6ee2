package iwarp

import (
	"math"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/fifo"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/tcpline"
	"github.com/rdmanet/rdmanet/internal/transport/tcplink"
)

const (
	// maxInline is below copyLimit, so a batch never points at an inline buffer.
	maxInline = 1 << 10

	// pollReads is how often one poll reads the socket while bytes keep coming
	// but complete nothing.
	pollReads = 4
)

// An endpoint is one end of an iWARP stream, and its own completion queue.
type endpoint struct {
	fabric.ConsumerSlot

	provider Provider
	opts     fabric.Options
	patience time.Duration // as opts gave it at first
	conn     net.Conn
	tcp      *net.TCPConn // conn, or the line that it is a channel of
	request  *greeting    // the dialer's; nil at the dialer

	// mu guards the rest, and is held for every access to a posted buffer or a
	// region and for every read and write of sock. It is never held across a
	// wait, or a call of down or of the consumer.
	mu      sync.Mutex
	info    fabric.Info
	sock    socket      // nil until the handshake is over, then fixed
	down    func(error) // likewise
	crc     bool
	nudge   *time.Timer
	watch   hostWatch
	regions map[uint32]*region
	tx      transmitter
	rx      receiver
	done    fifo.Queue[fabric.Completion]
	armed   bool
	posting *fabric.Batch // while Post runs

	err     error // why the stream ended; from then on sock and all buffers are left alone
	flushed bool  // down has been called, so work fails as it is posted
	stopped bool
}

func newEndpoint(p Provider, conn net.Conn, opts fabric.Options, request *greeting) *endpoint {
	local, remote := tcplink.Addrs(conn)
	tcp, isTCP := conn.(*net.TCPConn)
	if !isTCP {
		tcp = conn.(*tcpline.Channel).Socket()
	}
	return &endpoint{provider: p, opts: opts, patience: opts.Patience, conn: conn, tcp: tcp, request: request, info: fabric.Info{
		Local: local, Remote: remote, MaxInline: maxInline, ReadDepth: 1, Atomics: true, Soft: true,
	}}
}

// Info implements [fabric.Endpoint].
func (e *endpoint) Info() fabric.Info {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.info
}

// Queue implements [fabric.Endpoint].
func (e *endpoint) Queue() fabric.CompletionQueue { return e }

// FirstArrival implements [fabric.Endpoint]. TCP needs no such word.
func (e *endpoint) FirstArrival() {}

// Post implements [fabric.Endpoint]. What the socket takes at once is reported
// in b.Done.
func (e *endpoint) Post(b *fabric.Batch) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	err := e.post(b)
	e.posting = b
	e.transmit()
	e.posting = nil
	e.tx.keepInline()
	if e.flushed {
		e.flush()
	}
	if e.disarm() {
		go e.NotifyConsumer()
	}
	return err
}

// Poll implements [fabric.CompletionQueue].
func (e *endpoint) Poll(p *fabric.Poll) {
	e.mu.Lock()
	defer e.mu.Unlock()
	// A consumer that is spinning gets its message sooner by reading for itself.
	// One that is about to sleep would only waste the call.
	for i := 0; !p.Arm && i < pollReads && e.done.Len() == 0 && !e.rx.empties.exceeded() && e.receive(); i++ {
		e.transmit()
	}
	p.Done = p.Done[:0]
	for e.done.Len() > 0 && len(p.Done) < cap(p.Done) {
		p.Done = append(p.Done, e.done.Pop())
	}
	if e.disarm() {
		go e.NotifyConsumer()
	}
	e.armed = e.armed || p.Arm && e.done.Len() == 0
}

func (e *endpoint) post(b *fabric.Batch) error {
	if e.rx.posted.Len()+len(b.Recvs) > e.opts.RecvDepth {
		return fabric.Failure(syscall.ENOMEM, "the receive queue is full")
	}
	if e.tx.outstanding+len(b.Sends) > e.opts.SendDepth {
		return fabric.Failure(syscall.ENOMEM, "the send queue is full")
	}
	for _, r := range b.Recvs {
		e.rx.posted.Push(sink{id: r.ID, buf: r.Buf, region: e.local(r.Buf, r.Key)})
	}
	for _, s := range b.Sends {
		if !wellFormed(s) {
			return fabric.Failure(syscall.EINVAL, "malformed work request")
		}
		w := work{Send: s}
		if !s.Inline {
			w.region = e.local(s.Buf, s.Key)
		}
		e.tx.work.Push(w)
		e.tx.outstanding++
	}
	return nil
}

func wellFormed(s fabric.Send) bool {
	if uint64(len(s.Buf)) > math.MaxUint32 {
		return false
	}
	switch s.Op {
	case fabric.OpSend, fabric.OpWrite:
		return !s.Inline || len(s.Buf) <= maxInline
	case fabric.OpRead:
		return !s.Inline
	case fabric.OpFetchAdd, fabric.OpCompareSwap:
		return !s.Inline && len(s.Buf) == 8
	}
	return false
}

// A ticket is what it takes to complete a request of the send queue.
type ticket struct {
	id       uint64
	signaled bool
	answered bool // a read or an atomic
	hidden   bool // the transport's own, of which the owner knows nothing
}

// retire ends a request of the send queue.
func (e *endpoint) retire(t ticket, err error) {
	if t.hidden {
		return
	}
	e.tx.outstanding--
	switch done := (fabric.Completion{ID: t.id, Err: err}); {
	case err == nil && !t.signaled:
	case err == nil && !t.answered && e.posting != nil:
		e.posting.Done = append(e.posting.Done, done)
	default:
		e.done.Push(done)
	}
}

// readyDue reports whether the armed queue has a completion.
func (e *endpoint) readyDue() bool { return e.armed && e.done.Len() > 0 && !e.stopped }

// disarm reports whether the caller must notify the consumer.
func (e *endpoint) disarm() bool {
	if !e.readyDue() {
		return false
	}
	e.armed = false
	return true
}

// unlockAndNotify releases e.mu and notifies the consumer if that is due.
func (e *endpoint) unlockAndNotify() {
	ready := e.disarm()
	e.mu.Unlock()
	if ready {
		e.NotifyConsumer()
	}
}

// flowing reports whether frames may pass.
func (e *endpoint) flowing() bool { return e.sock != nil && e.err == nil }

// serve reads the socket until the stream ends, and then reports the end.
func (e *endpoint) serve() {
	throttled := false
	step := func(uintptr) bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		if throttled = e.rx.empties.exceeded(); throttled {
			return true
		}
		if !e.receive() {
			return e.err != nil || e.readyDue()
		}
		e.transmit()
		return true
	}
	for {
		err := e.sock.awaitRead(step)
		e.mu.Lock()
		if err != nil {
			e.end(linkError(err))
		}
		if e.err != nil {
			break
		}
		e.unlockAndNotify()
		if throttled {
			time.Sleep(throttlePause)
		}
	}
	err, stopped := e.err, e.stopped
	e.unlockAndNotify()
	if stopped {
		return
	}
	e.sock.close()

	// The reason goes first, so that the owner never sees a flush without one.
	e.down(err)
	e.mu.Lock()
	e.flushed = true
	e.flush()
	e.unlockAndNotify()
}

// end stops the flow of frames for good. The first reason stands.
func (e *endpoint) end(reason error) {
	if e.err != nil {
		return
	}
	e.err = reason
	if e.nudge != nil {
		e.nudge.Stop()
	}
	e.watch.stop()
	if e.sock != nil {
		e.sock.interrupt() // serve does the rest
	}
}

// abort ends the stream, with a Terminate if the socket has room for one.
// culprit is the header of the frame to blame, or empty.
func (e *endpoint) abort(f *fault, culprit header) {
	if e.tx.batch.empty() && e.tx.err == nil {
		_, _ = e.sock.write([][]byte{appendTerminate(nil, f.cause, culprit, e.crc)}, e.crc)
	}
	e.end(f.err)
}

// flush fails all outstanding work, oldest first.
func (e *endpoint) flush() {
	for e.rx.posted.Len() > 0 {
		e.done.Push(fabric.Completion{ID: e.rx.posted.Pop().id, Err: fabric.ErrFlushed})
	}
	for e.tx.framed.Len() > 0 {
		e.retire(e.tx.framed.Pop(), fabric.ErrFlushed)
	}
	for e.rx.awaited.Len() > 0 {
		e.retire(e.rx.awaited.Pop().ticket(), fabric.ErrFlushed)
	}
	for e.tx.work.Len() > 0 {
		w := e.tx.work.Pop()
		e.retire(w.ticket(), fabric.ErrFlushed)
	}
}

// Stop implements [fabric.Endpoint].
func (e *endpoint) Stop() {
	e.mu.Lock()
	e.stopped = true
	e.end(net.ErrClosed)
	e.tx, e.rx = transmitter{}, receiver{}
	sock := e.sock
	e.mu.Unlock()
	if sock != nil {
		sock.close()
	} else {
		e.conn.Close()
	}
}

// Close implements [fabric.Endpoint]. Stop has left nothing to release.
func (e *endpoint) Close() {}
