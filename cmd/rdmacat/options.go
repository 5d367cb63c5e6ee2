package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// options is the command line, checked.
type options struct {
	help, version, doctor, devices, bench, relay, selftest, connections, metrics bool // at most one is obeyed

	listen, keep, probe   bool
	noStdin, noHalfClose  bool
	progress, noProgress  bool
	verbose, json         bool
	announce              bool          // whether a listener says where it listens, even without -v
	remoteMemory, alone   bool          // of selftest; alone is without another host
	idle, quit, benchTime time.Duration // idle is 0, and quit negative, for never

	overrides overrides
	ownLog    bool // whether --log was given

	address address
	target  address        // of --forward
	source  string         // host and port to dial from, or ""
	allow   []netip.Prefix // empty admits all
	host    string         // of --doctor, or ""

	httpAddress string // of metrics, or ""
}

// connects reports whether the command dials or listens for its user.
func (o *options) connects() bool { return o.address.network != "" }

func parseOptions(args []string) (*options, error) {
	o, raw := new(options), new(rawOptions)
	flags := newFlags(o, raw)
	if err := flags.Parse(args); err != nil || o.help || o.version {
		return o, err
	}
	o.ownLog = flags.Changed("log")
	o.relay = flags.Changed("forward")
	o.selftest = !o.doctor && !o.devices && namesSelftest(args, flags, o.listen)
	o.connections = !o.doctor && !o.devices && namesCommand(flags, "connections", o.listen)
	o.metrics = !o.doctor && !o.devices && namesCommand(flags, "metrics", o.listen)
	if err := cmp.Or(o.checkForgottenDashes(flags), o.checkCombination(flags)); err != nil {
		return nil, err
	}
	switch args = flags.Args(); {
	case o.idle < 0:
		return nil, errors.New("-w must not be negative")
	case o.benchTime <= 0:
		return nil, errors.New("--duration must be positive")
	case o.selftest && !o.listen && flags.Changed("source-port"):
		return nil, errors.New("selftest makes many connections, so -p needs -l")
	case o.devices && len(args) > 0:
		return nil, errors.New("--devices takes no argument")
	case o.doctor && flags.Changed("network") && o.overrides.Network != "rdma" && o.overrides.Network != "verbs":
		return nil, errors.New("--doctor checks the network rdma or verbs")
	case o.doctor && len(args) > 1:
		return nil, errors.New("--doctor takes at most one host")
	case o.doctor && len(args) == 1:
		scheme, _ := cutScheme(args[0])
		if scheme != "" {
			o.overrides.Network = strings.TrimRight(strings.ToLower(scheme), "46:/")
		}
		if o.host = hostOf(args[0]); o.host == "" && !strings.EqualFold(args[0], "verbs://") {
			return nil, fmt.Errorf("no host in %q", args[0])
		}
		return o, nil
	case o.doctor || o.devices || o.connections || o.metrics:
		return o, nil
	case flags.Changed("allow") && len(raw.allow) == 0:
		return nil, errors.New("--allow is empty")
	}
	if o.bench && !flags.Changed("timeout") {
		o.idle = benchPatience
	}
	if o.selftest && !flags.Changed("duration") {
		o.benchTime = selftestBenchTime
	}
	for _, s := range raw.allow {
		prefix, err := parsePrefix(s)
		if err != nil {
			return nil, err
		}
		o.allow = append(o.allow, prefix)
	}
	if o.selftest {
		return o, o.setSelftestAddress(raw, args[1:])
	}
	return o, o.setAddresses(raw, args)
}

// namesSelftest reports whether the first argument that is no flag is the command
// selftest. It is a host's name after "--", and where the rest gives that host a
// port, unless the line starts "selftest" and has -l.
func namesSelftest(line []string, flags *pflag.FlagSet, listen bool) bool {
	args := flags.Args()
	if len(args) == 0 || args[0] != "selftest" || flags.ArgsLenAtDash() == 0 {
		return false
	}
	hasPort := len(args) == 2 && isNumber(args[1]) || listen && flags.Changed("source-port")
	return !hasPort || listen && line[0] == "selftest"
}

// namesCommand reports whether the only argument that is no flag is the command of that
// name. It is a host's name after "--", and where the line gives it a port.
func namesCommand(flags *pflag.FlagSet, name string, listen bool) bool {
	hasPort := listen && flags.Changed("source-port")
	return flags.NArg() == 1 && flags.Arg(0) == name && flags.ArgsLenAtDash() != 0 && !hasPort
}

// checkForgottenDashes refuses a line such as "rdmacat doctor", unless it also makes sense as a host and a port.
func (o *options) checkForgottenDashes(flags *pflag.FlagSet) error {
	word := flags.Arg(0)
	if o.doctor || flags.ArgsLenAtDash() == 0 || !slices.Contains([]string{"doctor", "devices", "bench", "help", "version"}, word) {
		return nil
	}
	_, notAPort := net.LookupPort("tcp", flags.Arg(1))
	if flags.NArg() == 2 && notAPort == nil || flags.NArg() == 1 && flags.Changed("source-port") {
		return nil
	}
	return fmt.Errorf("%s is an option here: say rdmacat --%[1]s", word)
}

// setSelftestAddress is setAddresses where the port, or the whole address, may be left out.
func (o *options) setSelftestAddress(raw *rawOptions, args []string) error {
	scheme, rest := "", ""
	if len(args) > 0 {
		if _, ok := cutUnixScheme(args[0]); ok {
			return errors.New("selftest tests rdma, verbs or soft, not unix")
		}
		scheme, rest = cutScheme(args[0])
	}
	_, _, noPort := net.SplitHostPort(rest)
	switch {
	case len(args) > 1 || noPort == nil || o.listen && (isNumber(rest) || raw.sourcePort != ""):
	case rest == "" && !o.listen:
		o.alone = true
		args = []string{scheme + "127.0.0.1", selftestPort}
		if raw.ipv6 || strings.HasSuffix(scheme, "6://") {
			args[0] = scheme + "::1"
		}
	default:
		args = []string{scheme + rest, selftestPort}
	}
	if err := o.setAddresses(raw, args); err != nil {
		return err
	}
	if n := o.address.baseNetwork(); n != "rdma" && n != "verbs" && n != "soft" {
		return fmt.Errorf("selftest tests rdma, verbs or soft, not %s", n)
	}
	o.announce = o.listen
	return nil
}

func (o *options) setAddresses(raw *rawOptions, args []string) (err error) {
	syntax := addressSyntax{network: o.overrides.Network, numeric: raw.numeric, unix: o.relay}
	if raw.ipv4 {
		syntax.family = "4"
	} else if raw.ipv6 {
		syntax.family = "6"
	}
	if o.listen {
		o.address, err = syntax.listenAddress(args, raw.sourceHost, raw.sourcePort)
		o.announce = o.address.port == 0 && !o.address.isUnix() // nobody could find it otherwise
		if o.address.isUnix() && len(o.allow) > 0 {
			return errors.New("--allow does not go with a listener on unix://; the permissions of its file say who may connect")
		}
		if err == nil && o.relay {
			o.target, err = syntax.dialAddress([]string{raw.forward})
		}
		return err
	}
	if raw.sourceHost != "" || raw.sourcePort != "" {
		port := raw.sourcePort
		if port == "" {
			port = "0"
		}
		o.source = net.JoinHostPort(unbracket(raw.sourceHost), port)
		if _, err := syntax.parse(o.source); err != nil {
			return err
		}
	}
	o.address, err = syntax.dialAddress(args)
	return err
}
