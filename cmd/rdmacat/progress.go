package main

import (
	"io"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// A meter shows one connection's progress on stderr.
type meter struct {
	peer    *peer
	start   time.Time
	verbose bool
	hide    func() // takes the bar off the screen for good; may be called again
	wanted  bool
	mixed   atomic.Bool // whether the peer's bytes went to the terminal
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func wantsProgress(o *options) bool {
	switch {
	case o.progress || o.noProgress:
		return o.progress
	case !isTerminal(os.Stderr):
		return false
	case isPipe(os.Stdin) && isPipe(os.Stdout):
		return false // a program such as ssh is talking through us, and the terminal is its own
	}
	return !isTerminal(os.Stdout) || !o.noStdin && !isTerminal(os.Stdin)
}

func startMeter(o *options, p *peer) *meter {
	m := &meter{peer: p, start: time.Now(), verbose: o.verbose, wanted: wantsProgress(o), hide: func() {}}
	if m.wanted {
		size := int64(-1)
		if info, err := os.Stdin.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > 0 && !o.noStdin && !o.keep {
			size = info.Size()
		}
		hidden := make(chan struct{})
		var drawing sync.WaitGroup
		drawing.Go(func() { m.draw(size, hidden) })
		m.hide = sync.OnceFunc(func() {
			close(hidden)
			drawing.Wait()
		})
	}
	return m
}

// draw shows how much of size has been sent or, if size is -1, all that has moved.
func (m *meter) draw(size int64, hidden <-chan struct{}) {
	bar := progressbar.NewOptions64(size,
		progressbar.OptionSetWriter(stderr),
		progressbar.OptionShowBytes(true),
		progressbar.OptionShowCount(),
		progressbar.OptionShowTotalBytes(size > 0),
		progressbar.OptionSetWidth(20),
		progressbar.OptionClearOnFinish(),
		progressbar.OptionSetSpinnerChangeInterval(0)) // or it would draw from a goroutine of its own
	bar.StartWithoutRender() // or its first rate would take no time into account
	ticker := time.NewTicker(200 * time.Millisecond)
	defer ticker.Stop()
	// Failing to draw is no reason to fail the transfer.
	for {
		select {
		case <-hidden:
			_ = bar.Clear()
			return
		case <-ticker.C:
		}
		moved := min(m.peer.sent.Load(), size)
		if size < 0 {
			moved = m.peer.sent.Load() + m.peer.received.Load()
		}
		if moved > 0 && !inBackground(os.Stderr) {
			_ = bar.Set64(moved)
		}
	}
}

// beside returns a writer to out that first removes the bar, if they share the screen.
func (m *meter) beside(out stdFile) io.Writer {
	if !m.wanted || !isTerminal(out.file) {
		return out
	}
	return writerFunc(func(b []byte) (int, error) {
		m.mixed.Store(true)
		m.hide()
		return out.Write(b)
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(b []byte) (int, error) { return f(b) }

// stop removes the bar and, after a transfer that succeeded, leaves a summary.
func (m *meter) stop(succeeded bool) {
	m.hide()
	if m.verbose || succeeded && m.wanted && !m.mixed.Load() && !inBackground(os.Stderr) {
		sent, received, elapsed := m.peer.sent.Load(), m.peer.received.Load(), time.Since(m.start).Seconds()
		log.Printf("sent %d and received %d bytes in %.2f s (%.1f MB/s)", sent, received, elapsed, float64(sent+received)/1e6/elapsed)
	}
}
