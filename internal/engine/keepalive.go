package engine

import (
	"cmp"
	"net"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/trunk"
)

// These are package net's values for the zero fields of a KeepAliveConfig.
const (
	defaultKeepAlive      = 15 * time.Second
	defaultKeepAliveCount = 9
)

// A socketEndpoint is an endpoint on a TCP socket, whose keepalive replaces probes.
type socketEndpoint interface {
	// SetKeepAlive is given a positive Idle and Interval. A negative Count leaves
	// the endpoint's own.
	SetKeepAlive(net.KeepAliveConfig) error
}

// keepAlives holds what a trunk's streams ask of its keepalive. The trunk follows the one
// that would find a silent peer first. A negative Count stands for the transport's own.
type keepAlives struct {
	usual, current net.KeepAliveConfig
	changed        map[net.KeepAliveConfig]int // how many streams have each other one
}

func (k *keepAlives) init(cfg Config) {
	period := cmp.Or(cfg.KeepAlive, defaultKeepAlive)
	k.usual = net.KeepAliveConfig{Enable: cfg.KeepAlive != 0, Idle: period, Interval: period, Count: -1}
	k.current = k.usual
}

// count adds n streams that have config.
func (k *keepAlives) count(config net.KeepAliveConfig, n int) {
	if config == k.usual {
		return
	}
	if k.changed == nil {
		k.changed = map[net.KeepAliveConfig]int{}
	}
	if k.changed[config] += n; k.changed[config] == 0 {
		delete(k.changed, config)
	}
}

// strictest returns the config to follow, on a trunk with that many streams.
func (k *keepAlives) strictest(streams int) net.KeepAliveConfig {
	best := k.usual
	for _, n := range k.changed {
		streams -= n
	}
	best.Enable = best.Enable && (streams > 0 || len(k.changed) == 0)
	for config := range k.changed {
		if config.Enable && (!best.Enable || config.Idle+answerTime(config) < best.Idle+answerTime(best)) {
			best = config
		}
	}
	return best
}

// answerTime is how long a probe may go unanswered. The device repeats a probe by itself,
// so one probe gets the time of Count.
func answerTime(k net.KeepAliveConfig) time.Duration {
	if k.Count <= 0 {
		return 2 * k.Interval
	}
	return time.Duration(min(int64(k.Count), int64(longest/k.Interval))) * k.Interval
}

// updateKeepAlive is called when a stream has come, gone or changed its wishes.
func (r *runner) updateKeepAlive() error {
	k := &r.keepAlives
	if len(k.changed) == 0 && k.current == k.usual || r.life.ended {
		return nil
	}
	config := k.strictest(r.trunk.Len())
	if ep, ok := r.ep.raw.(socketEndpoint); ok && config != k.current {
		err := ep.SetKeepAlive(config)
		if err != nil {
			return err
		}
	}
	k.current = config
	r.schedule()
	return nil
}

// keepAliveAt is when the trunk will have been silent for long enough to probe, or zero.
// It is rounded up so that many idle trunks share a wake-up.
func (r *runner) keepAliveAt() time.Duration {
	var idle time.Duration
	if k := &r.keepAlives.current; k.Enable {
		idle = k.Idle
	}
	if r.recovery != nil && r.listener == nil {
		idle = trunk.Earliest(idle, heartbeat)
	}
	if _, probing := r.link.Probing(); probing || idle == 0 || r.ep.info.Soft { // where TCP has a keepalive of its own
		return 0
	}
	step := idle/16 + 1
	return (r.lastHeard() + idle + step).Truncate(step)
}

// deadAt is when an unanswered probe means that the link is lost, or zero. InfiniBand's
// own retries end sooner. iWARP would leave it to TCP, for many minutes.
func (r *runner) deadAt() time.Duration {
	since, probing := r.link.Probing()
	k := &r.keepAlives.current
	if !probing || !k.Enable || r.ep.info.Soft || r.ep.peerSoft { // a process answers the probes, and it may just be stopped
		return 0
	}
	return max(r.lastHeard(), since) + max(answerTime(*k), r.cfg.deviceRetries())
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
	r := c.runner
	r.mu.Lock()
	defer r.mu.Unlock()
	if !c.inUse() {
		return net.ErrClosed
	}
	if c.hasEnded() {
		return nil
	}
	set := func(config net.KeepAliveConfig) {
		r.keepAlives.count(c.keepAlive, -1)
		r.keepAlives.count(config, 1)
		c.keepAlive = config
	}
	old, config := c.keepAlive, c.keepAlive
	change(&config)
	set(config)
	err := r.updateKeepAlive()
	if err != nil {
		set(old)
	}
	return err
}
