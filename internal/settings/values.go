package settings

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap/zapcore"
)

// The parsers in this file take a value in lower case and without spaces.

var networks = []string{"auto", "rdma", "soft", "tcp", "verbs"}

func parseNetwork(value string) (string, error) {
	if !slices.Contains(networks, value) {
		return "", fmt.Errorf("want %s", oneOf(networks))
	}
	return value, nil
}

func meansOff(value string) bool {
	return slices.Contains([]string{"off", "no", "none", "never", "false", "0", "-1"}, value)
}

func meansDefault(value string) bool {
	return slices.Contains([]string{"default", "auto", "on", "yes", "true"}, value)
}

// parseIsOff reads a switch whose default is on.
func parseIsOff(value string) (bool, error) {
	if !meansOff(value) && !meansDefault(value) && value != "1" {
		return false, errors.New("want on or off")
	}
	return meansOff(value), nil
}

// parseIsOn is for a key whose default is off.
func parseIsOn(value string) (bool, error) {
	off, err := parseIsOff(value)
	return !off && value != "default", err
}

// parseDurationOrOff returns zero for the default and a negative duration for off.
// Someone who types a zero duration wants none, so that is off too.
func parseDurationOrOff(value string) (time.Duration, error) {
	const off = -1
	switch {
	case meansDefault(value):
		return 0, nil
	case meansOff(value):
		return off, nil
	}
	d, err := time.ParseDuration(value)
	if err != nil {
		if _, err := strconv.ParseFloat(value, 64); err == nil {
			return 0, errors.New("the number needs a unit: us, ms, s, m or h")
		}
		return 0, errors.New("want a duration such as 50us, 200ms or 15s")
	}
	if d <= 0 {
		return off, nil
	}
	return d, nil
}

func parseAckTimeout(value string) (time.Duration, error) {
	d, err := parseDurationOrOff(value)
	if d < 0 {
		return 0, errors.New("the timeout cannot be turned off: want a positive duration such as 500ms, or default")
	}
	return d, err
}

func parseTOS(value string) (uint8, error) {
	if value == "default" || value == "off" || value == "none" {
		return 0, nil
	}
	base := 10 // a leading zero does not mean octal
	if strings.HasPrefix(value, "0x") || strings.HasPrefix(value, "0b") {
		base = 0
	}
	n, err := strconv.ParseUint(value, base, 8)
	if err != nil {
		return 0, errors.New("want a number from 0 to 255, such as 104 or 0x68 (four times the DSCP)")
	}
	return uint8(n), nil
}

func parseLevel(value string) (zapcore.LevelEnabler, error) {
	if meansOff(value) {
		return nil, nil
	}
	level, err := zapcore.ParseLevel(value)
	if err != nil || level > zapcore.ErrorLevel {
		return nil, errors.New("want debug, info, warn or off")
	}
	return level, nil
}
