package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/settings"
	"github.com/rdmanet/rdmanet/rdmanet"
)

// doctorPatience bounds each check that waits for something.
const doctorPatience = 20 * time.Second

type check struct {
	Name     string   `json:"name"`
	Status   string   `json:"status"` // ok, warning or failed
	Detail   string   `json:"detail"`
	Advice   string   `json:"advice,omitempty"`
	Commands []string `json:"commands,omitempty"`
}

func runDoctor(ctx context.Context, o *options) error {
	findings := examine(ctx, doctorNetwork(o), o.host)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	findings = slices.Concat(findings, describeProviders(ibverbs.Providers()), checkDMABuf())
	var checks []check
	var failures []string
	for _, f := range findings {
		status := "ok"
		if f.Failed {
			status, failures = "failed", append(failures, f.Check)
		} else if f.Advice != "" {
			status = "warning"
		}
		checks = append(checks, check{f.Check, status, f.Detail, f.Advice, f.Commands})
	}
	var err error
	if o.json {
		err = printJSON(struct {
			OK     bool    `json:"ok"`
			Checks []check `json:"checks"`
		}{len(failures) == 0, checks})
	} else {
		_, err = fmt.Fprint(stdout, formatChecks(checks))
	}
	if err == nil && len(failures) > 0 {
		err = errors.New("RDMA is not ready; failed: " + strings.Join(slices.Compact(failures), ", "))
	}
	return err
}

// doctorNetwork returns the network to check: verbs if the command line or else RDMANET
// names it, and otherwise rdma.
func doctorNetwork(o *options) string {
	env, _ := settings.FromEnv() // checkSettings reports a failure
	if cmp.Or(o.overrides.Network, env.Network) == "verbs" {
		return "verbs"
	}
	return "rdma"
}

// diagnose inspects this host for a network. On verbs any route to the peers will do.
func diagnose(network string, peers []netip.Addr) []cm.Finding {
	if network == "verbs" {
		return cm.DiagnoseVerbs()
	}
	return cm.Diagnose(peers...)
}

func examine(ctx context.Context, network, host string) []cm.Finding {
	var peers []netip.Addr
	var lookup []cm.Finding
	if addr, err := netip.ParseAddr(host); err == nil {
		peers = []netip.Addr{addr}
	} else if host != "" {
		ctx, cancel := context.WithTimeout(ctx, doctorPatience)
		defer cancel()
		if peers, err = net.DefaultResolver.LookupNetIP(ctx, "ip", host); err != nil {
			lookup = []cm.Finding{{Check: "name", Failed: true, Detail: err.Error(), Advice: "check the name, or give an IP address"}}
		}
	}
	findings := append(diagnose(network, peers), checkSettings()...)
	excuseSpareRoutes(findings)
	if !slices.ContainsFunc(findings, func(f cm.Finding) bool { return f.Failed && f.Check != "route" }) {
		findings = append(findings, checkConnection(ctx, network))
	}
	if network == "rdma" && slices.ContainsFunc(findings, func(f cm.Finding) bool { return f.Failed }) {
		if f := checkConnection(ctx, "verbs"); !f.Failed {
			findings = append(findings, cm.Finding{Check: "verbs", Detail: "verbs:// works: " + f.Detail})
		}
	}
	return append(findings, lookup...)
}

// excuseSpareRoutes turns failed routes into warnings if another one works, since
// a dial tries each of a host's addresses.
func excuseSpareRoutes(findings []cm.Finding) {
	if slices.ContainsFunc(findings, func(f cm.Finding) bool { return f.Check == "route" && !f.Failed }) {
		for i, f := range findings {
			findings[i].Failed = f.Failed && f.Check != "route"
		}
	}
}

// checkConnection finds what no inspection can, by connecting this host to itself.
func checkConnection(ctx context.Context, network string) cm.Finding {
	device, err := talkToSelf(ctx, network)
	if err != nil {
		other := map[string]string{"rdma": "rping", "verbs": "ibv_rc_pingpong"}[network]
		return cm.Finding{Check: "connection", Failed: true, Detail: err.Error(),
			Advice: "if " + other + " fails on this host too, the fault is in the driver or the fabric; see dmesg"}
	}
	return cm.Finding{Check: "connection", Detail: "sent data to this host through " + device}
}

func talkToSelf(ctx context.Context, network string) (device string, err error) {
	ctx, cancel := context.WithTimeout(ctx, doctorPatience)
	defer cancel()
	l, err := new(rdmanet.ListenConfig).Listen(ctx, network, "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer l.Close()
	context.AfterFunc(ctx, func() { l.Close() })
	client, err := new(rdmanet.Dialer).DialContext(ctx, network, l.Addr().String())
	if err != nil {
		return "", err
	}
	defer client.Close()
	server, err := l.Accept()
	if err != nil {
		return "", causeOr(ctx, err)
	}
	defer server.Close()
	context.AfterFunc(ctx, func() { server.Close() })

	const greeting = "rdmacat --doctor"
	if _, err := io.WriteString(client, greeting); err != nil {
		return "", err
	}
	got := make([]byte, len(greeting))
	if _, err := io.ReadFull(server, got); err != nil {
		return "", causeOr(ctx, err)
	}
	if string(got) != greeting {
		return "", fmt.Errorf("sent %q to this host, and received %q", greeting, got)
	}
	return rdmanet.InfoOf(client).Device, nil
}

func formatChecks(checks []check) string {
	var b strings.Builder
	const columns = "%-8s %-11s %s\n"
	for _, c := range checks {
		fmt.Fprintf(&b, columns, c.Status, c.Name, c.Detail)
		if c.Advice != "" {
			fmt.Fprintf(&b, columns, "", "", "To fix: "+c.Advice)
		}
		for _, command := range c.Commands {
			fmt.Fprintf(&b, columns, "", "", "    "+command)
		}
	}
	return b.String()
}
