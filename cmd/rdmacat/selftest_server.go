package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"slices"
	"time"
)

// A selftestServer is the listener of selftest. It serves one connection at a time
// on the fabric, so a step's failure is recorded before the next step starts.
type selftestServer struct {
	fabric, tcp *listener // tcp is nil if hello says why
	hello       helloNote
	client      string            // the IP address of the run under way, or ""
	failures    map[string]string // of that run, by step
	outcome     error             // as the client told it
}

func serveSelftest(ctx context.Context, o *options) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s, err := newSelftestServer(ctx, o)
	if err != nil {
		return err
	}
	if err := s.serve(ctx); err != nil {
		return err
	}
	log.Printf("selftest passed; %s has the report", s.client)
	return nil
}

// newSelftestServer listens until ctx ends.
func newSelftestServer(ctx context.Context, o *options) (*selftestServer, error) {
	onFabric, onTCP := *o, *o
	onFabric.remoteMemory, onTCP.announce = true, false
	fabric, err := listen(ctx, &onFabric)
	if err != nil {
		return nil, err
	}
	s := &selftestServer{fabric: fabric, failures: map[string]string{}}

	// iWARP and soft take their port from TCP, so TCP gets the next one, or else any.
	bound := fabric.Addr().(*net.TCPAddr)
	for _, port := range []int{bound.Port + 1, 0} {
		onTCP.address = address{network: "tcp" + o.address.family()}.at(hostOf(bound.String()), port)
		if s.tcp, err = listen(ctx, &onTCP); err == nil {
			s.hello.TCPPort = s.tcp.Addr().(*net.TCPAddr).Port
			return s, nil
		}
	}
	s.hello.TCPError = err.Error()
	return s, nil
}

// serve waits for a client for as long as it takes, and serves its run.
func (s *selftestServer) serve(ctx context.Context) error {
	if s.tcp != nil {
		go s.serveTCP(ctx)
	}
	for {
		p, err := s.accept(ctx)
		if err != nil {
			return err
		}
		name := p.String()
		step, err := s.serveStep(ctx, p)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case step == stepVerdict:
			return cmp.Or(s.outcome, err)
		case err != nil && step == "":
			log.Printf("%s: %v", name, err)
		case err != nil:
			s.failures[step] = cmp.Or(s.failures[step], err.Error())
			if !s.fabric.alone {
				log.Printf("%s: %v", step, err)
			}
		}
	}
}

// accept gives up on a client that has begun a run and then stays away.
func (s *selftestServer) accept(ctx context.Context) (*peer, error) {
	if s.client == "" {
		return s.fabric.accept(ctx)
	}
	patience := time.AfterFunc(benchPatience, func() { s.fabric.Close() })
	p, err := s.fabric.accept(ctx)
	if !patience.Stop() && err != nil {
		err = fmt.Errorf("selftest failed: nothing came from %s for %v", s.client, benchPatience)
	}
	return p, err
}

// serveStep serves one connection, and returns the step that it asked for, if any.
func (s *selftestServer) serveStep(ctx context.Context, p *peer) (step string, err error) {
	err = p.handle(ctx, stepLimit, func(ctx context.Context, p *peer) error {
		var name string
		if err := receiveMagic(p); err != nil {
			return err
		}
		if err := receiveNote(p, &name); err != nil {
			return err
		}
		h, err := s.handler(name, hostOf(p.conn.RemoteAddr().String()))
		if err != nil {
			return err
		}
		step = name
		return h(ctx, p)
	})
	return step, err
}

func (s *selftestServer) handler(step, client string) (handler, error) {
	i := slices.IndexFunc(trials, func(t trial) bool { return t.name == step })
	switch {
	case step == stepHello && (s.client == "" || s.client == client):
		s.client = client
		clear(s.failures)
		return s.greet, nil
	case client != s.client:
		return nil, errors.New("it is not the host whose run is under way")
	case step == stepVerdict:
		return s.conclude, nil
	case step == stepSpeed:
		return serveCheckedTests, nil
	case i >= 0:
		return trials[i].server, nil
	}
	return nil, fmt.Errorf("it asks for the unknown step %.40q", step)
}

func serveCheckedTests(ctx context.Context, p *peer) error { return serveTests(ctx, p, true) }

func (s *selftestServer) greet(ctx context.Context, p *peer) error {
	if err := cmp.Or(sendMagic(p), sendNote(p, s.hello)); err != nil {
		return err
	}
	return p.shutdown(ctx)
}

func (s *selftestServer) conclude(ctx context.Context, p *peer) error {
	if err := sendNote(p, verdictNote{reportHost(s.fabric.address, s.client), s.failures}); err != nil {
		return err
	}
	var failed []string
	if err := receiveNote(p, &failed); err != nil {
		return err
	}
	s.outcome = selftestError(failed)
	return p.shutdown(ctx)
}

// serveTCP serves the speed tests over TCP until ctx ends. The client reports their failures.
func (s *selftestServer) serveTCP(ctx context.Context) {
	for {
		p, err := s.tcp.accept(ctx)
		if err != nil {
			return
		}
		if err := p.handle(ctx, stepLimit, serveCheckedTests); err != nil && ctx.Err() == nil {
			log.Printf("%s: %v", stepTCP, err)
		}
	}
}
