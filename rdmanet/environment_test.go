package rdmanet_test

import (
	"context"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
	"github.com/rdmanet/rdmanet/rdmanet"
)

// An optionsRecorder keeps the options of the last dial or listen.
type optionsRecorder struct {
	fabric.Transport
	last fabric.Options
}

func (r *optionsRecorder) Dial(ctx context.Context, local, remote netip.AddrPort, opts fabric.Options) (fabric.Endpoint, error) {
	r.last = opts
	return r.Transport.Dial(ctx, local, remote, opts)
}

func (r *optionsRecorder) Listen(addr netip.AddrPort, opts fabric.Options) (fabric.Listener, error) {
	r.last = opts
	return r.Transport.Listen(addr, opts)
}

func TestEnvironmentFillsZeroFields(t *testing.T) {
	recorder := &optionsRecorder{Transport: sim.New(sim.Config{})}
	t.Cleanup(rdmanet.SetTransport("sim", recorder))
	t.Cleanup(rdmanet.SetEnvironment("keepalive=7s,tos=0x68,acktimeout=2s,spin=off,share=off,network=tcp,only=:1"))
	own := rdmanet.Config{KeepAlive: time.Minute, TOS: 4, AckTimeout: time.Second, Spin: time.Microsecond, DisableSharing: true}
	for given, want := range map[rdmanet.Config]rdmanet.Config{
		{}:  {KeepAlive: 7 * time.Second, TOS: 0x68, AckTimeout: 2 * time.Second, Spin: -1, DisableSharing: true},
		own: own,
	} {
		check := func(call string) {
			if o := recorder.last; o.KeepAlive != want.KeepAlive || o.TOS != want.TOS || o.AckTimeout != want.AckTimeout {
				t.Errorf("%s with %+v used %+v", call, given, o)
			}
		}
		ln := simT.listen(t, rdmanet.ListenConfig{Config: given})
		check("Listen")
		dial(t, rdmanet.Dialer{Config: given}, "sim", ln.Addr().String())
		check("Dial")
		if got := given.WithEnvironment(); got != want {
			t.Errorf("%+v became %+v", given, got)
		}
	}
}

func TestBadEnvironmentFailsEveryNetwork(t *testing.T) {
	t.Cleanup(rdmanet.SetEnvironment("log=info,spinn=off"))
	for _, network := range []string{"rdma", "soft", "auto", "tcp"} {
		_, dialErr := rdmanet.Dial(network, "127.0.0.1:0")
		_, listenErr := rdmanet.Listen(network, "127.0.0.1:0")
		for _, err := range []error{dialErr, listenErr} {
			if err == nil || !strings.Contains(err.Error(), `RDMANET: "spinn=off": unknown key`) {
				t.Errorf("%s: got %v", network, err)
			}
		}
	}
}

func TestEnvironmentOfAProcess(t *testing.T) {
	self, err := os.Executable()
	must(t, err)
	ln := soft.listen(t, rdmanet.ListenConfig{})
	for value, want := range map[string]string{
		" Log = INFO,": `dialled	{"network": "soft"`,
		"log=warn":     "",
		"":             "",
		"tos=300":      `RDMANET: "tos=300"`,
	} {
		var stderr strings.Builder
		cmd := exec.CommandContext(testContext(t), self, "soft://"+ln.Addr().String(), "100")
		cmd.Env = append(os.Environ(), roleVariable+"=write", "GORACE=atexit_sleep_ms=0", "RDMANET="+value)
		cmd.Stderr = &stderr
		err := cmd.Run()
		if got := stderr.String(); !strings.Contains(got, want) || want == "" && got != "" || (err != nil) != (value == "tos=300") {
			t.Errorf("RDMANET=%q: %v, and it printed %q", value, err, got)
		}
	}
}

func TestInfoLogSaysWhatCarriesEachConnection(t *testing.T) {
	t.Cleanup(rdmanet.SetHeadStart(patience))
	autoOver(t, sim.New(sim.Config{}))
	core, logs := observer.New(zap.InfoLevel)
	cfg := rdmanet.Config{Logger: zap.New(core)}
	ln := listen(t, rdmanet.ListenConfig{Config: cfg}, "auto", "127.0.0.1:0")
	exchange(t, dial(t, rdmanet.Dialer{Config: cfg}, "auto", ln.Addr().String()), accept(t, ln))
	exchange(t, dial(t, rdmanet.Dialer{Config: cfg, RDMAAddress: func(string) string { return "" }}, "auto", ln.Addr().String()), accept(t, ln))
	for message, field := range map[string]string{
		"listening": "local", "dialled": "network", "accepted": "network",
		"dialled TCP instead of RDMA": "error", "accepted TCP, which the peer dialled": "remote",
	} {
		if logs.FilterMessage(message).FilterFieldKey(field).Len() != 1 {
			t.Errorf("want one %q with the field %s in %v", message, field, logs.All())
		}
	}
}

func TestInfoLogNamesTheTrunkAndTheStream(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		core, logs := observer.New(zap.InfoLevel)
		tr.pairWith(t, rdmanet.Config{Logger: zap.New(core)})
		dialled, accepted := logs.FilterMessage("dialled").All()[0].ContextMap(), logs.FilterMessage("accepted").All()[0].ContextMap()
		// Each end numbers its own trunks, and here both are in one process.
		if a, b := dialled["trunk"].(uint64), accepted["trunk"].(uint64); a == 0 || b == 0 || a == b {
			t.Errorf("the two ends have the trunks %d and %d", a, b)
		}
		if a, b := dialled["stream"].(uint32), accepted["stream"].(uint32); a != b {
			t.Errorf("the two ends have the streams %d and %d", a, b)
		}
	})
}
