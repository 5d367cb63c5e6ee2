package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// socketPair returns the test's end of a pair of local sockets, and the end for a child.
func socketPair(t *testing.T, kind int) (ours *net.UnixConn, theirs *os.File) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	file, theirs := os.NewFile(uintptr(fds[0]), "ours"), os.NewFile(uintptr(fds[1]), "theirs")
	defer file.Close()
	c, err := net.FileConn(file)
	must(t, err)
	t.Cleanup(func() {
		c.Close()
		theirs.Close()
	})
	must(t, c.SetDeadline(time.Now().Add(patience)))
	return c.(*net.UnixConn), theirs
}

// inShell makes p a shell that runs script, in which "$@" is the rdmacat.
func (p *process) inShell(script string) *process {
	shell, err := exec.LookPath("sh")
	must(p.t, err)
	p.Path, p.Args = shell, append([]string{"sh", "-c", script, "sh"}, p.Args...)
	return p
}

func TestOneSocketGetsThePeersEOF(t *testing.T) {
	onAll(t, func(t *testing.T, n network) {
		s := newServer(t, n)
		ours, theirs := socketPair(t, unix.SOCK_STREAM)
		p := rdmacat(t, s.url)
		p.Stdin, p.Stdout, p.Stderr = theirs, theirs, theirs // and the test keeps it open too
		p.start()
		c := s.accept()
		say(t, c, "all")
		must(t, c.CloseWrite())
		hear(t, ours, "all")
		hearEOF(t, ours)
		say(t, ours, "still going")
		must(t, ours.CloseWrite())
		hear(t, c, "still going")
		hearEOF(t, c)
		must(t, c.Close())
		p.exits(0)
	})
}

func TestSharedSocketOutlivesRdmacat(t *testing.T) {
	for name, script := range map[string]string{
		"stdout alone": `"$@" </dev/null; echo more`,
		"-d":           `"$@" -d; echo more`,
		"input ended":  `"$@"; echo more`,
	} {
		t.Run(name, func(t *testing.T) {
			l := rdmacat(t, "-l", soft.anyPort()).reading("first, ")
			ours, theirs := socketPair(t, unix.SOCK_STREAM)
			if name == "input ended" {
				must(t, ours.CloseWrite())
			}
			p := rdmacat(t, l.listening()).inShell(script)
			p.Stdin, p.Stdout = theirs, theirs
			p.start().exits(0)
			hear(t, ours, "first, more\n")
		})
	}
}

func TestSocketOfMessagesAsStdout(t *testing.T) {
	text := noise(1, 1<<20)
	ours, theirs := socketPair(t, unix.SOCK_SEQPACKET)
	must(t, unix.SetsockoptInt(int(theirs.Fd()), unix.SOL_SOCKET, unix.SO_SNDBUF, 4096))
	p := rdmacat(t, rdmacat(t, "-l", soft.anyPort()).reading(text).listening())
	p.Stdout = theirs
	p.start()
	must(t, theirs.Close())
	hear(t, ours, text)
	p.exits(0)
}

// A TCP socket that is closed with input unread drops what it has not yet sent.
func TestTCPSocketWithUnreadInputGetsAllOutput(t *testing.T) {
	text, inetd := noise(1, 1<<20), newServer(t, tcp)
	ours, accepted := connect(t, inetd.url), inetd.accept()
	theirs, err := accepted.(*net.TCPConn).File()
	must(t, err)
	say(t, ours, "never read")
	p := rdmacat(t, "-d", rdmacat(t, "-l", soft.anyPort()).reading(text).listening())
	p.Stdin, p.Stdout = theirs, theirs
	p.start()
	must(t, theirs.Close())
	must(t, accepted.Close())
	time.Sleep(300 * time.Millisecond)
	hear(t, ours, text)
	p.exits(0)
}

// Blocking mode belongs to the open file, and so to every process that has it.
func TestAnotherProcessOwnsTheBlockingMode(t *testing.T) {
	for _, fromTheStart := range []bool{false, true} {
		ours, theirs := socketPair(t, unix.SOCK_STREAM)
		fd := int(theirs.Fd())
		s := newServer(t, soft)
		p := rdmacat(t, s.url)
		p.Stdin, p.Stdout = theirs, theirs
		must(t, unix.SetNonblock(fd, fromTheStart))
		p.start()
		c := s.accept()
		say(t, ours, "first")
		hear(t, c, "first")
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		must(t, err)
		if got := flags&unix.O_NONBLOCK != 0; got != fromTheStart {
			t.Errorf("O_NONBLOCK went from %v to %v", fromTheStart, got)
		}

		must(t, unix.SetNonblock(fd, !fromTheStart))
		for range 3 {
			say(t, ours, "more")
			hear(t, c, "more")
		}
		text := noise(1, 1<<20)
		go func() { _, _ = io.WriteString(c, text) }() // hear sees a failure
		time.Sleep(100 * time.Millisecond)             // for the socket to fill up
		hear(t, ours, text)
		must(t, ours.CloseWrite())
		hearEOF(t, c)
		must(t, c.Close())
		p.exits(0)
	}
}

