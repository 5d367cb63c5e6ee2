package rdmanet

import (
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/stream"
)

// Config holds the options of a connection. The zero value works, and the two
// ends need not agree.
type Config struct {
	// Logger hears of refused peers, abnormal ends and fallbacks, and never of
	// the data path. Nil is silent.
	Logger *zap.Logger

	// KeepAlive is how long a connection is idle before it probes the peer.
	// Zero means 15 seconds, and a negative value turns probes off.
	KeepAlive time.Duration

	// Spin is how long a call polls before it sleeps. Zero polls for up to
	// 100 microseconds, and only while that pays. A positive value always polls
	// that long, which can keep a core busy. A negative value never spins.
	Spin time.Duration

	// RemoteMemory allows [Conn.Export] and [Conn.Import], if the peer sets it
	// too. With it, "auto" never uses TCP.
	RemoteMemory bool

	// TOS is the IP type of service, which RoCE maps to a traffic class. It does
	// not apply to TCP connections.
	TOS uint8

	// AckTimeout is how long an InfiniBand or RoCE device waits before it sends
	// a packet again; after seven tries the connection fails. Zero means half a
	// second. Raise it on a fabric that pauses for seconds. iWARP devices do not
	// use it, and Intel's E810 ignores it in RoCE mode too.
	AckTimeout time.Duration
}

// engineConfig checks cfg, and returns it in the engine's terms.
func (cfg *Config) engineConfig() (stream.Config, error) {
	if cfg.AckTimeout < 0 {
		return stream.Config{}, fmt.Errorf("Config.AckTimeout is negative: %v", cfg.AckTimeout)
	}
	return stream.Config{
		Logger: cfg.Logger, KeepAlive: cfg.KeepAlive, Spin: cfg.Spin, RemoteMemory: cfg.RemoteMemory,
		TOS: cfg.TOS, AckTimeout: cfg.AckTimeout,
	}, nil
}

func (cfg *Config) logger() *zap.Logger {
	if cfg.Logger == nil {
		return zap.NewNop()
	}
	return cfg.Logger
}
