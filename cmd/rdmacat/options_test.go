package main

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestAddresses(t *testing.T) {
	for line, want := range map[string]string{
		"node7:9000":              "rdma node7:9000",
		"node7 9000":              "rdma node7:9000",
		"AUTO://node7 22":         "auto node7:22",
		"auto://::1 22":           "auto [::1]:22",
		"soft://[::1]/ 22":        "soft [::1]:22",
		"Soft://node7:9000/":      "soft node7:9000",
		"-n fe80::1%ib0 1":        "rdma [fe80::1%ib0]:1",
		"-4 node7 9000":           "rdma4 node7:9000",
		"-6 tcp6://node7:1":       "tcp6 node7:1",
		"-l 9000":                 "rdma :9000",
		"-lkp 9000":               "rdma :9000",
		"-l soft://9000":          "soft :9000",
		"-l soft://:9000":         "soft :9000",
		"-l soft:// 9000":         "soft :9000",
		"-l 10.0.0.1 9000":        "rdma 10.0.0.1:9000",
		"-l -p 9000 10.0.0.1":     "rdma 10.0.0.1:9000",
		"-l -s ::1 -6 tcp://9000": "tcp6 [::1]:9000",

		"-l unix:///run/a.sock --forward b:1":   "unix /run/a.sock",
		"-l UNIX:/run/a:1 --forward b:1":        "unix /run/a:1",
		"-4nl unix://9000 --forward 10.0.0.1:1": "unix 9000",
		"-l unix://@a --forward unix://b":       "unix @a",
		"unix:9000":                             "rdma unix:9000",

		"--network Auto node7 22":      "auto node7:22",
		"--network soft -4l 9000":      "soft4 :9000",
		"--network soft tcp://node7:1": "tcp node7:1",

		"doctor 9000":          "rdma doctor:9000",
		"metrics 9000":         "rdma metrics:9000",
		"connections 9000":     "rdma connections:9000",
		"connections http":     "rdma connections:http",
		"connections:9000":     "rdma connections:9000",
		"-lp 9000 connections": "rdma connections:9000",

		"selftest 9000":        "rdma selftest:9000",
		"selftest:9000":        "rdma selftest:9000",
		"-l selftest 9000":     "rdma selftest:9000",
		"-lp 9000 selftest":    "rdma selftest:9000",
		"rdma://selftest 9000": "rdma selftest:9000",
		"-l -- selftest 9000":  "rdma selftest:9000",
	} {
		o, err := parseOptions(strings.Fields(line))
		if err != nil {
			t.Errorf("%s: %v", line, err)
		} else if got := o.address.network + " " + o.address.hostport; got != want || o.selftest {
			t.Errorf("%s: got %s, want %s; selftest is %v", line, got, want, o.selftest)
		}
	}
}

func TestSelftestAddresses(t *testing.T) {
	for line, want := range map[string]string{
		"selftest":                "rdma 127.0.0.1:18520",
		"selftest -6 soft://":     "soft6 [::1]:18520",
		"selftest node7":          "rdma node7:18520",
		"selftest selftest":       "rdma selftest:18520",
		"selftest 2001:db8::1":    "rdma [2001:db8::1]:18520",
		"selftest soft://node7":   "soft node7:18520",
		"-v selftest node7 9000":  "rdma node7:9000",
		"selftest node7:9000":     "rdma node7:9000",
		"selftest -l":             "rdma :18520",
		"-l selftest":             "rdma :18520",
		"selftest -l soft://":     "soft :18520",
		"selftest -l 9000":        "rdma :9000",
		"selftest -lp 9000":       "rdma :9000",
		"selftest -l 10.0.0.1":    "rdma 10.0.0.1:18520",
		"selftest -l -s 10.0.0.1": "rdma 10.0.0.1:18520",
	} {
		o, err := parseOptions(strings.Fields(line))
		if err != nil {
			t.Errorf("%s: %v", line, err)
		} else if got := o.address.network + " " + o.address.hostport; got != want || !o.selftest {
			t.Errorf("%s: got %s, want %s; selftest is %v", line, got, want, o.selftest)
		}
	}
}

