package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"

	"github.com/rdmanet/rdmanet/internal/rdmago/goroot"
)

// goEnv is the part of `go env -json` that rdmago uses.
type goEnv struct {
	goroot.Toolchain
	GOOS, GOCACHE, GOTOOLCHAIN, CC string
	CGO_ENABLED, CGO_LDFLAGS       string //nolint:revive // the names of the variables
}

// readGoEnv describes the toolchain that the go command would choose for line, and
// has that downloaded if need be.
func readGoEnv(line commandLine) (goEnv, error) {
	if !line.namesVersion() {
		return runGoEnv(line.flags["C"])
	}
	// The go.mod and go.work of the current folder do not count here, but the go.mod
	// of the named module does. A dry run says whether that needs another toolchain.
	const outsideModules = "/"
	env, err := runGoEnv(outsideModules, "GOWORK=off")
	if err != nil || env.GOTOOLCHAIN == "local" {
		return env, err
	}
	// If the dry run fails, so will the real one, which then reports it.
	out, _ := goCommand(line.flags["C"], "install", "-n", line.target).CombinedOutput()
	if found := switching.FindSubmatch(out); found != nil {
		fmt.Fprintf(os.Stderr, "%s\n", found[0])
		return runGoEnv(outsideModules, "GOWORK=off", "GOTOOLCHAIN="+string(found[1]))
	}
	return env, nil
}

var switching = regexp.MustCompile(`(?m)^go: .*; switching to (go\S+)$`)

// runGoEnv runs `go env` in dir, with further variables in its environment.
func runGoEnv(dir string, variables ...string) (goEnv, error) {
	cmd := goCommand(dir, "env", "-json", "GOROOT", "GOVERSION", "GOARCH", "GOEXPERIMENT", "GOFLAGS", "GOPROXY",
		"GOOS", "GOCACHE", "GOTOOLCHAIN", "CC", "CGO_ENABLED", "CGO_LDFLAGS")
	cmd.Env = append(cmd.Environ(), variables...)
	cmd.Stderr = os.Stderr
	var env goEnv
	out, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(out, &env)
	}
	if err != nil {
		return env, fmt.Errorf("running go env: %w", err)
	}
	return env, nil
}

func goCommand(dir string, args ...string) *exec.Cmd {
	cmd := exec.Command("go", args...)
	cmd.Dir = dir
	return cmd
}
