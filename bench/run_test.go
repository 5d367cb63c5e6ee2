package main

import (
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// TestMain lets the test binary be the workers too.
func TestMain(m *testing.M) {
	if isWorker() {
		if err := runWorker(); err != nil {
			log.Fatal(err)
		}
		return
	}
	*settle = 0
	m.Run()
}

// loopbackFarEnd serves one client for the length of the test.
func loopbackFarEnd(t *testing.T) *farEnd {
	t.Setenv("GORACE", os.Getenv("GORACE")+" atexit_sleep_ms=0") // or each worker waits a second as it exits
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	served := make(chan error, 1)
	go func() { served <- serveClient(ln) }()
	far, err := dialFarEnd("127.0.0.1", ln.Addr().(*net.TCPAddr).Port)
	if err != nil {
		t.Fatal(err)
	}
	far.nextPort = func() int { return 0 }
	t.Cleanup(func() {
		if err := errors.Join(far.session.Close(), <-served); err != nil {
			t.Error(err)
		}
	})
	return far
}

// runOnSoft does one short run of the one work that the flags choose.
func runOnSoft(t *testing.T, flags string) *series {
	t.Helper()
	contests, err := contestsOf(t, "--with soft --rounds 1 --time 10ms "+flags)
	if err != nil {
		t.Fatal(err)
	}
	table, err := compare(loopbackFarEnd(t), contests)
	if err != nil {
		t.Fatal(err)
	}
	return table[0][0]
}

func TestEachWorkMeetsItsFarEnd(t *testing.T) {
	for flags, want := range map[string]unit{
		"PingPong --sizes 64 --conns 2":                      medianNs,
		"PingPong --sizes 64 --conns 1 --busy 2":             medianNs,
		"Stream --sizes 1 --conns 1":                         mbPerSec,
		"Stream --sizes 100000 --conns 2":                    mbPerSec,
		"Stream --sizes 100000 --conns 2 --with soft-region": mbPerSec,
		"Copy --sizes 1 --conns 1":                           mbPerSec,
		"Copy --sizes 100000 --conns 2":                      mbPerSec,
		"Echo --conns 2":                                     farPrefix + "frames/op",
		"Echo --conns 4 --rate 100":                          p99Ns,
		"Echo --conns 2 --pairs 2":                           opsPerSec,
		"Echo --conns 2 --neighbours":                        farPrefix + tcpEchoP99,
		"HTTP --conns 2":                                     farPrefix + allocsPerOp,
		"GRPC --conns 2":                                     opsPerSec,
		"Dial --conns 2":                                     opsPerSec,
		"FirstDial --conns 3":                                medianNs,
		"EchoUnderStreams --conns 1":                         streamsMBPerSec,
		"Read --sizes 192 --conns 1":                         medianNs,
		"FetchAdd --conns 1":                                 medianNs,
		"Write --sizes 1048576 --conns 1":                    mbPerSec,
		"Idle --conns 2":                                     goroutines,
		"Closed --conns 2":                                   goroutines,
	} {
		t.Run(flags, func(t *testing.T) {
			if r := runOnSoft(t, "--work "+flags).results[0]; r.ops < 1 || r.figures[want] <= 0 {
				t.Errorf("got %+v; want a positive %s", r, want)
			}
		})
	}
}

func TestStreamsShareTheTrunkOfTheEcho(t *testing.T) {
	if got := runOnSoft(t, "--work EchoUnderStreams --conns 1").median(trunks); got != 1 {
		t.Errorf("got %v trunks; want one", got)
	}
}

func TestBothEndsAreProfiled(t *testing.T) {
	*profileDir = t.TempDir()
	defer func() { *profileDir = "" }()
	runOnSoft(t, "--work Echo --conns 1")
	for _, end := range []string{"near", "far"} {
		if profile, err := os.ReadFile(filepath.Join(*profileDir, "Echo-size64-conns1-soft-"+end+"-1.1.prof")); len(profile) == 0 {
			t.Errorf("the %s end has no profile: %v", end, err)
		}
	}
}

func TestBaselineRunsAtBothEndsFromItsOwnProgram(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the stand-in for the baseline is a shell script")
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	starts := filepath.Join(t.TempDir(), "starts")
	script := fmt.Sprintf("#!/bin/sh\necho started >>%q\nexec %q\n", starts, self)
	if err := os.WriteFile(self+baselineSuffix, []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	defer os.Remove(self + baselineSuffix)
	runOnSoft(t, "--work Echo --conns 1 --with soft,soft-baseline")
	if got, err := os.ReadFile(starts); string(got) != "started\nstarted\n" {
		t.Errorf("got %q, %v; want one start for each end", got, err)
	}
}

func TestFarEndRefusesAnUnknownWork(t *testing.T) {
	_, err := contenders["soft"].run(loopbackFarEnd(t), &series{work: work{Kind: "None"}, name: "soft"})
	if err == nil || !strings.Contains(err.Error(), "does not do") {
		t.Errorf("got %v", err)
	}
}
