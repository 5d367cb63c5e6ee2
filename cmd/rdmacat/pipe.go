package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

const (
	chunkSize = 256 << 10

	// Only a finished Read or Write shows -w that bytes are moving, so with that
	// option they are kept short.
	watchedChunkSize = 16 << 10

	// departureCheck is how often a pipe asks whether a peer that sent EOF has left.
	departureCheck = 100 * time.Millisecond

	// hangupGrace is how long a conversation has to end in order after SIGHUP from
	// a program that has finished with it.
	hangupGrace = time.Second
)

var errPeerClosed = fmt.Errorf("the peer closed before stdin had ended: %w", syscall.EPIPE)

// A stdioError is a failure of stdin or stdout, which the next connection would meet too.
type stdioError struct{ error }

func (e stdioError) Unwrap() error { return e.error }

// A pipe joins stdin and stdout to one connection at a time.
type pipe struct {
	*options
	terminal  bool // whether stdin is one
	oneSocket bool // whether stdin and stdout are the same socket
	chunkSize int

	// A read of stdin cannot be interrupted, so one goroutine does them for all
	// connections. A chunk is send's until it takes the next.
	startReading sync.Once
	chunks       chan []byte
	unsent       []byte // of the last chunk; belongs to the one send that runs
	stdinErr     error  // set before chunks is closed; nil after EOF

	// Nor can a write to stdout, so a receive may outlive its connection. Each
	// leaves its failure to write here, or nil, and the next waits for that.
	stdoutFree chan error
}

func newPipe(o *options) *pipe {
	pi := &pipe{
		options: o, terminal: !o.noStdin && isTerminal(os.Stdin), oneSocket: oneSocket(), chunkSize: chunkSize,
		chunks: make(chan []byte), stdoutFree: make(chan error, 1),
	}
	if o.idle > 0 {
		pi.chunkSize = watchedChunkSize
	}
	pi.stdoutFree <- nil
	return pi
}

func (pi *pipe) readStdin() {
	defer close(pi.chunks)
	if pi.noStdin || stdinIsNull() {
		return
	}
	read := stdin.Read
	if pi.terminal {
		read = terminalReader(stdin)
	}
	for this, next := make([]byte, pi.chunkSize), make([]byte, pi.chunkSize); ; {
		n, err := read(this)
		if n > 0 {
			pi.chunks <- this[:n]
			this, next = next, this
		}
		if err != nil {
			if !errors.Is(err, io.EOF) {
				pi.stdinErr = stdioError{err}
			}
			return
		}
	}
}

// runDialed is run for the connection that rdmacat has dialled.
//
// When ssh is done, it closes both pipes of its ProxyCommand and at once sends
// SIGHUP. To reset the connection then would drop ssh's last message, and show
// the server a failure. So the connection gets a moment to end in order.
func (pi *pipe) runDialed(ctx context.Context, p *peer) error {
	proxy := isPipe(os.Stdin) && isPipe(os.Stdout)
	delayed, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancel(nil)
	defer context.AfterFunc(ctx, func() {
		cause := context.Cause(ctx)
		if errors.Is(cause, errHangup) && proxy && p.received.Load() > 0 && hungUp(os.Stdin) && hungUp(os.Stdout) {
			time.Sleep(hangupGrace)
		}
		cancel(cause)
	})()
	err := p.handle(delayed, pi.idle, pi.run)
	return cmp.Or(context.Cause(ctx), err)
}

// run is the handler that copies both ways.
func (pi *pipe) run(ctx context.Context, p *peer) (err error) {
	pi.startReading.Do(func() { go pi.readStdin() })
	meter := startMeter(pi.options, p)
	defer func() { meter.stop(err == nil) }()

	copyCtx, stopCopying := context.WithCancel(ctx)
	peerEOF := make(chan struct{})
	sent, received := make(chan error, 1), make(chan error, 1)
	var sender sync.WaitGroup
	sender.Go(func() { sent <- pi.send(copyCtx, p, peerEOF) })
	go func() { received <- pi.receive(copyCtx, p, meter) }()
	defer func() {
		// The sender must hand its chunk back. The receiver may be stuck on stdout.
		if stopCopying(); err != nil {
			p.reset()
		}
		sender.Wait()
		if pi.oneSocket && !pi.keep && (err != nil || pi.noStdin) {
			// If rdmacat exits with input unread, TCP drops the output that it still holds.
			awaitSocketDrained(ctx, os.Stdin)
		}
	}()

	var sendErr error
	var quit <-chan time.Time
	for sent != nil || received != nil {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case sendErr = <-sent:
			// If it is the connection that failed, the peer's last words are still to be written out.
			if sent = nil; errors.As(sendErr, new(stdioError)) {
				return sendErr
			}
			if sendErr == nil && pi.quit >= 0 {
				quit = time.After(pi.quit)
			}
		case err := <-received:
			if received = nil; err != nil {
				return err
			}
			close(peerEOF)
		case <-quit:
			return quitEarly(ctx, p, received)
		}
	}
	if sendErr != nil {
		return sendErr
	}
	return confirm(ctx, p, quit)
}

