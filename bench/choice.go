package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

const (
	defaultRounds = 5
	defaultLength = time.Second
)

var (
	defaultSizes      = []int{1, 64, 1 << 10, 16 << 10, 64 << 10, 1 << 20, 4 << 20}
	defaultContenders = []string{"rdmanet", "rstream", "verbs", "tcp"}
)

// A contest is a work and the contenders that take turns at it.
type contest struct {
	work   work
	with   []string
	rounds int
}

// A choice holds the flags that say what to run. A zero field leaves the matter to the set.
type choice struct {
	sets, with   string // plain strings, so that a later flag replaces the one that scripts/bench gives
	kinds        []string
	sizes, conns []int
	rounds       int
	length       time.Duration
	conditions
}

func (c *choice) addFlags(f *pflag.FlagSet) {
	f.StringVar(&c.sets, "set", "headline", "named lists of works: "+namesOf(sets))
	f.StringSliceVar(&c.kinds, "work", nil, "works to run in place of the sets: "+namesOf(patterns))
	f.IntSliceVar(&c.sizes, "sizes", nil, "message sizes for --work (default: 64 for a request, 1024 for HTTP, and otherwise 1 B to 4 MiB)")
	f.IntSliceVar(&c.conns, "conns", []int{1, 16, 256}, "connection counts for --work; for Dial, how many dial at once; for FirstDial, how many listeners")
	f.StringVar(&c.with, "with", "", "the contenders, of which the first is compared with the others: "+namesOf(contenders))
	f.IntVar(&c.rounds, "rounds", 0, fmt.Sprintf("how often each contender runs each work (default: the set's, or %d)", defaultRounds))
	f.DurationVar(&c.length, "time", 0, fmt.Sprintf("the length of one run (default: the set's, or %v)", defaultLength))
	f.IntVar(&c.Rate, "rate", 0, "pace the requests to this many a second, over all connections")
	f.IntVar(&c.Pairs, "pairs", 0, "run this many pairs of processes at once")
	f.IntVar(&c.Busy, "busy", 0, "run beside this many processes that each keep a core busy")
	f.BoolVar(&c.Neighbours, "neighbours", false, "time a loopback TCP echo and a 1 ms timer inside each end")
}

func namesOf[K ~string, V any](m map[K]V) string {
	var names []string
	for name := range maps.Keys(m) {
		names = append(names, string(name))
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

// contests returns what the flags ask for, without the works that none of the contenders does.
func (c *choice) contests() ([]contest, error) {
	chosen, err := c.chosenSets()
	if err != nil {
		return nil, err
	}
	if c.rounds < 0 {
		return nil, errors.New("--rounds must be positive")
	}
	var all []contest
	for _, s := range chosen {
		for _, w := range s.works {
			w = c.adjust(w)
			if err := w.check(); err != nil {
				return nil, err
			}
			with, err := c.contendersFor(s, w)
			if err != nil {
				return nil, err
			}
			if len(with) > 0 {
				all = append(all, contest{w, with, cmp.Or(c.rounds, s.rounds, defaultRounds)})
			}
		}
	}
	if len(all) == 0 {
		return nil, errors.New("none of the contenders does any of the works")
	}
	return all, nil
}

func (c *choice) chosenSets() ([]set, error) {
	if len(c.kinds) > 0 {
		return []set{{works: c.listedWorks()}}, nil
	}
	var chosen []set
	for name := range strings.SplitSeq(c.sets, ",") {
		s, ok := sets[name]
		if !ok {
			return nil, fmt.Errorf("no such set as %q", name)
		}
		chosen = append(chosen, s)
	}
	return chosen, nil
}

// listedWorks returns every combination of --work, --conns and --sizes.
func (c *choice) listedWorks() (works []work) {
	for _, name := range c.kinds {
		sizes := defaultSizes
		if usual := patterns[kind(name)].size; len(c.sizes) > 0 {
			sizes = c.sizes
		} else if usual > 0 {
			sizes = []int{usual}
		}
		for _, n := range c.conns {
			for _, size := range sizes {
				works = append(works, work{Kind: kind(name), Size: size, Conns: n})
			}
		}
	}
	return works
}

// adjust applies the flags to a work.
func (c *choice) adjust(w work) work {
	w.Rate, w.Pairs, w.Busy = cmp.Or(c.Rate, w.Rate), cmp.Or(c.Pairs, w.Pairs), cmp.Or(c.Busy, w.Busy)
	w.Neighbours = w.Neighbours || c.Neighbours
	w.Length = cmp.Or(c.length, w.Length, defaultLength)
	if patterns[w.Kind].family == throughput || w.Kind == pingPong {
		// With large messages, many connections need longer for each to get its turns.
		w.Length *= time.Duration(1 + w.Conns/64)
	}
	return w
}

func (c *choice) contendersFor(s set, w work) (able []string, err error) {
	names := defaultContenders
	if c.with != "" {
		names = strings.Split(c.with, ",")
	} else if s.with != nil {
		names = s.with
	}
	for _, name := range names {
		if contenders[name] == nil {
			return nil, fmt.Errorf("no such contender as %q", name)
		}
		if contenders[name].does(w) {
			able = append(able, name)
		}
	}
	return able, nil
}
