package policy

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine"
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
	unanswered := errors.Is(err, errRDMASlow) || errors.Is(err, syscall.ETIMEDOUT) || errors.Is(err, syscall.EHOSTUNREACH)
	return unanswered && !errors.Is(err, engine.ErrNoProof)
}

// A failureCache tells two kinds of failure apart. Silence costs a delay and concerns the
// whole host, so it is remembered until a recheck in the background gets an answer. Any
// other failure, such as a refusal, is quick and may concern one port alone, so it is
// remembered for that port until retryAfter has passed.
type failureCache struct {
	mu           sync.Mutex // guards the rest
	hosts, ports failureTable
	rechecks     map[peerKey]bool // the hosts that have one under way
}

var failures = failureCache{hosts: failureTable{}, ports: failureTable{}, rechecks: map[peerKey]bool{}}

type failure struct {
	reason  error
	retryAt time.Time
}

type failureTable map[peerKey]failure

// put adds or renews an entry.
func (t failureTable) put(key peerKey, reason error) {
	putWithin(t, key, failure{reason, time.Now().Add(retryAfter)})
}

// putWithin sets an entry of a table that holds at most maxRemembered. A full one drops an
// arbitrary entry first.
func putWithin[K comparable, V any](table map[K]V, key K, value V) {
	if _, known := table[key]; !known && len(table) >= maxRemembered {
		for other := range table {
			delete(table, other)
			break
		}
	}
	table[key] = value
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

// recall returns the reason why a dial should not try RDMA, or nil. It also reports
// whether the host is due for a recheck.
func (c *failureCache) recall(key peerKey) (recheckDue bool, reason error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if f, ok := c.hosts[key.wholeHost()]; ok {
		return !time.Now().Before(f.retryAt), f.reason
	}
	if f := c.ports[key]; time.Now().Before(f.retryAt) {
		return false, f.reason
	}
	delete(c.ports, key)
	return false, nil
}

// beginRecheck reports whether the caller may recheck key's host. If so, it calls endRecheck.
func (c *failureCache) beginRecheck(key peerKey) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	host := key.wholeHost()
	if c.rechecks[host] || len(c.rechecks) == maxRechecks {
		return false
	}
	c.rechecks[host] = true
	if f, ok := c.hosts[host]; ok {
		c.hosts.put(host, f.reason)
	}
	return true
}

func (c *failureCache) endRecheck(key peerKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.rechecks, key.wholeHost())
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
