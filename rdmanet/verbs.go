package rdmanet

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/rdmanet/rdmanet/internal/meeting"
	"github.com/rdmanet/rdmanet/internal/settings"
	"github.com/rdmanet/rdmanet/internal/stream"
)

// verbsEngine returns the engine of one dial or listener on "verbs", and its transport.
func verbsEngine(device string) (*stream.Engine, *meeting.Transport, error) {
	only, err := settings.ParseDevices(device)
	if err != nil {
		return nil, nil, fmt.Errorf("Config.Device is %q: %w", device, err)
	}
	transport := &meeting.Transport{Only: only}
	return engines[familyVerbs].With(transport), transport, nil
}

// dialVerbs dials remote, by another path if the first carries nothing.
func (a addrDialer) dialVerbs(ctx context.Context, remote netip.AddrPort) (stream.Pending, error) {
	engine, transport, err := verbsEngine(a.device)
	if err != nil {
		return stream.Pending{}, err
	}
	var pending stream.Pending
	err = transport.DialEachPath(ctx, func() (err error) {
		pending, err = engine.Dial(ctx, a.local, remote, a.cfg)
		return err
	})
	return pending, err
}
