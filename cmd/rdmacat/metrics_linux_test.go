package main

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/rdmanet/rdmanet/internal/status"
)

func wantLines(t *testing.T, text string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if strings.Count(text, "\n"+line+"\n") != 1 {
			t.Errorf("want %q once in:\n%s", line, text)
		}
	}
}

func TestMetricsOfAnotherProcess(t *testing.T) {
	inOwnNetwork(t, func(t *testing.T) {
		service := newServer(t, tcp)
		relay := rdmacat(t, "-l", soft.anyPort(), "--forward", service.url).rename(`a"b\c`)
		client := connect(t, relay.listening())
		say(t, service.accept(), "hello")
		hear(t, client, "hello")
		accepted := fmt.Sprintf(`rdmanet_accepted_total{pid="%d",process="a\"b\\c"} 1`, relay.Process.Pid)
		wantLines(t, rdmacat(t, "metrics").start().exits(0).out.String(), "# TYPE rdmanet_accepted_total counter", accepted)

		exporter := rdmacat(t, "metrics", "-v", "--http", "127.0.0.1:0").start()
		response, err := http.Get(exporter.errOut.await(t, `listening on (\S+)`)[1] + "/metrics")
		must(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		must(t, err)
		wantLines(t, string(body), accepted)
		must(t, exporter.Process.Signal(syscall.SIGTERM))
		exporter.exits(0)
	})
}

// Without the setting, a process that has only TCP connections has no socket to be asked on.
func TestMetricsOnKeepsAProcessAnswering(t *testing.T) {
	inOwnNetwork(t, func(t *testing.T) {
		for setting, want := range map[string]bool{"metrics=on": true, "metrics=off": false} {
			p := rdmacat(t, "-l", tcp.anyPort()).withSettings(setting)
			p.listening()
			text := rdmacat(t, "metrics").start().exits(0).out.String()
			if got := strings.Contains(text, fmt.Sprintf(`{pid="%d"`, p.Process.Pid)); got != want {
				t.Errorf("with %s, the metrics are:\n%s", setting, text)
			}
		}
	})
}

func TestTwoRepliesOfOneProcessAreAddedUp(t *testing.T) {
	m := &status.Metrics{Open: 2, Fallbacks: status.Fallbacks{Refused: 3}}
	wantLines(t, formatMetrics([]status.Reply{{Metrics: m}, {}, {Metrics: m}}),
		`rdmanet_open_connections{pid="0",process=""} 4`, `rdmanet_fallbacks_total{pid="0",process="",reason="refused"} 6`)
}
