// Rdmago builds Go programs whose TCP connections go over RDMA, from unchanged source.
//
//	rdmago build|install|run|test [the go command's flags and arguments]
//
// It runs the go command with a copy of GOROOT in which package net calls rdmanet.
// The variable RDMANET sets up the resulting program. See docs/rdmago.md.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/rdmago/goroot"
	// With this, `go install` leaves the library's dependencies in the module
	// cache, so that rdmago then works offline.
	_ "github.com/rdmanet/rdmanet/internal/rdmago/nethook"
)

const usage = `rdmago builds Go programs whose TCP connections go over RDMA, from unchanged source.

Usage:

	rdmago build   [flags] [packages]
	rdmago install [flags] [packages]
	rdmago run     [flags] package [arguments]
	rdmago test    [flags] [packages] [flags]
	rdmago version

The flags and arguments are the go command's: see "go help build".
It needs Linux as the target, cgo, and one of ` + goroot.Supported + `.

The variable RDMANET sets up a program when it runs:

	RDMANET=network=auto                  RDMA where both ends have it, or else TCP (the default)
	RDMANET=network=rdma,only=:4222       RDMA on one port, and TCP on all others
	RDMANET=log=info                      say which connections use RDMA, and why others do not
`

// version is set by scripts/release.
var version string

func main() {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		version = info.Main.Version
	}
	line := parseCommandLine(os.Args[1:])
	switch line.command {
	case "build", "install", "run", "test":
		// Only a failure returns. Otherwise this process becomes the go command, so
		// its exit code and its signals are the go command's own.
		fmt.Fprintln(os.Stderr, "rdmago:", execGo(line))
		os.Exit(1)
	case "version", "-version", "--version":
		fmt.Printf("rdmago %s (for %s)\n", version, goroot.Supported)
	case "help", "-h", "-help", "--help":
		fmt.Print(usage)
	case "":
		fmt.Fprint(os.Stderr, usage)
		os.Exit(2)
	default:
		fmt.Fprintf(os.Stderr, "rdmago: unknown command %q. It has build, install, run and test; use go itself for the others.\n", line.command)
		os.Exit(2)
	}
}

// execGo replaces this process with the go command, working in the patched GOROOT.
func execGo(line commandLine) error {
	env, err := readGoEnv(line)
	if err != nil {
		return err
	}
	line.addGOFLAGS(env.GOFLAGS)
	if err := checkBuild(env, line); err != nil {
		return err
	}
	root, err := goroot.Prepare(env.Toolchain, filepath.Join(env.GOCACHE, "rdmago"))
	if err != nil {
		return err
	}
	line.addTags(version)
	if err := redirectOverlay(&line, env.GOROOT, root); err != nil {
		return err
	}
	// The toolchain has been chosen. A switch to another would leave out the hooks.
	if err := errors.Join(os.Setenv("GOROOT", root), os.Setenv("GOTOOLCHAIN", "local")); err != nil {
		return err
	}
	program := filepath.Join(root, "bin", "go")
	return fmt.Errorf("running %s: %w", program, syscall.Exec(program, append([]string{program}, line.args...), os.Environ()))
}

// checkBuild refuses a build whose result could use only TCP.
func checkBuild(env goEnv, line commandLine) error {
	switch {
	case env.GOOS != "linux":
		return fmt.Errorf("GOOS is %s, and RDMA needs linux. Build with GOOS=linux, or use go itself for a program that has only TCP", env.GOOS)
	case env.CGO_ENABLED != "1":
		return fmt.Errorf("cgo is off, and RDMA needs it. Install a C compiler for linux/%s (CC is %s), and set CGO_ENABLED=1", env.GOARCH, env.CC)
	case line.flags["compiler"] != "" && line.flags["compiler"] != "gc":
		return fmt.Errorf("-compiler=%s has its own package net, which rdmago cannot change. Leave the flag out", line.flags["compiler"])
	case linksStatically(line.flags["ldflags"]) || linksStatically(env.CGO_LDFLAGS):
		return errors.New("a program linked with -static cannot load the RDMA libraries. Remove -static from -ldflags and CGO_LDFLAGS")
	case !filepath.IsAbs(env.GOCACHE):
		return fmt.Errorf("GOCACHE is %q. Set it to the absolute path of a folder for Go's build cache", env.GOCACHE)
	}
	return nil
}

func linksStatically(flags string) bool {
	for word := range strings.FieldsFuncSeq(flags, func(r rune) bool { return strings.ContainsRune(" \t=\"'", r) }) {
		if word == "-static" || word == "--static" || word == "-static-pie" {
			return true
		}
	}
	return false
}
