package rdmanet

import (
	"cmp"
	"net"
	"net/netip"

	"github.com/rdmanet/rdmanet/internal/autotcp"
)

func init() {
	autotcp.ListenRDMA = func(version string, addr netip.AddrPort) (net.Listener, error) {
		t, err := parseTarget(string(familyAuto)+version, addr.String(), "")
		var lc ListenConfig
		if err = cmp.Or(lc.applyEnvironment(), err); err != nil {
			return nil, err
		}
		l, err := lc.listenEngine(t, addr)
		if err != nil {
			return nil, err
		}
		return l, nil
	}
}
