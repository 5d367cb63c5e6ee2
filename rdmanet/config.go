package rdmanet

import (
	"time"

	"go.uber.org/zap"
)

// Config holds the options of a connection. The zero value works, and the two
// ends need not agree.
//
// The environment variable RDMANET, as in RDMANET=spin=off,log=info, replaces the
// defaults of Logger, KeepAlive, Spin, TOS, AckTimeout, Device, DisableSharing and
// OutageTimeout. A field that is set wins.
type Config struct {
	// Logger gets a warning for each refused peer and abnormal end, for each link that is
	// lost or replaced, and once for each address for which "auto" uses TCP although this host has a working card. At the
	// info level it also hears what carries each connection, and why if that is TCP.
	// It never hears of the data path. Nil is silent.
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
	// not apply to TCP connections. On RoCE, zero stands for the port's default_roce_tos.
	TOS uint8

	// AckTimeout is how long an InfiniBand or RoCE device waits before it sends
	// a packet again; after seven tries the link is lost. Zero means half a
	// second. Raise it on a fabric that pauses for seconds. iWARP devices do not
	// use it, and some RoCE cards ignore it too.
	AckTimeout time.Duration

	// Device limits the network "verbs" to a device, as in "mlx5_1", to one of its
	// ports, as in "mlx5_1:1", or to one GID index of that, as in "mlx5_1:1:3".
	// Several may be given, with commas between them. Empty leaves the choice among
	// all active ports. Other networks ignore it, since there the address decides.
	Device string

	// DisableSharing gives each connection a queue pair of its own. Otherwise the
	// connections from one process to one listener share a few, which makes a dial much
	// faster and an idle connection much smaller. It is enough for the dialer or the
	// listener to set it.
	DisableSharing bool

	// OutageTimeout is how long a connection waits for a way to its peer after its link has
	// failed. Calls then fail with ETIMEDOUT. Zero means two minutes. A negative value at either
	// end turns recovery off, so that a connection ends with its link.
	OutageTimeout time.Duration
}