// confirm waits for the peer's confirmation, unless quit comes first.
func confirm(ctx context.Context, p *peer, quit <-chan time.Time) error {
	confirmed := make(chan error, 1)
	go func() { confirmed <- p.shutdown(ctx) }()
	select {
	case err := <-confirmed:
		return err
	case <-quit:
		// Unlike an interrupted shutdown, close still waits for delivery.
		if err := p.close(); !errors.Is(err, net.ErrClosed) {
			return err
		}
		return <-confirmed
	}
}

// quitEarly obeys -q. It still delivers what was sent. Closing tells the peer
// how much was read, so all of that is written out first.
func quitEarly(ctx context.Context, p *peer, received <-chan error) error {
	if err := p.conn.SetReadDeadline(time.Now()); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case err := <-received:
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		return p.close()
	}
}

// send copies stdin to the peer, and then sends EOF.
func (pi *pipe) send(ctx context.Context, p *peer, peerEOF <-chan struct{}) error {
	var check <-chan time.Time
	for {
		if len(pi.unsent) > 0 {
			// The first Write after the peer's close would succeed, and drop the bytes.
			if state, _ := p.state(); state == rdmanet.PeerShuttingDown || state == rdmanet.PeerClosed {
				return errPeerClosed
			}
			n, err := p.Write(pi.unsent)
			if pi.unsent = pi.unsent[n:]; err != nil {
				return err
			}
		}
		var more bool
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-peerEOF:
			if peerEOF = nil; pi.terminal {
				return nil // nobody is going to type Ctrl-D to end a download
			}
			check = time.Tick(departureCheck) // no Read is left to notice the peer's death
		case <-check:
			// After a close in order, only the rest of stdin shows whether the peer has had it all.
			switch state, err := p.state(); {
			case state == rdmanet.PeerFailed:
				return err
			case state != rdmanet.PeerOpen && pi.keep:
				return nil // let the next peer in; how this one ended is for shutdown to say
			}
		case pi.unsent, more = <-pi.chunks:
			if more {
				continue
			}
			if pi.stdinErr != nil || pi.noHalfClose {
				return pi.stdinErr
			}
			return p.closeWrite()
		}
	}
}

// receive copies from the peer to stdout, and closes that at EOF unless more
// connections are to come.
func (pi *pipe) receive(ctx context.Context, p *peer, m *meter) error {
	var readErr, writeErr error
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case writeErr = <-pi.stdoutFree:
	}
	if writeErr == nil {
		readErr, writeErr = copyBytes(m.beside(stdout), p, pi.chunkSize)
	}
	if readErr == nil && writeErr == nil && !pi.keep {
		writeErr = pi.endStdout()
	}
	if pi.stdoutFree <- writeErr; writeErr != nil {
		return stdioError{writeErr}
	}
	return readErr
}

// endStdout passes the peer's EOF on.
//
// Closing stdout does not do that while stdin holds the same socket open. Shutting
// the socket down does, but for every process that shares it. So that is kept for
// the case that needs it: the other side may be waiting for this EOF before it
// sends its own, for which rdmacat waits.
func (pi *pipe) endStdout() error {
	if pi.oneSocket && !pi.noStdin && !hungUp(os.Stdin) {
		if err := shutdownWrite(os.Stdout); err != nil {
			return err
		}
	}
	return os.Stdout.Close() // where NFS reports a full disk
}

// copyBytes is io.Copy, but says which side failed.
func copyBytes(dst io.Writer, src io.Reader, bufferSize int) (readErr, writeErr error) {
	buf := make([]byte, bufferSize)
	for {
		n, err := src.Read(buf)
		if n > 0 {
			if _, err := dst.Write(buf[:n]); err != nil {
				return nil, err
			}
		}
		if err == io.EOF {
			return nil, nil
		}
		if err != nil {
			return err, nil
		}
	}
}
