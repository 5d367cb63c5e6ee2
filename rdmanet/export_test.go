package rdmanet

import "github.com/rdmanet/rdmanet/internal/policy"

// Package policy describes these.
var (
	SetTransport   = policy.SetTransport
	SetHeadStart   = policy.SetHeadStart
	SetRetryAfter  = policy.SetRetryAfter
	SetEnvironment = policy.SetEnvironment
	AgeFailures    = policy.AgeFailures
	Rechecks       = policy.Rechecks
)

// WithEnvironment returns cfg as a dial or a listener would use it.
func (cfg Config) WithEnvironment() Config { return Config(policy.Config(cfg).WithEnvironment()) }