func TestBadUsage(t *testing.T) {
	for line, want := range map[string]string{
		"":                          "missing address",
		"-l":                        "missing port",
		"node7":                     "missing port",
		"node7:":                    "missing port",
		"node7 70000":               "invalid port",
		"node7 0":                   "port 0",
		"node7:1 2":                 "two ports",
		"a 1 2":                     "unexpected argument",
		"http://node7:80":           "http",
		"-n node7 1":                "-n forbids",
		"-4 -6 a 1":                 "-4 does not go with -6",
		"-4 soft6://a:1":            "-4 does not go with soft6",
		"-k a 1":                    "-k needs -l",
		"-lz 1":                     "-z does not go with -l",
		"-l -s a b 1":               "both -s and the address",
		"-p 70000 a 1":              "invalid port",
		"-w soon a 1":               "number of seconds",
		"-w NaN a 1":                "number of seconds",
		"-w -1 a 1":                 "negative",
		"-u a 1":                    "unknown shorthand",
		"--json a 1":                "--json needs",
		"a:1 --forward b:1":         "--forward needs -l",
		"-l 1 --forward=":           "",
		"-l 1 --forward b":          "missing port",
		"-l 1 --forward b:1 -q 1":   "-q does not go with --forward",
		"-l 1 --allow node7":        "want an IP address",
		"-l 1 --allow=":             "--allow is empty",
		"--doctor --devices":        "does not go with",
		"--doctor a b":              "at most one",
		"--devices a":               "no argument",
		"--bench --duration 0 a:1":  "positive",
		"-N --no-half-close a:1":    "-N does not go with",
		"--bench -l 1 --duration 1": "does not go with -l",
		"selftest tcp://a":          "rdma, verbs or soft, not tcp",
		"selftest -lk":              "-k does not go with selftest",
		"selftest --bench a":        "--bench does not go with selftest",
		"selftest -p 1 a":           "-p needs -l",
		"selftest a 1 2":            "unexpected argument",

		"--spin 50 a 1":        "needs a unit",
		"--tos 1,2 a 1":        "0 to 255",
		"--log=info,tos=1 a 1": `"--log"`,
		"--network udp a 1":    "want auto",
		"--devices --tos 8":    "--tos does not go with --devices",

		"doctor":                                 "say rdmacat --doctor",
		"doctor --json node7":                    "say rdmacat --doctor",
		"devices":                                "say rdmacat --devices",
		"metrics --json":                         "--json does not go with metrics",
		"--http :1 a 1":                          "--http needs metrics",
		"connections -l":                         "-l does not go with connections",
		"-- connections":                         "missing port",
		"unix:///a":                              "needs -l and --forward",
		"selftest unix:///a":                     "not unix",
		"-l 1 --forward unix://":                 "missing path",
		"-l 1 --forward /run/a":                  "unix:///run/a",
		"-l 1 --forward unix:a.sock":             "unix://a.sock",
		"-l 1 --forward unix:@a":                 "unix://@a",
		"-l unix:///a 1 --forward b:1":           "has no port",
		"-l unix:///a -s ::1 --forward b:1":      "-s does not go with",
		"-l unix:///a --allow ::1 --forward b:1": "--allow does not go with",
		"-l 1 --forward unix://~/a":              "does not expand",

		"-l 1 --forward unix://" + strings.Repeat("a", 108): "has 108 bytes",
	} {
		if _, err := parseOptions(strings.Fields(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", line, err, want)
		}
	}
	rdmacat(t, "node7").start().exits(exitUsage, "missing port", "--help").printed("")
}

func TestTimes(t *testing.T) {
	o, err := parseOptions(strings.Fields("-w 1.5 -q 200ms a 1"))
	if err != nil || o.idle != 1500*time.Millisecond || o.quit != 200*time.Millisecond {
		t.Errorf("got %+v, %v", o, err)
	}
}

func TestAllowList(t *testing.T) {
	o, err := parseOptions(strings.Fields("-l 1 --allow 10.1.2.3/16,192.0.2.1 --allow fe80::/10 --allow ::ffff:172.16.0.0/120"))
	must(t, err)
	for addr, want := range map[string]bool{
		"10.1.9.9": true, "::ffff:10.1.9.9": true, "192.0.2.1": true, "fe80::1%ib0": true, "172.16.0.5": true,
		"10.2.0.1": false, "192.0.2.2": false, "::1": false,
	} {
		if admits(o.allow, netip.MustParseAddr(addr)) != want {
			t.Errorf("admits(%s) is not %v", addr, want)
		}
	}
}

func TestHelpAndVersion(t *testing.T) {
	for flag, want := range map[string]string{"--help": "ProxyCommand='rdmacat auto://%h %p'", "--version": "rdmacat "} {
		if got := rdmacat(t, flag).start().exits(0).out.String(); !strings.Contains(got, want) || strings.Contains(got, "%!") {
			t.Errorf("%s printed:\n%s", flag, got)
		}
	}
}

func TestDoctorStatusFollowsItsReport(t *testing.T) {
	p := rdmacat(t, "--doctor", "--json", "rdma://127.0.0.1:9").start()
	<-p.exited
	var report struct {
		OK     bool
		Checks []check
	}
	must(t, json.Unmarshal([]byte(p.out.String()), &report))
	failed := slices.IndexFunc(report.Checks, func(c check) bool { return c.Status == "failed" })
	if report.OK != (failed < 0) || len(report.Checks) == 0 || len(confirming()) > 1 && !report.OK {
		t.Fatalf("report:\n%s", &p.out)
	}
	if report.OK {
		p.exits(0)
	} else if p.exits(exitFailure, report.Checks[failed].Name); report.Checks[failed].Advice == "" {
		t.Errorf("a failure without advice:\n%s", &p.out)
	}
}

func TestDevices(t *testing.T) {
	var devices []deviceReport
	must(t, json.Unmarshal([]byte(rdmacat(t, "--devices", "--json").start().exits(0).out.String()), &devices))
	if devices == nil {
		t.Error("--devices --json printed no list")
	}
	got := formatDevices([]deviceReport{{"mlx5_0", []portReport{{Number: 1, Transport: "RoCE", State: "ACTIVE", Rate: 100e9,
		Counters: map[string]uint64{"symbol_error": 2, "out_of_buffer": 1, "link_downed": 0, "port_rcv_data": 9, "ack_deferred": 9}}}}})
	if !strings.HasPrefix(got, "mlx5_0/1: RoCE, ACTIVE, 100 Gb/s\n") || !strings.HasSuffix(got, "errors      out_of_buffer=1 symbol_error=2\n") {
		t.Errorf("got:\n%s", got)
	}
}
