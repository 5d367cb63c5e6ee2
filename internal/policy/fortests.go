package policy

import (
	"time"

	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/settings"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/iwarp"
)

// This file is for the conformance suite, which is in package rdmanet. Nothing else calls it.

// SetTransport runs the named network over t until restore is called. No dial
// or listen may run meanwhile.
func SetTransport(network string, t fabric.Transport) (restore func()) {
	old, oldHasCard := engines[family(network)], hasCard
	hasCard = func() bool { return true }
	engines[family(network)] = engine.NewEngine(t, iwarp.Transport)
	forgetFailures()
	return func() {
		engines[family(network)], hasCard = old, oldHasCard
		forgetFailures()
	}
}

func forgetFailures() {
	failures.mu.Lock()
	defer failures.mu.Unlock()
	clear(failures.hosts)
	clear(failures.ports)
	warned.mu.Lock()
	defer warned.mu.Unlock()
	clear(warned.addresses)
}

// SetHeadStart gives RDMA that long on "auto", on the terms of SetTransport.
func SetHeadStart(d time.Duration) (restore func()) {
	old := headStart
	headStart = d
	return func() { headStart = old }
}

// AgeFailures makes all that "auto" remembers due for another try.
func AgeFailures() {
	failures.mu.Lock()
	defer failures.mu.Unlock()
	for _, table := range []failureTable{failures.hosts, failures.ports} {
		for key, f := range table {
			table[key] = failure{f.reason, time.Now()}
		}
	}
}

// Rechecks returns how many silent hosts are being dialled in the background.
func Rechecks() int {
	failures.mu.Lock()
	defer failures.mu.Unlock()
	return len(failures.rechecks)
}

// SetEnvironment stands for a value of RDMANET, on the terms of SetTransport.
func SetEnvironment(text string) (restore func()) {
	old := environment
	environment = func() (Config, error) { return configOf(settings.Parse(text)) }
	return func() { environment = old }
}

// WithEnvironment returns cfg as a dial or a listener would use it.
func (cfg Config) WithEnvironment() Config {
	_ = cfg.applyEnvironment() // other tests look at the error
	return cfg
}

// SetRetryAfter sets how long "auto" leaves RDMA alone after a failure, on the terms of SetTransport.
func SetRetryAfter(d time.Duration) (restore func()) {
	old := retryAfter
	retryAfter = d
	return func() { retryAfter = old }
}
