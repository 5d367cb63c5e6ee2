package integration

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// This file runs the programs that scripts/build-unmodified builds.

// A builder is the command that built a program.
type builder string

const (
	stock  builder = "go"
	rdmago builder = "rdmago"
)

func needUnmodified(t *testing.T) {
	if os.Getenv("RDMANET_TEST_UNMODIFIED") == "" {
		t.Skip("the programs are slow to build, so this runs in scripts/soak unmodified")
	}
}

// settings returns RDMANET. It has the library log each connection, and leaves the network
// at its default, auto. But an emulated guest is too slow for auto's head start, so there
// every dial must use RDMA. With only, a listener on the wildcard address still takes TCP too.
func settings() string {
	if os.Getenv("RDMANET_TEST_LAB") != "" {
		return "log=info,network=rdma,only=" + host
	}
	return "log=info"
}

func (b builder) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(os.Getenv("RDMANET_TEST_UNMODIFIED"), string(b), program), args...)
	cmd.Env = append(os.Environ(), "RDMANET="+settings(), "MODELNIC_STATS=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // a panic runs no clean-up
	return cmd
}

// run runs a program to its end, and returns its standard output.
func (b builder) run(t *testing.T, stdin, program string, args ...string) (string, error) {
	cmd := b.command(testContext(t), program, args...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s's %s %.60q: %w\n%s", b, program, args, err, &stderr)
	}
	return string(out), err
}

// A daemon is a program that runs until it is killed.
type daemon struct {
	name   string
	cmd    *exec.Cmd
	log    string        // the file that has its output
	exited chan struct{} // closed when it has
	killed bool
}

// start runs a program until the test ends. It fails the test if it exits by itself.
func (b builder) start(t *testing.T, name, program string, args ...string) *daemon {
	t.Helper()
	log := must(os.Create(filepath.Join(t.TempDir(), "log")))
	defer log.Close()
	d := &daemon{name: name, cmd: b.command(context.Background(), program, args...), log: log.Name(), exited: make(chan struct{})}
	d.cmd.Stdout, d.cmd.Stderr = log, log
	check(t, d.cmd.Start())
	go func() {
		defer close(d.exited)
		_ = d.cmd.Wait() // the clean-up reads the status
	}()
	t.Cleanup(func() {
		if !d.killed && !d.running() {
			t.Errorf("%s ended by itself: %v", name, d.cmd.ProcessState)
		}
		if d.kill(); t.Failed() {
			t.Logf("%s printed:\n%s", name, shortLines(d.output()))
		}
	})
	return d
}

func (d *daemon) pid() int       { return d.cmd.Process.Pid }
func (d *daemon) output() string { return string(must(os.ReadFile(d.log))) }

func (d *daemon) running() bool {
	select {
	case <-d.exited:
		return false
	default:
		return true
	}
}

// kill sends SIGKILL, so that the program can tell its peers nothing.
func (d *daemon) kill() {
	d.killed = true
	_ = d.cmd.Process.Kill() // it may have gone already
	<-d.exited
}

func (d *daemon) awaitOutput(t *testing.T, text string) {
	t.Helper()
	eventually(t, fmt.Sprintf("%s to print %q", d.name, text), func() bool {
		if !d.running() {
			t.Fatalf("%s has exited", d.name)
		}
		return strings.Contains(d.output(), text)
	})
}

func shortLines(text string) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		fmt.Fprintf(&b, "%.300s\n", strings.TrimSuffix(line, "\n"))
	}
	return b.String()
}

// randomText returns size characters that hardly compress.
func randomText(size int) string { return base64.RawURLEncoding.EncodeToString(payload(size))[:size] }

// meanwhile repeats work in the background, at least once, until stop is called. An
// error ends that, and fails the test.
func meanwhile(t *testing.T, work func() error) (stop func()) {
	stopping, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for {
			if err := work(); err != nil {
				t.Error(err)
				return
			}
			select {
			case <-stopping.Done():
				return
			case <-time.After(200 * time.Millisecond):
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
