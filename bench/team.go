package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A team is the workers of one run.
type team struct {
	far   *farEnd
	links []*link
}

// withTeam calls run beside the busy processes that w asks for, and then ends
// every worker. The busy processes are shared between the two hosts.
func withTeam(far *farEnd, w work, run func(*team) error) (err error) {
	t := &team{far: far}
	defer func() {
		for _, l := range slices.Backward(t.links) {
			err = errors.Join(err, l.close())
		}
	}()
	for i := range w.Busy {
		start := startWorker
		if i%2 == 1 {
			start = far.startWorker
		}
		if _, _, err := t.add(start, order{work: w, Role: busyRole}); err != nil {
			return err
		}
	}
	return run(t)
}

// add starts a worker and waits until it is ready.
func (t *team) add(start func(with string) (*link, error), o order) (*link, reply, error) {
	l, err := start(o.With)
	if err != nil {
		return nil, reply{}, err
	}
	t.links = append(t.links, l)
	if err := l.send(o); err != nil {
		return nil, reply{}, err
	}
	ready, err := l.receive()
	return l, ready, err
}

// addFarEnd starts the far end of o, and returns the order for its near end.
func (t *team) addFarEnd(o order) (*link, order, error) {
	o.Role, o.Host, o.Port = farRole, t.far.host, t.far.nextPort()
	l, ready, err := t.add(t.far.startWorker, o)
	o.Role, o.Port = nearRole, ready.Port
	return l, o, err
}

// runPairs does one run of s. All its pairs are warm before any of them starts.
func (t *team) runPairs(s *series) (result, error) {
	var nears, fars []*link
	for range max(1, s.work.Pairs) {
		far, o, err := t.addFarEnd(order{work: s.work, With: s.name, Settle: *settle, Profile: *profileDir != ""})
		if err != nil {
			return result{}, err
		}
		near, _, err := t.add(startWorker, o)
		if err != nil {
			return result{}, err
		}
		nears, fars = append(nears, near), append(fars, far)
	}
	for _, ends := range [][]*link{fars, nears} {
		if _, err := callAll(ends, startMessage); err != nil {
			return result{}, err
		}
	}
	// The far ends stop first, so that they do not measure the closing of the connections.
	farReplies, err := callAll(fars, stopMessage)
	if err != nil {
		return result{}, err
	}
	nearReplies, err := callAll(nears, stopMessage)
	if err != nil {
		return result{}, err
	}
	err = errors.Join(saveProfiles(s, nearRole, nearReplies), saveProfiles(s, farRole, farReplies))
	return combine(nearReplies, farReplies), err
}

// combine makes one result of the replies of all pairs. Rates add up, counts are
// divided by the operations of all pairs, and any other figure is the mean of the pairs.
func combine(nears, fars []reply) result {
	r := result{figures: figures{}}
	for _, near := range nears {
		r.ops += near.Outcome.Ops
	}
	perOp, perPair := 1/float64(r.ops), 1/float64(len(nears))
	for i, near := range nears {
		if o := near.Outcome; o.Elapsed > 0 {
			r.figures[opsPerSec] += float64(o.Ops) / o.Elapsed.Seconds()
		}
		r.figures.add("", near.Outcome.Figures, perPair)
		for prefix, u := range map[unit]usage{"": near.Usage, farPrefix: fars[i].Usage} {
			r.figures.add(prefix, u.Counts, perOp)
			r.figures.add(prefix, u.Figures, perPair)
			if u.CPU > 0 {
				r.figures[cpuPerOp] += float64(u.CPU) * perOp
			}
		}
	}
	return r
}

// saveProfiles writes files such as Echo-size64-conns4-rdmanet-near-1.1.prof.
// The last two numbers are the round and the pair.
func saveProfiles(s *series, end role, replies []reply) error {
	if *profileDir == "" {
		return nil
	}
	err := os.MkdirAll(*profileDir, 0o755)
	w := strings.NewReplacer("/", "-", "=", "").Replace(s.work.String())
	for i, r := range replies {
		name := fmt.Sprintf("%s-%s-%s-%d.%d.prof", w, s.name, end, len(s.results)+1, i+1)
		err = errors.Join(err, os.WriteFile(filepath.Join(*profileDir, name), r.Usage.Profile, 0o644))
	}
	return err
}
