package policy

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"time"
)

// This file holds what "auto" remembers of the peers that RDMA did not reach.

// retryAfter is how long RDMA is not tried again after a failure. Only tests change it.
var retryAfter = 5 * time.Second

const (
	maxRemembered = 1 << 16 // ports, and as many hosts
	maxRechecks   = 16      // under way at once; each pins a connection's memory
)

// A peerKey is what makes two dials alike.
type peerKey struct {
	host, port string // as dialled; the port is empty in the key of a whole host
	version    string
	mapped     bool // by Dialer.RDMAAddress
	local      netip.Addr
}

func (d *Dialer) peerKey(t target) peerKey {
	host, port, _ := net.SplitHostPort(t.hostport) // the dial reports a bad address
	key := peerKey{host: strings.ToLower(host), port: port, version: t.version, mapped: d.RDMAAddress != nil}
	if ip, err := netip.ParseAddr(host); err == nil {
		key.host, key.version = ip.Unmap().String(), "" // however it was written
	}
	if local, ok := d.LocalAddr.(*net.TCPAddr); ok {
		key.local = local.AddrPort().Addr()
	}
	return key
}

func (k peerKey) wholeHost() peerKey {
	k.port = ""
	return k
}

// isSilence reports whether an RDMA dial failed because nothing on the host answered.
func isSilence(err error) bool {
	return errors.Is(err, errRDMASlow) || errors.Is(err, syscall.ETIMEDOUT) || errors.Is(err, syscall.EHOSTUNREACH)
}

// A failureCache tells two kinds of failure apart. Silence costs a delay and concerns the
// whole host, so it is remembered until a recheck in the background gets an answer. Any
// other failure, such as a refusal, is quick and may concern one port alone, so it is
// remembered for that port until retryAfter has passed.
type failureCache struct {
	mu           sync.Mutex // guards the rest
	hosts, ports failureTable
	rechecks     int // under way
}

var failures = failureCache{hosts: failureTable{}, ports: failureTable{}}

type failure struct {
	reason  error
	retryAt time.Time
}

type failureTable map[peerKey]failure

// put adds or renews an entry. A full table drops an arbitrary one to make room.
func (t failureTable) put(key peerKey, reason error) {
	if _, known := t[key]; !known && len(t) >= maxRemembered {
		for other := range t {
			delete(t, other)
			break
		}
	}
	t[key] = failure{reason, time.Now().Add(retryAfter)}
}

// dropSomeExpired looks at a few arbitrary entries. A call for each new entry keeps the
// table small in a program that dials many addresses once, as a crawler does.
func (t failureTable) dropSomeExpired() {
	now, left := time.Now(), 4
	for key, f := range t {
		if !now.Before(f.retryAt) {
			delete(t, key)
		}
		if left--; left == 0 {
			return
		}
	}
}

// recall returns the reason why a dial should not try RDMA, or nil. If it also returns
// true, the caller must recheck the host and then call endRecheck.
func (c *failureCache) recall(key peerKey) (recheck bool, reason error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if f, ok := c.hosts[key.wholeHost()]; ok {
		recheck = !time.Now().Before(f.retryAt) && c.rechecks < maxRechecks
		if recheck {
			c.rechecks++
			c.hosts.put(key.wholeHost(), f.reason)
		}
		return recheck, f.reason
	}
	if f := c.ports[key]; time.Now().Before(f.retryAt) {
		return false, f.reason
	}
	delete(c.ports, key)
	return false, nil
}

func (c *failureCache) endRecheck() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.rechecks--
}

func (c *failureCache) remember(key peerKey, reason error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if isSilence(reason) {
		c.hosts.put(key.wholeHost(), reason)
	} else {
		c.ports.dropSomeExpired()
		c.ports.put(key, reason)
	}
}

// forgetHost notes that key's host has answered over RDMA.
func (c *failureCache) forgetHost(key peerKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.hosts, key.wholeHost())
}
