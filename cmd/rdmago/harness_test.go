//go:build linux && cgo && !race

// These tests run rdmago. The race detector would see none of what it builds.

package main

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// patience bounds every command. It is for a hang, not for speed.
const patience = 8 * time.Minute

// onDevice says that this host has an RDMA device, such as the model NIC.
var onDevice = os.Getenv("RDMANET_TEST_ADDR") != ""

// The test program is rdmago too, when it has that name.
func TestMain(m *testing.M) {
	if os.Args[0] == "rdmago" {
		main()
		return
	}
	os.Exit(m.Run())
}

// slow skips a test that compiles much, unless scripts/soak runs it.
func slow(t *testing.T) {
	if os.Getenv("RDMANET_TEST_SOAK") == "" {
		t.Skip("set RDMANET_TEST_SOAK=1 to run this")
	}
}

// A shell runs commands in a folder, with further variables in their environment.
type shell struct {
	*testing.T
	dir string
	env []string
}

func (s shell) with(variables ...string) shell {
	s.env = append(s.env[:len(s.env):len(s.env)], variables...)
	return s
}

func (s shell) command(name string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	s.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, name, args...)
	if name == "rdmago" {
		cmd.Path, cmd.Err = os.Executable()
	}
	cmd.Dir, cmd.WaitDelay = s.dir, time.Second
	cmd.Env = append(cmd.Environ(), s.env...)
	return cmd
}

// run returns the output of a command that must succeed.
func (s shell) run(name string, args ...string) string {
	s.Helper()
	out, err := s.command(name, args...).CombinedOutput()
	if err != nil {
		s.Fatalf("%s %s %q: %v\n%s", s.env, name, args, err, out)
	}
	return strings.TrimSpace(string(out))
}

// prints checks that a command succeeds, and that its output ends in want.
func (s shell) prints(want, name string, args ...string) {
	s.Helper()
	if got := s.run(name, args...); !strings.HasSuffix(got, want) {
		s.Errorf("%s %s %q printed %q, want %q", s.env, name, args, got, want)
	}
}

// fails checks rdmago's exit code, and that its output contains want.
func (s shell) fails(code int, want string, args ...string) {
	s.Helper()
	cmd := s.command("rdmago", args...)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code || !strings.Contains(string(out), want) {
		s.Errorf("%s rdmago %q: %v\n%s\nwant exit code %d and %q", s.env, args, err, out, code, want)
	}
}

// write makes files in the shell's folder.
func (s shell) write(files map[string]string) {
	for name, text := range files {
		name = filepath.Join(s.dir, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil {
			s.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o777); err != nil {
			s.Fatal(err)
		}
	}
}

// files returns what the shell's folder holds.
func (s shell) files() map[string]string {
	files := map[string]string{}
	err := fs.WalkDir(os.DirFS(s.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(filepath.Join(s.dir, name))
		files[name] = string(text)
		return err
	})
	if err != nil {
		s.Fatal(err)
	}
	return files
}
