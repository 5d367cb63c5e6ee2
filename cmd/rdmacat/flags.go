package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// This file declares the flags, and says which of them go together.

const usage = `Usage:
  rdmacat ADDRESS | HOST PORT            connect, and copy stdin and stdout
  rdmacat -l ADDRESS | [HOST] PORT       listen for one connection, and do the same
  rdmacat -l ADDRESS --forward ADDRESS   relay every connection
  rdmacat --bench [-l] ADDRESS           measure latency, throughput and CPU
  rdmacat selftest -l [ADDRESS]          wait for the following, on the other host
  rdmacat selftest [HOST | ADDRESS]      test the fabric to HOST, or this host alone
  rdmacat --doctor [--json] [HOST]       say what is missing here, or on the way to HOST
  rdmacat --devices [--json]             list devices, ports, addresses and error counters
  rdmacat connections [--json]           list this host's RDMA connections and listeners
  rdmacat metrics [--http HOST:PORT]     print or serve their processes' metrics, for Prometheus

ADDRESS is [NETWORK://]HOST:PORT. NETWORK is rdma (the default), verbs (RDMA after a
meeting over TCP, for a fabric without IP addresses), soft (iWARP in software, which
needs no device), auto (RDMA if possible, else TCP) or tcp. Either address of --forward
may also be unix://PATH, a Unix socket.

Examples:
  rdmacat -l 9000 | tar x                        on node7, and then
  tar c data | rdmacat node7 9000
  rdmacat -l soft://:9000 >copy                  the same without RDMA hardware
  rdmacat soft://node7:9000 <file
  rdmacat -l tcp://127.0.0.1:6379 --forward rdma://db:6379
  ssh -o ProxyCommand='rdmacat auto://%%h %%p' node7

Options:
%s
TIME has a unit, as in 50us or 15s. The options from --spin to --log override the
keys of the same names in the environment variable RDMANET.

Exit status is 0 if both directions ended cleanly, 1 after a failure, a truncation
or an expired -w, and 2 for bad usage.
`

// rawOptions are the flags that only go into making options.
type rawOptions struct {
	ipv4, ipv6, numeric, halfClose  bool
	sourceHost, sourcePort, forward string
	allow                           []string
}

func newFlags(o *options, raw *rawOptions) *pflag.FlagSet {
	o.quit, o.benchTime = -time.Second, 2*time.Second
	f := pflag.NewFlagSet("rdmacat", pflag.ContinueOnError)
	f.SetOutput(io.Discard)
	f.SortFlags = false
	f.BoolVarP(&o.listen, "listen", "l", false, "listen instead of connecting")
	f.BoolVarP(&o.keep, "keep-open", "k", false, "with -l, take one connection after another")
	f.BoolVarP(&raw.ipv4, "ipv4", "4", false, "use only IPv4")
	f.BoolVarP(&raw.ipv6, "ipv6", "6", false, "use only IPv6")
	f.BoolVarP(&raw.numeric, "numeric", "n", false, "look up no names")
	f.StringVarP(&raw.sourceHost, "source", "s", "", "local `ADDR` to connect from or listen on")
	f.StringVarP(&raw.sourcePort, "source-port", "p", "", "local `PORT` to connect from or listen on")
	f.BoolVarP(&o.noStdin, "no-stdin", "d", false, "do not read stdin")
	f.BoolVarP(&raw.halfClose, "half-close", "N", false, "send EOF when stdin ends (the default)")
	f.BoolVar(&o.noHalfClose, "no-half-close", false, "send EOF only after the peer has")
	f.VarP((*seconds)(&o.quit), "quit-after", "q", "quit this long after stdin ends; negative is never")
	f.VarP((*seconds)(&o.idle), "timeout", "w", "fail if connecting, or a silence, lasts this long")
	f.BoolVarP(&o.probe, "probe", "z", false, "only check that something listens")
	f.BoolVarP(&o.verbose, "verbose", "v", false, "report addresses and connections on stderr")
	f.BoolVar(&o.progress, "progress", false, "show progress even if stderr is no terminal")
	f.BoolVar(&o.noProgress, "no-progress", false, "never show progress")
	f.StringVar(&raw.forward, "forward", "", "with -l, relay every connection to `ADDRESS`")
	f.StringSliceVar(&raw.allow, "allow", nil, "with -l, admit only peers in `CIDR`; may be repeated")
	f.Func("network", "`NETWORK` of the addresses that name none", func(v string) error { return o.overrides.Set("network", v) })
	o.overrides.define(f, "spin", "poll for this `TIME` before sleeping, or off")
	o.overrides.define(f, "keepalive", "probe a peer after this `TIME` of silence, or off")
	o.overrides.define(f, "tos", "IP type of service, a `BYTE` that picks RoCE's traffic class")
	o.overrides.define(f, "acktimeout", "`TIME` before the device sends a packet again")
	o.overrides.define(f, "outage", "give up after this `TIME` without a way to the peer, or off")
	o.overrides.define(f, "device", "`DEVICE` or DEVICE:PORT that the network verbs uses")
	o.overrides.define(f, "share", "`MODE` off gives each connection a queue pair of its own")
	o.overrides.define(f, "log", "library's log `LEVEL`: debug, info, warn or off")
	f.BoolVar(&o.bench, "bench", false, "measure the link to an rdmacat --bench -l")
	f.Var((*seconds)(&o.benchTime), "duration", "length of each speed test of --bench or selftest")
	f.BoolVar(&o.doctor, "doctor", false, "check this host's RDMA set-up")
	f.BoolVar(&o.devices, "devices", false, "list this host's RDMA devices")
	f.BoolVar(&o.json, "json", false, "print JSON for --doctor, --devices, --bench, selftest or connections")
	f.BoolVar(&o.version, "version", false, "print the version")
	f.StringVar(&o.httpAddress, "http", "", "serve metrics over HTTP on `HOST:PORT`")
	f.BoolVarP(&o.help, "help", "h", false, "print this help")
	return f
}

