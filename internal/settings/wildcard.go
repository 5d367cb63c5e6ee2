package settings

import "slices"

// SelectsEveryHost reports whether port is selected whatever the address. If not, a
// listener on a wildcard may have clients that are selected and clients that are not.
func (s Selection) SelectsEveryHost(port uint16) bool {
	return len(s) == 0 || slices.ContainsFunc(s, func(r rule) bool { return !r.prefix.IsValid() && r.hasPort(port) })
}
