package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// This file is the client of selftest, which runs the steps and makes the report.

const (
	selftestPort      = "18520"
	selftestBenchTime = time.Second

	// Whatever the fabric does, a run ends within selftestLimit and verdictLimit,
	// plus the time by which --duration makes the speed tests longer.
	selftestLimit = 48 * time.Second
	stepLimit     = 15 * time.Second
	verdictLimit  = 8 * time.Second

	// tcpDialLimit is short because a firewall may well drop TCP between RDMA hosts.
	tcpDialLimit = 3 * time.Second

	stepSpeed = "speed"
	stepTCP   = "tcp"
)

// skipped is the error of a step that does not apply, which is no failure.
type skipped struct{ reason string }

func (s skipped) Error() string { return s.reason }

// A selftest is one run against one listener.
type selftest struct {
	*options
	hello  helloNote
	host   string // the listener's IP address
	report selftestReport
}

func runSelftest(ctx context.Context, o *options) error {
	s := &selftest{options: o}
	if o.alone {
		if stop, err := s.listenHere(ctx); err != nil {
			s.report.add("listen", "", err)
		} else {
			defer stop()
		}
	}
	if len(s.report.Checks) == 0 {
		s.runSteps(ctx)
	}
	if ctx.Err() != nil {
		s.report.add("run", "", context.Cause(ctx))
	}
	s.report.Local = reportHost(o.address, s.host)
	failed := s.report.failed()
	if s.report.OK = len(failed) == 0; o.json {
		return cmp.Or(printJSON(s.report), selftestError(failed))
	}
	_, err := fmt.Fprint(stdout, s.report.String())
	return cmp.Or(err, selftestError(failed))
}

func selftestError(failed []string) error {
	if len(failed) == 0 {
		return nil
	}
	return errors.New("selftest failed: " + printable(strings.Join(failed, ", ")))
}

// listenHere starts a listener in this process, and aims the run at it.
func (s *selftest) listenHere(ctx context.Context) (stop func(), err error) {
	host, here := hostOf(s.address.hostport), *s.options
	here.address = s.address.at(host, 0)
	ctx, cancel := context.WithCancel(ctx)
	server, err := newSelftestServer(ctx, &here)
	if err != nil {
		cancel()
		return nil, err
	}
	s.address = s.address.at(host, server.fabric.Addr().(*net.TCPAddr).Port)
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.serve(ctx) }) // its failures are in the report
	return func() {
		cancel()
		serving.Wait()
	}, nil
}

func (s *selftest) runSteps(ctx context.Context) {
	speedTime := time.Duration(len(benchTests)) * s.benchTime
	extra := 2 * max(0, speedTime-time.Duration(len(benchTests))*selftestBenchTime)
	run, cancel := withLimit(ctx, selftestLimit+extra)
	defer cancel()

	err := s.step(run, trial{name: stepHello, client: s.greet}, stepLimit)
	if s.report.add(stepHello, "connected to "+s.report.Peer, err); err != nil {
		return
	}
	for _, t := range trials {
		s.report.add(t.name, t.shows, s.step(run, t, stepLimit))
	}
	s.report.add(stepSpeed, "measured below, with every byte checked",
		s.step(run, trial{name: stepSpeed, client: s.measure}, stepLimit+speedTime))
	s.report.add(stepTCP, "measured below, between the same addresses", s.measureTCP(run, stepLimit+speedTime))
	if err := s.step(ctx, trial{name: stepVerdict, client: s.conclude}, verdictLimit); err != nil {
		s.report.add(stepVerdict, "", err)
	}
}

func withLimit(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("timed out after %v", limit))
}

// step runs the client's side of t, and returns the first error of its connections.
func (s *selftest) step(ctx context.Context, t trial, limit time.Duration) error {
	if ctx.Err() != nil {
		return fmt.Errorf("not run: %w", context.Cause(ctx))
	}
	s.logVerbose("selftest: %s", t.name)
	ctx, cancel := withLimit(ctx, limit)
	defer cancel()
	o := *s.options
	o.remoteMemory = t.remoteMemory
	errs := make([]error, max(1, t.connections))
	var running sync.WaitGroup
	for i := range errs {
		running.Go(func() {
			p, err := dial(ctx, &o, o.address)
			if errs[i] = err; err != nil {
				return
			}
			errs[i] = p.handle(ctx, 0, func(ctx context.Context, p *peer) error {
				if err := cmp.Or(sendMagic(p), sendNote(p, t.name)); err != nil {
					return err
				}
				return t.client(ctx, p)
			})
		})
	}
	running.Wait()
	return cmp.Or(errs...)
}

// greet also makes the later steps dial the address that answered, and not the name.
func (s *selftest) greet(ctx context.Context, p *peer) error {
	remote := p.conn.RemoteAddr().(*net.TCPAddr)
	s.host, s.report.Peer = hostOf(remote.String()), p.String()
	s.address = s.address.at(s.host, remote.Port)
	if err := receiveMagic(p); err != nil {
		return err
	}
	if err := receiveNote(p, &s.hello); err != nil {
		return err
	}
	return p.shutdown(ctx)
}

func (s *selftest) measure(ctx context.Context, p *peer) error {
	name := p.String()
	results, err := runTests(ctx, p, s.benchTime)
	if err == nil {
		s.report.Speeds = append(s.report.Speeds, speedReport{name, results})
	}
	return err
}

// measureTCP is skipped if TCP does not connect, which says nothing against the fabric.
func (s *selftest) measureTCP(ctx context.Context, limit time.Duration) error {
	if ctx.Err() != nil {
		return fmt.Errorf("not run: %w", context.Cause(ctx))
	}
	if s.hello.TCPError != "" {
		return skipped{"the listener has no TCP port: " + s.hello.TCPError}
	}
	ctx, cancel := withLimit(ctx, limit)
	defer cancel()
	dialing, stop := withLimit(ctx, tcpDialLimit)
	defer stop()
	p, err := dial(dialing, s.options, address{network: "tcp"}.at(s.host, s.hello.TCPPort))
	if err != nil {
		return skipped{"cannot reach TCP port " + strconv.Itoa(s.hello.TCPPort) + ": " + err.Error()}
	}
	return p.handle(ctx, 0, s.measure)
}

// conclude adds what the listener saw to the report, and tells it the outcome.
func (s *selftest) conclude(ctx context.Context, p *peer) error {
	var verdict verdictNote
	if err := receiveNote(p, &verdict); err != nil {
		return err
	}
	s.report.Remote = &verdict.Host
	for i, c := range s.report.Checks {
		if failure, ok := verdict.Failures[c.Name]; ok {
			details := []string{"at the listener: " + failure}
			if c.Status == "failed" {
				details = slices.Insert(details, 0, c.Detail)
			}
			s.report.Checks[i].Status, s.report.Checks[i].Detail = "failed", strings.Join(details, "; ")
		}
	}
	if err := sendNote(p, s.report.failed()); err != nil {
		return err
	}
	return p.shutdown(ctx)
}
