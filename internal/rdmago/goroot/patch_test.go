package goroot

import (
	"bytes"
	"errors"
	gobuild "go/build"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// toolchainWith returns a toolchain that has only this Go's package net, with one change.
func toolchainWith(t *testing.T, file, old, replacement string) Toolchain {
	root := t.TempDir()
	from, to := filepath.Join(gobuild.Default.GOROOT, "src", "net"), filepath.Join(root, "src", "net")
	names, err := filepath.Glob(filepath.Join(from, "*.go"))
	if err = errors.Join(err, os.MkdirAll(to, 0o777)); err != nil {
		t.Fatal(err)
	}
	for _, name := range names {
		text, err := os.ReadFile(name)
		if filepath.Base(name) == file {
			text = bytes.Replace(text, []byte(old), []byte(replacement), 1)
		}
		if err = errors.Join(err, os.WriteFile(filepath.Join(to, filepath.Base(name)), text, 0o666)); err != nil {
			t.Fatal(err)
		}
	}
	return Toolchain{GOROOT: root, GOVERSION: "go1.99.0", GOARCH: "amd64"}
}

func TestUnrecognisedNetIsRefused(t *testing.T) {
	for _, test := range []struct{ file, old, replacement, want string }{
		{"fd_posix.go", "netFD) Read(", "netFD) Receive(", "netFD.Receive uses a socket directly"},
		{"fd_posix.go", "netFD) Write(", "netFD) Write(flags int, ", "netFD.Write is a func(int, []byte)(int, error), not"},
		{"fd_posix.go", "type netFD struct", "type socketFD struct", "no struct netFD"},
		{"tcpsock_posix.go", ") listenTCPProto(", ") listenWith(", "it lacks sysListener.listenTCPProto"},
		{"tcpsock_posix.go", "\nfunc ", "\nnew syntax ", "tcpsock_posix.go:"},
	} {
		cache := t.TempDir()
		_, err := Prepare(toolchainWith(t, test.file, test.old, test.replacement), cache)
		for _, want := range []string{test.want, "go1.99.0", Supported} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
		if left, err := os.ReadDir(cache); err != nil || len(left) > 0 {
			t.Errorf("the cache holds %v (%v)", left, err)
		}
	}
}

func TestOldGoIsRefused(t *testing.T) {
	_, err := patchNet(Toolchain{GOVERSION: "go1.24.9 X:nodwarf5"})
	if err == nil || !strings.Contains(err.Error(), "older than "+oldestGo) {
		t.Errorf("got %v", err)
	}
}

func TestPatchKeepsLineNumbers(t *testing.T) {
	toolchain := toolchainWith(t, "", "", "")
	files, err := patchNet(toolchain)
	if err != nil || files["fd_posix.go"] == nil {
		t.Fatalf("got %d files and %v, want fd_posix.go among them", len(files), err)
	}
	for name, after := range files {
		before, err := os.ReadFile(filepath.Join(toolchain.GOROOT, "src", "net", name))
		if err == nil && bytes.Count(before, []byte("\n")) != bytes.Count(after, []byte("\n")) {
			t.Errorf("the lines of %s have moved", name)
		}
	}
}

func TestTrimSoonRemovesWhatAnInterruptionLeft(t *testing.T) {
	cache := t.TempDir()
	for name, age := range map[string]time.Duration{"copy": 2 * keepUnfinished, unfinishedPrefix + "left": 2 * keepUnfinished, unfinishedPrefix + "new": 0} {
		dir := filepath.Join(cache, name)
		if err := errors.Join(os.Mkdir(dir, 0o777), os.Chtimes(dir, time.Time{}, time.Now().Add(-age))); err != nil {
			t.Fatal(err)
		}
	}
	trim(cache)
	if left, err := os.ReadDir(cache); err != nil || len(left) != 2 || left[0].Name() != "copy" || left[1].Name() != unfinishedPrefix+"new" {
		t.Errorf("the cache holds %v (%v)", left, err)
	}
}

func TestTrimRemovesOnlyUnusedCopies(t *testing.T) {
	cache := t.TempDir()
	used, unused := filepath.Join(cache, "used"), filepath.Join(cache, "unused")
	users := t.TempDir() // what a copy links to
	err := errors.Join(os.Mkdir(used, 0o777), os.Mkdir(unused, 0o777), os.WriteFile(filepath.Join(users, "go"), nil, 0o666),
		os.Symlink(users, filepath.Join(unused, "bin")), os.Chtimes(unused, time.Time{}, time.Now().Add(-keepUnused-time.Hour)))
	if err != nil {
		t.Fatal(err)
	}
	trim(cache)
	if left, err := os.ReadDir(cache); err != nil || len(left) != 1 || left[0].Name() != "used" {
		t.Errorf("the cache holds %v (%v)", left, err)
	}
	if _, err := os.Stat(filepath.Join(users, "go")); err != nil {
		t.Error(err)
	}
}
