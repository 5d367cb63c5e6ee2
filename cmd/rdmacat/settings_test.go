package main

import (
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/settings"
)

func (p *process) withSettings(text string) *process {
	p.Env = append(p.Env, settings.Variable+"="+text)
	return p
}

func TestFlagsWinOverTheVariable(t *testing.T) {
	for line, want := range map[string]settings.Settings{
		"":                                 {Spin: time.Millisecond, KeepAlive: time.Minute, TOS: 8, AckTimeout: time.Second},
		"--spin off --tos=0x68":            {Spin: -1, KeepAlive: time.Minute, TOS: 104, AckTimeout: time.Second},
		"--keepalive 5s --acktimeout 2S":   {Spin: time.Millisecond, KeepAlive: 5 * time.Second, TOS: 8, AckTimeout: 2 * time.Second},
		"--outage off":                     {Spin: time.Millisecond, KeepAlive: time.Minute, TOS: 8, AckTimeout: time.Second, OutageTimeout: -1},
		"--share off":                      {Spin: time.Millisecond, KeepAlive: time.Minute, TOS: 8, AckTimeout: time.Second, DisableSharing: true},
		"--tos 0 --spin default --log off": {KeepAlive: time.Minute, AckTimeout: time.Second},
	} {
		t.Setenv(settings.Variable, "spin=1ms,keepalive=1m,tos=8,acktimeout=1s")
		o, err := parseOptions(strings.Fields(line + " a 1"))
		must(t, err)
		must(t, o.overrides.apply())
		if got, err := settings.Parse(os.Getenv(settings.Variable)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v; want %+v", line, got, err, want)
		}
	}
}

// The log shows that the library itself gets the flags. It tells of a peer's reset.
func TestLogFlagReachesTheLibrary(t *testing.T) {
	for _, c := range []struct {
		variable, flags string
		logs            bool
	}{
		{"", "", false},
		{"log=debug", "", true},
		{"log=debug", "-v", true},
		{"log=off", "--log debug", true},
		{"log=debug", "--log off", false},
	} {
		p := rdmacat(t, append(strings.Fields(c.flags), "-l", soft.anyPort())...).withSettings(c.variable)
		resetConn(t, connect(t, p.listening()))
		if said := p.exits(exitFailure).errOut.String(); strings.Contains(said, "\trdmanet\t") != c.logs {
			t.Errorf("%+v: stderr has:\n%s", c, said)
		}
	}
}

func TestBadVariable(t *testing.T) {
	const bad = "tos=8,spinn=1us"
	rdmacat(t, "-l", tcp.anyPort()).withSettings(bad).start().exits(exitUsage, `RDMANET: "spinn=1us": unknown key`)
	rdmacat(t, "--help").withSettings(bad).start().exits(0)
	report := rdmacat(t, "--doctor").withSettings(bad).start().exits(exitFailure, "settings").out.String()
	if !strings.Contains(report, `failed   settings    RDMANET: "spinn=1us"`) {
		t.Errorf("the doctor said:\n%s", report)
	}
}