func helpText() string {
	return fmt.Sprintf(usage, newFlags(new(options), new(rawOptions)).FlagUsages())
}

// checkCombination refuses flags that contradict each other or would do nothing.
func (o *options) checkCombination(flags *pflag.FlagSet) error {
	const common = "ipv4 ipv6 numeric source source-port timeout verbose network " + settingFlags + " "
	mode, allowed := "", common+"listen keep-open allow no-stdin half-close no-half-close quit-after probe progress no-progress"
	switch {
	case o.doctor:
		mode, allowed = "--doctor", "doctor json verbose network "+settingFlags
	case o.devices:
		mode, allowed = "--devices", "devices json verbose"
	case o.connections:
		mode, allowed = "connections", "json verbose"
	case o.metrics:
		mode, allowed = "metrics", "http verbose"
	case o.selftest:
		mode, allowed = "selftest", "ipv4 ipv6 numeric source source-port verbose listen allow duration json network "+settingFlags
	case o.relay:
		mode, allowed = "--forward", common+"forward listen keep-open allow"
	case o.bench:
		mode, allowed = "--bench", common+"bench listen keep-open allow duration json"
	}
	var errs []error
	flags.Visit(func(f *pflag.Flag) {
		switch {
		case slices.Contains(strings.Fields(allowed), f.Name):
		case mode != "":
			errs = append(errs, fmt.Errorf("%s does not go with %s", flagName(f), mode))
		case f.Name == "http":
			errs = append(errs, errors.New("--http needs metrics"))
		case f.Name == "json":
			errs = append(errs, errors.New("--json needs --doctor, --devices, --bench, selftest or connections"))
		default:
			errs = append(errs, fmt.Errorf("%s needs --bench or selftest", flagName(f)))
		}
	})
	for _, pair := range [][2]string{
		{"ipv4", "ipv6"}, {"half-close", "no-half-close"}, {"progress", "no-progress"},
		{"probe", "listen"}, {"duration", "listen"}, {"json", "listen"},
	} {
		if a, b := flags.Lookup(pair[0]), flags.Lookup(pair[1]); a.Changed && b.Changed {
			errs = append(errs, fmt.Errorf("%s does not go with %s", flagName(a), flagName(b)))
		}
	}
	for _, name := range []string{"keep-open", "allow", "forward"} {
		if f := flags.Lookup(name); f.Changed && !o.listen {
			errs = append(errs, fmt.Errorf("%s needs -l", flagName(f)))
		}
	}
	if len(errs) > 0 {
		return errs[0]
	}
	return nil
}

func flagName(f *pflag.Flag) string {
	if f.Shorthand != "" {
		return "-" + f.Shorthand
	}
	return "--" + f.Name
}

// seconds is a flag that takes netcat's plain seconds, or a duration such as 500ms.
type seconds time.Duration

func (s *seconds) Type() string { return "SECS" }
func (s *seconds) String() string {
	return strconv.FormatFloat(time.Duration(*s).Seconds(), 'g', -1, 64)
}

func (s *seconds) Set(text string) error {
	d, err := time.ParseDuration(text)
	if n, numErr := strconv.ParseFloat(text, 64); numErr == nil && math.Abs(n) < 1e9 {
		d, err = time.Duration(n*float64(time.Second)), nil
	}
	if err != nil {
		return errors.New("want a number of seconds, or a duration such as 500ms")
	}
	*s = seconds(d)
	return nil
}
