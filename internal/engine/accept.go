package engine

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file takes one request from the listener as far as Accept.

// openTimeout is how long a dialer has, after the answer to its request, to send Open.
const openTimeout = 10 * time.Second

var errNoOpen = errors.New("the dialer did not finish its handshake in time")

// admit takes a request, which holds a token of the backlog, as far as Accept.
func (l *Listener) admit(req fabric.Request, hello wire.Hello) {
	var c *Conn
	var err error
	l.engine.accepts.do(func() { c, err = l.accept(req, hello) })
	if err == nil {
		err = c.awaitOpen(l.ctx)
	}
	if err != nil {
		<-l.backlog
		if l.ctx.Err() == nil {
			l.logRefusal(req, err)
		}
		return
	}
	metrics.accepted.Add(1)
	l.ready <- c
}

// accept makes a connection for req and answers the dialer.
func (l *Listener) accept(req fabric.Request, peer wire.Hello) (*Conn, error) {
	ep, err := req.Open()
	if err != nil {
		why := wire.RefusedResources
		if errors.Is(err, syscall.EMSGSIZE) {
			why = wire.RefusedMTU
		}
		req.Reject(why.Marshal())
		return nil, err
	}
	c, err := l.engine.newConn(ep, l.cfg.Config, false)
	if err != nil {
		req.Reject(wire.RefusedResources.Marshal())
		ep.Stop()
		ep.Close()
		return nil, err
	}
	c.mu.Lock()
	defer c.unlock()
	hello := c.hello()
	if err = c.agree(hello, peer); err == nil {
		_, err = c.handshake(l.ctx, hello)
	}
	if err != nil {
		c.fail(err)
		return nil, err
	}
	c.reportLoopback(peer.Loopback)
	return c, nil
}

// awaitOpen waits for the dialer's first frame, before which iWARP forbids an
// acceptor to send.
func (c *Conn) awaitOpen(ctx context.Context) error {
	c.mu.Lock()
	defer c.unlock()
	if !c.life.opened {
		c.life.openBy = c.now() + openTimeout
		c.schedule()
	}
	for !c.life.opened {
		if ctx.Err() != nil {
			c.fail(context.Cause(ctx))
		}
		if c.phase == finished {
			return c.life.cause
		}
		c.awaitChange(ctx)
	}
	c.life.established = true
	if c.phase == connecting {
		c.ep.FirstArrival()
		c.start()
	}
	return nil
}
