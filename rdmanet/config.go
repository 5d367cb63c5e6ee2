package rdmanet

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/settings"
)

// Config holds the options of a connection. The zero value works, and the two
// ends need not agree.
//
// The environment variable RDMANET, as in RDMANET=spin=off,log=info, replaces the
// defaults of Logger, KeepAlive, Spin, TOS, AckTimeout and Device. A field that is set wins.
type Config struct {
	// Logger gets a warning for each refused peer and abnormal end. At the info
	// level it also hears what carries each connection, and why "auto" used TCP.
	// It never hears of the data path. Nil is silent.
	Logger *zap.Logger

	// KeepAlive is how long a connection is idle before it probes the peer.
	// Zero means 15 seconds, and a negative value turns probes off.
	KeepAlive time.Duration

	// Spin is how long a call polls before it sleeps. Zero polls for up to
	// 100 microseconds, and only while that pays. A busy process that shares its
	// core with others polls for up to a millisecond, and lets them run between polls.
	// A positive value always polls that long, which can keep a core busy.
	// A negative value never spins.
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
	// use it, and some RoCE cards ignore it too.
	AckTimeout time.Duration

	// Device limits the network "verbs" to a device, as in "mlx5_1", to one of its
	// ports, as in "mlx5_1:1", or to one GID index of that, as in "mlx5_1:1:3".
	// Several may be given, with commas between them. Empty leaves the choice among
	// all active ports. Other networks ignore it, since there the address decides.
	Device string
}

// environment returns the Config that RDMANET describes. Only tests replace it.
var environment = sync.OnceValues(func() (Config, error) { return configOf(settings.FromEnv()) })

func configOf(s settings.Settings, err error) (Config, error) {
	return Config{Logger: s.Logger(), KeepAlive: s.KeepAlive, Spin: s.Spin, TOS: s.TOS, AckTimeout: s.AckTimeout, Device: s.Device}, err
}

// applyEnvironment fills cfg's zero fields from RDMANET.
func (cfg *Config) applyEnvironment() error {
	env, err := environment()
	cfg.Logger = cmp.Or(cfg.Logger, env.Logger)
	cfg.KeepAlive = cmp.Or(cfg.KeepAlive, env.KeepAlive)
	cfg.Spin = cmp.Or(cfg.Spin, env.Spin)
	cfg.TOS = cmp.Or(cfg.TOS, env.TOS)
	cfg.AckTimeout = cmp.Or(cfg.AckTimeout, env.AckTimeout)
	cfg.Device = cmp.Or(cfg.Device, env.Device)
	return err
}

// engineConfig checks cfg, and returns it in the engine's terms.
func (cfg *Config) engineConfig() (engine.Config, error) {
	if cfg.AckTimeout < 0 {
		return engine.Config{}, fmt.Errorf("Config.AckTimeout is negative: %v", cfg.AckTimeout)
	}
	return engine.Config{
		Logger: cfg.Logger, KeepAlive: cfg.KeepAlive, Spin: cfg.Spin, RemoteMemory: cfg.RemoteMemory,
		TOS: cfg.TOS, AckTimeout: cfg.AckTimeout,
	}, nil
}

var silentLogger = zap.NewNop()

func (cfg *Config) logger() *zap.Logger { return cmp.Or(cfg.Logger, silentLogger) }
