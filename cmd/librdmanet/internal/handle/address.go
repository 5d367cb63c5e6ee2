package handle

import (
	"cmp"
	"fmt"
	"net"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/policy"
	"github.com/rdmanet/rdmanet/internal/settings"
)

// withScheme checks the form of an address, and gives it a scheme if it has none.
func withScheme(op, address string) (string, error) {
	env, err := settings.FromEnv()
	if err != nil {
		return "", failure(syscall.EINVAL, op+": "+err.Error())
	}
	network, hostport, err := policy.SplitAddress(address)
	if err == nil {
		_, _, err = net.SplitHostPort(hostport)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", op, err)
	}
	return cmp.Or(network, env.Network, "auto") + "://" + hostport, nil
}
