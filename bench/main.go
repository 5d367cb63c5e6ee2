// Bench measures rdmanet beside rsocket, raw verbs and TCP: on the same work, in
// turns, between two processes. docs/performance.md describes the method.
//
//	bench --serve ADDRESS    on one host, with the address of its RDMA device
//	bench ADDRESS            on the other
//
// These two processes only steer. Each run has a new worker process on each
// host, so that nothing that one run leaves behind can disturb the next.
//
// Each run goes to standard output in benchstat's format, and a table of medians
// to standard error.
package main

import (
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"time"

	"github.com/spf13/pflag"
)

var (
	serve = pflag.Bool("serve", false, "be the far end, for one client")
	port  = pflag.Int("port", 18600, "the TCP port that steers the far end; runs use the 1000 ports above it")

	brief      = pflag.Bool("brief", false, "print one line for each contender, in place of every figure with its range")
	plotFile   = pflag.String("plot", "", "draw the results on one connection into this SVG file")
	profileDir = pflag.String("profile", "", "write a CPU profile of each end of each run into this directory")
	settle     = pflag.Duration("settle", 10*time.Second, "how long Idle and Closed wait before they measure")
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("bench: ")
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	if isWorker() {
		return runWorker()
	}
	var chosen choice
	chosen.addFlags(pflag.CommandLine)
	pflag.Parse()
	if pflag.NArg() != 1 {
		fmt.Fprintln(os.Stderr, "usage: bench [flags] ADDRESS")
		pflag.PrintDefaults()
		os.Exit(2)
	}
	host := pflag.Arg(0)
	if *serve {
		ln, err := net.Listen("tcp", address(host, *port))
		if err != nil {
			return err
		}
		return serveClient(ln)
	}

	// The far end exits when its client does, so connect even if the flags are wrong.
	far, err := dialFarEnd(host, *port)
	if err != nil {
		return err
	}
	defer far.session.Close()
	contests, err := chosen.contests()
	if err != nil {
		return err
	}
	table, err := compare(far, contests)
	return errors.Join(err, publish(table))
}

// compare runs every contest, with the contenders taking turns so that a slow
// spell of the machine hits them alike. After an error it returns the contests
// that were complete.
func compare(far *farEnd, contests []contest) (table [][]*series, err error) {
	for _, c := range contests {
		var rivals []*series
		for _, name := range c.with {
			rivals = append(rivals, &series{work: c.work, name: name})
		}
		for range c.rounds {
			for _, s := range rivals {
				r, err := contenders[s.name].run(far, s)
				if err != nil {
					return table, fmt.Errorf("%s, %v: %w", s.name, s.work, err)
				}
				s.add(r)
			}
		}
		table = append(table, rivals)
	}
	return table, nil
}

func publish(table [][]*series) error {
	if len(table) == 0 {
		return nil
	}
	if *brief {
		printBrief(os.Stderr, table)
	} else {
		printTable(os.Stderr, table)
	}
	if *plotFile == "" {
		return nil
	}
	svg, err := drawPlot(table)
	if err != nil {
		return err
	}
	return os.WriteFile(*plotFile, svg, 0o644)
}
