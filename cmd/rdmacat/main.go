// Rdmacat is netcat for RDMA. It pipes bytes between two hosts, relays TCP
// services over RDMA, measures a link, tests a fabric, and says what a host is
// missing.
//
//	rdmacat -l 9000 | tar x              # on node7
//	tar c data | rdmacat node7 9000
//
// Run rdmacat --help for the rest, or see docs/rdmacat.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/settings"
)

// version is set by -ldflags "-X main.version=...". Without that it is the module's.
var version string

const (
	exitFailure = 1
	exitUsage   = 2
)

var (
	// errSignal matches the cause with which a signal cancels the program's context.
	errSignal = errors.New("stopped by a signal")
	errHangup = fmt.Errorf("%w (%v)", errSignal, syscall.SIGHUP)
)

func main() {
	log.SetOutput(stderr)
	log.SetFlags(0)
	log.SetPrefix("rdmacat: ")
	o, err := parseOptions(os.Args[1:])
	if err != nil {
		log.Printf("%v\nTry 'rdmacat --help'.", err)
		os.Exit(exitUsage)
	}
	if err = o.overrides.apply(); err == nil && o.connects() {
		_, err = settings.FromEnv()
	}
	if err != nil {
		log.Print(err)
		os.Exit(exitUsage)
	}
	if err := run(signalContext(), o); err != nil {
		// Whoever sent a signal knows of it, and ssh ends every ProxyCommand with one.
		if o.verbose || !errors.Is(err, errSignal) {
			log.Print(err)
		}
		os.Exit(exitFailure)
	}
}

func run(ctx context.Context, o *options) error {
	switch {
	case o.help:
		_, err := fmt.Fprint(stdout, helpText())
		return err
	case o.version:
		_, err := fmt.Fprintln(stdout, versionText())
		return err
	case o.doctor:
		return runDoctor(ctx, o)
	case o.devices:
		return runDevices(o)
	case o.connections:
		return runConnections(o)
	case o.metrics:
		return runMetrics(ctx, o)
	case o.selftest && o.listen:
		return serveSelftest(ctx, o)
	case o.selftest:
		return runSelftest(ctx, o)
	case o.relay:
		return runForward(ctx, o)
	case o.listen && o.bench:
		return serve(ctx, o, serveBench)
	case o.listen:
		return serve(ctx, o, newPipe(o).run)
	}
	p, err := dial(ctx, o, o.address)
	switch {
	case err != nil:
		return err
	case o.probe:
		return p.close()
	case o.bench:
		return p.handle(ctx, o.idle, func(ctx context.Context, p *peer) error { return runBench(ctx, o, p) })
	}
	return newPipe(o).runDialed(ctx, p)
}

// signalContext returns a context that the first signal to stop cancels. A second
// one kills the process.
func signalContext() context.Context {
	signal.Ignore(syscall.SIGPIPE) // so that a closed stdout is an error, which resets the connection
	signals := make(chan os.Signal, 1)
	for _, s := range []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP} {
		if !signal.Ignored(s) { // as under nohup
			signal.Notify(signals, s)
		}
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		s := <-signals
		signal.Stop(signals)
		if s == syscall.SIGHUP {
			cancel(errHangup)
		} else {
			cancel(fmt.Errorf("%w (%v)", errSignal, s))
		}
	}()
	return ctx
}

// causeOr prefers the reason why ctx ended to err, which is then only its echo.
func causeOr(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func versionText() string {
	v := version
	if info, ok := debug.ReadBuildInfo(); ok && v == "" {
		v = info.Main.Version
	}
	return fmt.Sprintf("rdmacat %s (%s, %s/%s)", v, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