func TestStdinOfNohupIsEmpty(t *testing.T) {
	l := rdmacat(t, "-l", soft.anyPort()).inShell(`exec "$@" 0>/dev/null`)
	rdmacat(t, l.listening()).reading("data").start().exits(0)
	l.exits(0).printed("data")
}

func TestMasterOfATerminalEndsWithItsSlave(t *testing.T) {
	s := newServer(t, soft)
	master, slave := openTerminal(t)
	p := rdmacat(t, s.url)
	p.Stdin = master
	p.start()
	c := s.accept()
	say(t, slave, "output")
	hear(t, c, "output")
	must(t, slave.Close())
	hearEOF(t, c)
	must(t, c.Close())
	p.exits(0)
}

func TestIdleSenderSeesTheReceiverDie(t *testing.T) {
	onAll(t, func(t *testing.T, n network) {
		for _, signal := range []os.Signal{syscall.SIGTERM, syscall.SIGKILL} {
			for _, relayed := range []bool{false, true} {
				l := rdmacat(t, "-dl", n.anyPort())
				url := l.listening()
				if relayed {
					url = rdmacat(t, "-l", n.anyPort(), "--forward", url).listening()
				}
				sender := rdmacat(t, url)
				say(t, sender.openStdin(), "line")
				hearEOF(t, sender.startPiped())
				l.out.await(t, "line")
				must(t, l.Process.Signal(signal))
				sender.exits(exitFailure, "reset")
			}
		}
	})
}

// Only stdin can say whether a peer that closed in order has had everything.
func TestIdleSenderOutlivesAClose(t *testing.T) {
	on(t, confirming(), func(t *testing.T, n network) {
		for rest, status := range map[string]int{"": 0, "too late": exitFailure} {
			s := newServer(t, n)
			p := rdmacat(t, s.url)
			stdin, stdout := p.openStdin(), p.startPiped()
			must(t, s.accept().Close())
			hearEOF(t, stdout)
			time.Sleep(2 * departureCheck)
			if rest == "" {
				must(t, stdin.Close())
			} else {
				say(t, stdin, rest)
			}
			p.exits(status)
		}
	})
}

// ssh writes its last message, closes both pipes, and sends SIGHUP.
func TestProxyCommandEndsInOrder(t *testing.T) {
	onAll(t, func(t *testing.T, n network) {
		sshd := newServer(t, tcp)
		relay := rdmacat(t, "-l", n.anyPort(), "--forward", sshd.url)
		url := relay.listening()
		for range 3 {
			p := rdmacat(t, url)
			stdin, stdout := p.openStdin(), p.startPiped()
			c := sshd.accept()
			say(t, c, "banner")
			hear(t, stdout, "banner")
			say(t, stdin, "disconnect")
			must(t, stdin.Close())
			must(t, stdout.Close())
			must(t, p.Process.Signal(syscall.SIGHUP))
			hear(t, c, "disconnect")
			hearEOF(t, c)
			must(t, c.Close())
			<-p.exited
		}

		// A reset in mid-stream is reported, and is the first thing that is.
		client, c := connect(t, url), sshd.accept()
		resetConn(t, client)
		hearReset(t, c)
		relay.errOut.await(t, fmt.Sprintf(`%s.*reset.*\n`, client.LocalAddr()))
		if got := relay.errOut.String(); strings.Count(got, "\n") != 2 {
			t.Errorf("the relay said:\n%s", got)
		}
	})
}

func TestSignalThatWasIgnoredAtStartStaysIgnored(t *testing.T) {
	for name, ignored := range map[string]os.Signal{"HUP": syscall.SIGHUP, "INT": syscall.SIGINT} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t, soft)
			p := rdmacat(t, "-v", s.url) // with -v, it names the signal that stopped it
			p.inShell(`trap "" ` + name + `; exec "$@"`)
			stdin := p.openStdin()
			p.start()
			c := s.accept()
			must(t, p.Process.Signal(ignored))
			say(t, stdin, "still here")
			hear(t, c, "still here")
			must(t, p.Process.Signal(syscall.SIGTERM))
			p.exits(exitFailure, syscall.SIGTERM.String())
		})
	}
}

func TestHangupInMidStreamResets(t *testing.T) {
	on(t, confirming(), func(t *testing.T, n network) {
		s := newServer(t, n)
		p := rdmacat(t, s.url)
		p.openStdin()
		stdout := p.startPiped()
		c := s.accept()
		say(t, c, "banner")
		hear(t, stdout, "banner")
		must(t, p.Process.Signal(syscall.SIGHUP))
		if err := expectError("Shutdown", c.(*rdmanet.Conn).Shutdown(t.Context()), syscall.ECONNRESET); err != nil {
			t.Error(err)
		}
		p.exits(exitFailure)
	})
}
