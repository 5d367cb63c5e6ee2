package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func contestsOf(t *testing.T, flags string) ([]contest, error) {
	t.Helper()
	var c choice
	f := pflag.NewFlagSet("bench", pflag.ContinueOnError)
	c.addFlags(f)
	if err := f.Parse(strings.Fields(flags)); err != nil {
		t.Fatal(err)
	}
	return c.contests()
}

func TestFlagsChooseContests(t *testing.T) {
	for flags, want := range map[string]string{
		"--set dials --work Echo --conns 64 --with rdmanet,rstream,tcp --rounds 1": "Echo/size=64/conns=64 [rdmanet tcp] 1 1s",
		"--work HTTP --conns 1 --rate 10 --with tcp --time 2s":                     "HTTP/size=1024/conns=1/rate=10 [tcp] 5 2s",
		"--set dials --set busy":     "PingPong/size=64/conns=1/busy=2 [rdmanet soft tcp] 5 1s",
		"--set idle --with soft,tcp": "Idle/size=1/conns=10000 [soft tcp] 1 30s",
	} {
		all, err := contestsOf(t, flags)
		if err != nil || len(all) != 1 {
			t.Errorf("%s: got %v, %v", flags, all, err)
		} else if c := all[0]; fmt.Sprint(c.work, c.with, c.rounds, c.work.Length) != want {
			t.Errorf("%s: got %+v; want %s", flags, c, want)
		}
	}
	for name := range sets {
		if _, err := contestsOf(t, "--set "+name); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestWrongFlagsAreRefused(t *testing.T) {
	for _, flags := range []string{
		"--set none", "--work None", "--with none", "--work Echo --conns 0", "--work Echo --sizes 0",
		"--work Stream --rate 1", "--work FirstDial --rate 1", "--work Read --with tcp", "--rounds -1", "--time -1s", "--pairs -1",
	} {
		if all, err := contestsOf(t, flags); err == nil {
			t.Errorf("%s gave %v", flags, all)
		}
	}
}
