package engine

import (
	"cmp"
	"net"
	"time"
)

// This file holds the options that can be changed while a connection is in use.

const (
	// These are package net's values for the zero fields of a KeepAliveConfig.
	defaultKeepAlive      = 15 * time.Second
	defaultKeepAliveCount = 9

	// maxReadBuffer bounds SetReadBuffer.
	maxReadBuffer = 8 << 20
)

// A socketEndpoint is an endpoint on a TCP socket, whose keepalive replaces the prober's.
type socketEndpoint interface {
	// SetKeepAlive is given a positive Idle and Interval. A negative Count leaves
	// the endpoint's own.
	SetKeepAlive(net.KeepAliveConfig) error
}

// CheckOpen returns net.ErrClosed if the application has closed c.
func (c *Conn) CheckOpen() error { return c.whileInUse(func() {}) }

// SetReadBuffer lets the peer write n bytes ahead of the reader, if that is more than usual.
func (c *Conn) SetReadBuffer(n int) error {
	// The limit is only renewed when half of the window is left.
	return c.whileInUse(func() { c.rx.leastWindow = 2 * uint64(max(0, min(n, maxReadBuffer))) })
}

// SetKeepAlive is net.TCPConn's.
func (c *Conn) SetKeepAlive(enable bool) error {
	return c.changeKeepAlive(func(k *net.KeepAliveConfig) { k.Enable = enable })
}

// SetKeepAlivePeriod is net.TCPConn's.
func (c *Conn) SetKeepAlivePeriod(idle time.Duration) error {
	return c.changeKeepAlive(func(k *net.KeepAliveConfig) { setKeepAliveTime(&k.Idle, idle) })
}

// SetKeepAliveConfig is net.TCPConn's.
func (c *Conn) SetKeepAliveConfig(to net.KeepAliveConfig) error {
	return c.changeKeepAlive(func(k *net.KeepAliveConfig) {
		k.Enable = to.Enable
		setKeepAliveTime(&k.Idle, to.Idle)
		setKeepAliveTime(&k.Interval, to.Interval)
		if to.Count >= 0 {
			k.Count = cmp.Or(to.Count, defaultKeepAliveCount)
		}
	})
}

// setKeepAliveTime follows package net: a negative time changes nothing, zero is the
// default, and any other is rounded up to whole seconds.
func setKeepAliveTime(field *time.Duration, d time.Duration) {
	if d >= 0 {
		*field = (min(cmp.Or(d, defaultKeepAlive), longest) + time.Second - 1).Truncate(time.Second)
	}
}

func (c *Conn) changeKeepAlive(change func(*net.KeepAliveConfig)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closer.inUse() {
		return net.ErrClosed
	}
	old := c.keepAlive
	if change(&c.keepAlive); c.keepAlive == old || c.phase != connected {
		return nil
	}
	if ep, ok := c.ep.(socketEndpoint); ok {
		err := ep.SetKeepAlive(c.keepAlive)
		if err != nil {
			c.keepAlive = old
		}
		return err
	}
	c.configureProber()
	c.schedule()
	return nil
}

// initialKeepAlive returns cfg.KeepAlive in the form that the setters change.
func (cfg Config) initialKeepAlive() net.KeepAliveConfig {
	period := cmp.Or(cfg.KeepAlive, defaultKeepAlive)
	return net.KeepAliveConfig{Enable: cfg.KeepAlive != 0, Idle: period, Interval: period, Count: -1}
}

// configureProber gives the prober the times that follow from c.keepAlive.
func (c *Conn) configureProber() {
	p, k := &c.prober, c.keepAlive
	p.keepAlive, p.deadTimeout = 0, 0
	if !k.Enable || c.info.Soft { // where TCP has a keepalive of its own
		return
	}
	p.keepAlive = k.Idle
	if p.peerSoft { // a process answers the probes, and it may just be stopped
		return
	}
	// The device repeats a probe by itself, so one probe gets the time of Count.
	// InfiniBand's own retries end sooner than this. iWARP would leave it to TCP,
	// for many minutes.
	count := int64(2)
	if k.Count > 0 {
		count = min(int64(k.Count), int64(longest/k.Interval))
	}
	p.deadTimeout = max(time.Duration(count)*k.Interval, 10*c.cfg.AckTimeout)
}
