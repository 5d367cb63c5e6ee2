// Package settings parses RDMANET, the environment variable that sets up any program
// that uses rdmanet. docs/tuning.md is the reference for its keys.
package settings

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Variable is the name of the environment variable.
const Variable = "RDMANET"

// Settings holds the value of each key. A key that was not given leaves its field zero.
type Settings struct {
	Network string // one of networks
	Only    Selection

	// These mean what the fields of rdmanet.Config do, so "off" is negative.
	Spin           time.Duration
	KeepAlive      time.Duration
	TOS            uint8
	AckTimeout     time.Duration
	Device         string
	DisableSharing bool // share=off
	OutageTimeout  time.Duration

	Metrics bool // the process always answers `rdmacat metrics`

	Log zapcore.LevelEnabler // nil is silent
}

// setters has a function for each key, which changes nothing if the value is bad.
var setters = map[string]func(s *Settings, value string) error{
	"network":    func(s *Settings, v string) error { return assign(&s.Network, parseNetwork, v) },
	"only":       func(s *Settings, v string) error { return s.Only.add(v) },
	"spin":       func(s *Settings, v string) error { return assign(&s.Spin, parseDurationOrOff, v) },
	"keepalive":  func(s *Settings, v string) error { return assign(&s.KeepAlive, parseDurationOrOff, v) },
	"tos":        func(s *Settings, v string) error { return assign(&s.TOS, parseTOS, v) },
	"acktimeout": func(s *Settings, v string) error { return assign(&s.AckTimeout, parseAckTimeout, v) },
	"device":     (*Settings).setDevice,
	"share":      func(s *Settings, v string) error { return assign(&s.DisableSharing, parseIsOff, v) },
	"outage":     func(s *Settings, v string) error { return assign(&s.OutageTimeout, parseDurationOrOff, v) },
	"metrics":    func(s *Settings, v string) error { return assign(&s.Metrics, parseIsOn, v) },
	"log":        func(s *Settings, v string) error { return assign(&s.Log, parseLevel, v) },
}

func assign[T any](field *T, parse func(string) (T, error), value string) error {
	parsed, err := parse(strings.ToLower(value))
	if err == nil {
		*field = parsed
	}
	return err
}

var fromEnv = sync.OnceValues(func() (Settings, error) { return Parse(os.Getenv(Variable)) })

// FromEnv parses the environment variable on its first call, and always returns that result.
func FromEnv() (Settings, error) { return fromEnv() }

// Parse reads a list of key=value pairs with commas between them. Case and spaces do
// not matter. Of a repeated key the last value counts, except that "only" collects
// them all. An error names the variable and the pair at fault.
func Parse(text string) (Settings, error) {
	var s Settings
	var previousKey string
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		key, value, isPair := strings.Cut(item, "=")
		key = normalKey(key)
		if !isPair && previousKey == "only" && setters[key] == nil {
			key, value = "only", item // as in only=:80,:443
		}
		if !isPair && previousKey == "device" && setters[key] == nil {
			key, value = "device", s.Device+","+item // as in device=mlx5_0,mlx5_1
		}
		if err := s.Set(key, value); err != nil {
			return Settings{}, fmt.Errorf("%s: %q: %w", Variable, item, err)
		}
		previousKey = key
	}
	return s, nil
}

// Set sets one key from its text, such as a flag's. The error gives the cause alone, and
// leaves it to the caller to name the key and the value.
func (s *Settings) Set(key, value string) error {
	set := setters[normalKey(key)]
	value = withoutSpaces(value)
	switch {
	case set == nil && slices.Contains(networks, normalKey(key)):
		return fmt.Errorf("unknown key (want network=%s)", normalKey(key))
	case set == nil && meansOff(normalKey(key)):
		return errors.New("unknown key (network=tcp turns RDMA off in a program that rdmago has built)")
	case set == nil:
		return fmt.Errorf("unknown key (want %s)", oneOf(slices.Sorted(maps.Keys(setters))))
	case value == "":
		return errors.New("the value is missing")
	case strings.Contains(value, "="):
		return errors.New("want a comma between two settings")
	}
	return set(s, value)
}

// Logger returns a new logger that writes to standard error at the level of the key
// "log", or nil if that is off.
func (s Settings) Logger() *zap.Logger {
	if s.Log == nil {
		return nil
	}
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), s.Log)).Named("rdmanet")
}

func normalKey(key string) string { return strings.ToLower(withoutSpaces(key)) }

func withoutSpaces(s string) string { return strings.Join(strings.Fields(s), "") }

// oneOf lists choices as "a, b or c".
func oneOf(choices []string) string {
	last := len(choices) - 1
	return strings.Join(choices[:last], ", ") + " or " + choices[last]
}
