package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/settings"
)

// settingFlags names the flags that stand for the keys of RDMANET that tune a connection.
const settingFlags = "spin keepalive tos acktimeout outage device share log"

// overrides are the settings that flags have given.
type overrides struct {
	settings.Settings
	pairs []string // the same, as key=value
}

// define adds a flag that has the name and the values of a key of RDMANET.
func (v *overrides) define(f *pflag.FlagSet, key, usage string) {
	f.Func(key, usage, func(value string) error {
		v.pairs = append(v.pairs, key+"="+value)
		return v.Set(key, value)
	})
}

// apply appends the overrides to this process's RDMANET, where a key's last value
// counts. It must precede the first dial or listen, when the library reads that.
// A Config could not carry them all: its zero fields, as for --tos 0, yield to RDMANET.
func (v *overrides) apply() error {
	if len(v.pairs) == 0 {
		return nil
	}
	return os.Setenv(settings.Variable, os.Getenv(settings.Variable)+","+strings.Join(v.pairs, ","))
}

// checkSettings is the doctor's finding on RDMANET. There is none if that is not set.
func checkSettings() []cm.Finding {
	text := strings.Trim(os.Getenv(settings.Variable), ",")
	if _, err := settings.FromEnv(); err != nil {
		return []cm.Finding{{Check: "settings", Failed: true, Detail: err.Error(),
			Advice: "correct or unset " + settings.Variable + "; until then every dial and listen fails"}}
	}
	if text == "" {
		return nil
	}
	return []cm.Finding{{Check: "settings", Detail: fmt.Sprintf("%s=%q", settings.Variable, text)}}
}
