package cm

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
)

func TestLeadsHome(t *testing.T) {
	gid := func(s string) [16]byte { return netip.MustParseAddr(s).As16() }
	own := func(a netip.Addr) bool { return a == netip.MustParseAddr("192.0.2.3") }
	for _, c := range []struct {
		name                string
		remoteGID           string
		localLID, remoteLID uint16
		want                bool
	}{
		{"RoCE, the same address", "192.0.2.1", 1, 2, true},
		{"RoCE, another of ours", "192.0.2.3", 0, 0, true},
		{"RoCE, another host", "192.0.2.2", 0, 0, false},
		{"InfiniBand, the same port", "192.0.2.1", 5, 5, true},
		{"InfiniBand, our GID from another LID", "192.0.2.1", 5, 6, false},
		{"InfiniBand, a GID that looks like our address", "192.0.2.3", 5, 5, false},
	} {
		path := ibverbs.Path{RoCE: strings.HasPrefix(c.name, "RoCE"), LocalGID: gid("192.0.2.1"), RemoteGID: gid(c.remoteGID), LocalLID: c.localLID, RemoteLID: c.remoteLID}
		if got := leadsHome(path, own); got != c.want {
			t.Errorf("%s: got %v", c.name, got)
		}
	}
}
