package policy

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

var errNoTransport = errors.New("the test's transport dials nothing")

// A recorder is a transport that only notes where it was to dial.
type recorder struct {
	fabric.Transport
	remotes []netip.AddrPort
}

func (r *recorder) Dial(_ context.Context, _, remote netip.AddrPort, _ fabric.Options) (fabric.Endpoint, error) {
	r.remotes = append(r.remotes, remote)
	return nil, errNoTransport
}

func TestAnIPAddressComesToWhatTheResolverSays(t *testing.T) {
	for _, version := range []string{"", "4", "6"} {
		for _, hostport := range []string{
			"192.0.2.1:80", "192.0.2.1:080", "[::ffff:192.0.2.1]:80", "[2001:db8::1]:0", "[fe80::1%lo]:80",
		} {
			target := target{version: version, hostport: hostport}
			ips, port, err := target.resolve(t.Context(), net.DefaultResolver)
			addr, ok := target.literal()
			if ok != (err == nil) || ok && (addr.Port() != port || !slices.Equal(ips, []netip.Addr{addr.Addr()})) {
				t.Errorf("%+v is %v, %v, and resolves to %v, %d, %v", target, addr, ok, ips, port, err)
			}
		}
	}
}

func TestAWildcardIsDialledAsLoopback(t *testing.T) {
	for hostport, want := range map[string]string{"0.0.0.0:80": "127.0.0.1:80", "[::]:80": "[::1]:80", ":80": "127.0.0.1:80"} {
		r := new(recorder)
		t.Cleanup(SetTransport("rdma", r))
		if _, err := (Dialer{}).Dial(t.Context(), "rdma", hostport); !errors.Is(err, errNoTransport) || r.remotes[0].String() != want {
			t.Errorf("%s went to %v: %v", hostport, r.remotes, err)
		}
	}
}

func TestFindingAnIPAddressAllocatesNothing(t *testing.T) {
	var d Dialer
	allocations := testing.AllocsPerRun(100, func() {
		var one [1]netip.AddrPort
		target, _ := parseTarget("tcp", "rdma://192.0.2.1:80", "")
		if _, remotes, err := d.endpoints(t.Context(), target, one[:0]); err != nil || len(remotes) != 1 {
			t.Fatal(len(remotes), err)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestDisableSharingReachesTheEngine(t *testing.T) {
	for variable, want := range map[string]bool{"": false, "share=on": false, "share=off": true} {
		t.Cleanup(SetEnvironment(variable))
		for _, field := range []bool{false, true} {
			cfg := Config{DisableSharing: field}.WithEnvironment()
			if got, err := cfg.engineConfig(); err != nil || got != (engine.Config{DisableSharing: want || field}) {
				t.Errorf("%q with the field %v gives %+v, %v", variable, field, got, err)
			}
		}
	}
}
