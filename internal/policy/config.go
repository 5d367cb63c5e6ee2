package policy

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/settings"
)

// Config has the fields of rdmanet.Config, which describes them and converts to it.
type Config struct {
	Logger         *zap.Logger
	KeepAlive      time.Duration
	Spin           time.Duration
	RemoteMemory   bool
	TOS            uint8
	AckTimeout     time.Duration
	Device         string
	DisableSharing bool
	OutageTimeout  time.Duration
}

// environment returns the Config that RDMANET describes. Only tests replace it.
var environment = sync.OnceValues(func() (Config, error) {
	s, err := settings.FromEnv()
	if s.Metrics {
		statusServer.Hold()
	}
	return configOf(s, err)
})

func configOf(s settings.Settings, err error) (Config, error) {
	return Config{
		Logger: s.Logger(), KeepAlive: s.KeepAlive, Spin: s.Spin, TOS: s.TOS, AckTimeout: s.AckTimeout,
		Device: s.Device, DisableSharing: s.DisableSharing, OutageTimeout: s.OutageTimeout,
	}, err
}

// applyEnvironment fills cfg's zero fields from RDMANET.
func (cfg *Config) applyEnvironment() error {
	env, err := environment()
	cfg.Logger = cmp.Or(cfg.Logger, env.Logger)
	cfg.KeepAlive = cmp.Or(cfg.KeepAlive, env.KeepAlive)
	cfg.Spin = cmp.Or(cfg.Spin, env.Spin)
	cfg.TOS = cmp.Or(cfg.TOS, env.TOS)
	cfg.AckTimeout = cmp.Or(cfg.AckTimeout, env.AckTimeout)
	cfg.OutageTimeout = cmp.Or(cfg.OutageTimeout, env.OutageTimeout)
	cfg.Device = cmp.Or(cfg.Device, env.Device)
	cfg.DisableSharing = cfg.DisableSharing || env.DisableSharing
	return err
}

// engineConfig checks cfg, and returns it in the engine's terms.
func (cfg *Config) engineConfig() (engine.Config, error) {
	if cfg.AckTimeout < 0 {
		return engine.Config{}, fmt.Errorf("Config.AckTimeout is negative: %v", cfg.AckTimeout)
	}
	return engine.Config{
		Logger: cfg.Logger, KeepAlive: cfg.KeepAlive, Spin: cfg.Spin, RemoteMemory: cfg.RemoteMemory,
		TOS: cfg.TOS, AckTimeout: cfg.AckTimeout, DisableSharing: cfg.DisableSharing, OutageTimeout: cfg.OutageTimeout,
	}, nil
}

var silentLogger = zap.NewNop()

func (cfg *Config) logger() *zap.Logger { return cmp.Or(cfg.Logger, silentLogger) }
