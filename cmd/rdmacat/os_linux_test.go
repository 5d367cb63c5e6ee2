package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/rdmanet"
)

func (p *process) writingToFullDisk() *process {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	must(p.t, err)
	p.t.Cleanup(func() { full.Close() })
	p.Stdout = full
	return p
}

func TestFullDiskFailsBothEnds(t *testing.T) {
	on(t, confirming(), func(t *testing.T, n network) {
		for _, text := range []string{"x", noise(1, 4<<20)} {
			for _, relayed := range []bool{false, true} {
				via := func(url string) string {
					if relayed {
						return rdmacat(t, "-l", n.anyPort(), "--forward", url).listening()
					}
					return url
				}
				receiver := rdmacat(t, "-l", n.anyPort()).writingToFullDisk()
				rdmacat(t, via(receiver.listening())).reading(text).start().exits(exitFailure)
				receiver.exits(exitFailure, "no space left")

				sender := rdmacat(t, "-l", n.anyPort()).reading(text)
				rdmacat(t, via(sender.listening())).writingToFullDisk().start().exits(exitFailure, "no space left")
				sender.exits(exitFailure)
			}
		}
	})
}

func TestClosedStdoutResets(t *testing.T) {
	onAll(t, func(t *testing.T, n network) {
		s := newServer(t, n)
		p := rdmacat(t, "--no-half-close", s.url)
		must(t, p.startPiped().Close())
		c := s.accept()
		say(t, c, "to nobody")
		hearReset(t, c)
		p.exits(exitFailure, "broken pipe")
	})
}

func TestSignalResets(t *testing.T) {
	onAll(t, func(t *testing.T, n network) {
		s := newServer(t, n)
		p := rdmacat(t, s.url)
		say(t, p.openStdin(), "prefix")
		p.start()
		c := s.accept()
		hear(t, c, "prefix")
		must(t, p.Process.Signal(syscall.SIGTERM))
		hearReset(t, c)
		p.exits(exitFailure)
	})
}

func TestServersStopCleanly(t *testing.T) {
	on(t, confirming(), func(t *testing.T, n network) {
		s := newServer(t, n)
		relay := rdmacat(t, "-l", tcp.anyPort(), "--forward", s.url)
		client, server := connect(t, relay.listening()), s.accept()
		say(t, client, "open")
		hear(t, server, "open")
		must(t, relay.Process.Signal(syscall.SIGTERM))
		relay.exits(0)
		hearReset(t, client)
		hearReset(t, server)

		keeper := rdmacat(t, "-lk", n.anyPort())
		keeper.listening()
		must(t, keeper.Process.Signal(syscall.SIGTERM))
		keeper.exits(0)
	})
}

// A terminal is a pseudo-terminal that controls one process.
type terminal struct {
	keyboard io.Writer
	screen   output
}

func openTerminal(t *testing.T) (master, slave *os.File) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { master.Close() })
	must(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	must(t, err)
	slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { slave.Close() })
	return master, slave
}

// onTerminal makes a new terminal p's stdin and stderr.
func (p *process) onTerminal() *terminal {
	master, slave := openTerminal(p.t)
	p.Stdin, p.Stderr = slave, slave
	p.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true, Ctty: 2}
	term := &terminal{keyboard: master}
	go io.Copy(&term.screen, master) //nolint:errcheck // ends with EIO when the slave closes
	return term
}

func TestTerminalEndsWithThePeerAndShowsProgress(t *testing.T) {
	s := newServer(t, soft)
	p := rdmacat(t, s.url)
	term := p.onTerminal()
	p.start()
	c := s.accept()
	say(t, term.keyboard, "typed\n")
	hear(t, c, "typed\n")
	say(t, c, noise(1, 50000))
	term.screen.await(t, `50 kB`)
	must(t, c.Close())
	p.exits(0).printed(noise(1, 50000))
	term.screen.await(t, "sent 6 and received 50000 bytes")
}

func TestProxyCommandLeavesTheTerminalAlone(t *testing.T) {
	l := rdmacat(t, "-l", soft.anyPort()).reading("SSH-2.0")
	p := rdmacat(t, l.listening())
	term := p.onTerminal()
	p.reading("SSH-2.0").start().exits(0).printed("SSH-2.0")
	say(t, term.keyboard, "end")
	if got := term.screen.await(t, `(?s)^.*end`)[0]; got != "end" {
		t.Errorf("the screen has %q", got)
	}
}

func TestBackgroundJobLeavesTheKeyboardAlone(t *testing.T) {
	s := newServer(t, soft)
	p := rdmacat(t, s.url)
	term := p.onTerminal()
	p.inShell(`set -m; "$@" & wait $!; status=$?; read line; echo "$line"; exit $status`).start()
	c := s.accept()
	say(t, term.keyboard, "for the shell\n")
	say(t, c, "download, ")
	p.out.await(t, "download, ")
	must(t, c.CloseWrite())
	hearEOF(t, c)
	must(t, c.Close())
	p.exits(0).printed("download, for the shell\n")
	if strings.Contains(term.screen.String(), "rdmacat:") {
		t.Errorf("the screen has %q", &term.screen)
	}
}

func TestQuitConfirmsOnlyWhatWasWrittenOut(t *testing.T) {
	on(t, confirming(), func(t *testing.T, n network) {
		r, full, err := os.Pipe()
		must(t, err)
		defer r.Close()
		defer full.Close()
		size, err := unix.FcntlInt(full.Fd(), unix.F_GETPIPE_SZ, 0)
		must(t, err)
		say(t, full, noise(1, size))

		s := newServer(t, n)
		p := rdmacat(t, "-q0.2", s.url)
		p.Stdout = full
		stdin := p.openStdin()
		p.start()
		c := s.accept()
		say(t, c, "stuck on its way out")
		must(t, stdin.Close())
		hearEOF(t, c)
		time.AfterFunc(600*time.Millisecond, func() { r.Close() })
		if err := c.(*rdmanet.Conn).Shutdown(t.Context()); err == nil {
			t.Error("the transfer was confirmed")
		}
	})
}
