package policy

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/settings"
	"github.com/rdmanet/rdmanet/internal/transport/meeting"
)

// verbsEngine returns the engine of one dial or listener on "verbs", and its transport.
// Dials that may use different ports have different scopes, and so share no trunk.
func verbsEngine(device string) (*engine.Engine, *meeting.Transport, error) {
	only, err := settings.ParseDevices(device)
	if err != nil {
		return nil, nil, fmt.Errorf("Config.Device is %q: %w", device, err)
	}
	transport := &meeting.Transport{Only: only}
	scope := string(familyVerbs)
	if len(only) > 0 {
		scope += " " + only.String()
	}
	return engines[familyVerbs].With(transport, scope), transport, nil
}

// dialVerbs dials remote, by another path if the first carries nothing.
func (a addrDialer) dialVerbs(ctx context.Context, remote netip.AddrPort) (engine.Pending, error) {
	eng, transport, err := verbsEngine(a.device)
	if err != nil {
		return engine.Pending{}, err
	}
	var pending engine.Pending
	err = transport.DialEachPath(ctx, func() (err error) {
		pending, err = eng.Dial(ctx, a.local, remote, a.cfg)
		return err
	})
	return pending, err
}
