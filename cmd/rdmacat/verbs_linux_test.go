package main

import (
	"os"
	"regexp"
	"testing"
)

// The model's InfiniBand mode is a host on which only verbs works.
func TestInfiniBandWithoutIPoIB(t *testing.T) {
	if os.Getenv("MODELNIC_LINK") == "" {
		t.Skip("this test needs the model NIC's InfiniBand mode; scripts/test runs it there")
	}
	const healthy = `ok +ports +active: model0/1 \(InfiniBand(?s:.*)ok +connection +sent data to this host through model0`
	for _, c := range []struct {
		variable string
		args     []string
		status   int
		prints   string
	}{
		{"", []string{"--doctor"}, exitFailure, `failed +addresses .*\n.*use verbs://(?s:.*)ok +verbs +verbs:// works`},
		{"", []string{"--doctor", "verbs://"}, 0, healthy},
		{"", []string{"--doctor", "VERBS4://192.0.2.1:9000"}, 0, healthy},
		{"", []string{"--doctor", "--network", "verbs", "--device", "model0:2"}, 0, healthy},
		{"network=verbs", []string{"--doctor"}, 0, healthy},
		{"network=verbs,device=mlx5_9", []string{"--doctor"}, exitFailure, `failed +connection .*mlx5_9 matches no usable port.*model0/1`},
	} {
		out := rdmacat(t, c.args...).withSettings(c.variable).start().exits(c.status).out.String()
		if !regexp.MustCompile(c.prints).MatchString(out) {
			t.Errorf("%+v printed:\n%s", c, out)
		}
	}
	rdmacat(t, "-z", "192.0.2.1", "9").start().exits(exitFailure, "no IP address on RDMA port model0/1", "use verbs://")
	rdmacat(t, "-l", "verbs://:0", "--device", "model0:0").start().exits(exitUsage, "a port from 1 to 255")

	l := rdmacat(t, "-v", "-l", "verbs://127.0.0.1:0", "--device", "model0:2")
	rdmacat(t, "--device", "model0:1", l.listening()).reading("hello").start().exits(0)
	l.exits(0, "on model0").printed("hello")
}
