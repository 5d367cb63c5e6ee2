//go:build linux

package nethook

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/os/sockets"
	"github.com/rdmanet/rdmanet/internal/policy"
)

// This file finds out which options a program has set on a socket, by reading them before and
// after. Those that it does not name, such as TCP_NODELAY, have nothing to change over RDMA.

// An optionKind says what is lost if RDMA goes without an option.
type optionKind int

const (
	tuning    optionKind = 1 << iota // nothing that the program relies on
	limit                            // a guard or a limit, or a change in what calls do
	admission                        // a check of who may connect, which a proof has to pass at a listener
	handshake                        // a limit that can be set only before the connection is made
	cipher                           // the kernel's encryption
)

// A tcpOption is one that RDMA cannot obey. read returns "" if the socket does not have it.
type tcpOption struct {
	name string
	kind optionKind
	read func(socket int) string
}

func number(level, option int) func(int) string {
	return func(socket int) string {
		value, err := unix.GetsockoptInt(socket, level, option)
		if err != nil {
			return ""
		}
		return strconv.Itoa(value)
	}
}

func text(level, option int) func(int) string {
	return func(socket int) string {
		value, err := unix.GetsockoptString(socket, level, option)
		if err != nil {
			return ""
		}
		return strconv.Quote(value)
	}
}

const windowClamp = "TCP_WINDOW_CLAMP"

var tcpOptions = [...]tcpOption{
	{"TCP_ULP", cipher, readULP},
	{"a key, a filter or an extension header", admission, func(socket int) string { return strconv.Itoa(sockets.OptionMemory(socket)) }},
	{"IP_TTL", admission, number(unix.IPPROTO_IP, unix.IP_TTL)},
	{"IP_MINTTL", admission, number(unix.IPPROTO_IP, unix.IP_MINTTL)},
	{"IPV6_UNICAST_HOPS", admission, number(unix.IPPROTO_IPV6, unix.IPV6_UNICAST_HOPS)},
	{"IPV6_MINHOPCOUNT", admission, number(unix.IPPROTO_IPV6, unix.IPV6_MINHOPCOUNT)},
	{"SO_BINDTODEVICE", limit, text(unix.SOL_SOCKET, unix.SO_BINDTODEVICE)},
	{"SO_MARK", limit, number(unix.SOL_SOCKET, unix.SO_MARK)},
	{"SO_DONTROUTE", limit, number(unix.SOL_SOCKET, unix.SO_DONTROUTE)},
	{"SO_MAX_PACING_RATE", limit, number(unix.SOL_SOCKET, unix.SO_MAX_PACING_RATE)},
	{"SO_RCVLOWAT", limit, number(unix.SOL_SOCKET, unix.SO_RCVLOWAT)},
	{"SO_TIMESTAMPING", limit, number(unix.SOL_SOCKET, unix.SO_TIMESTAMPING)},
	{"SO_ZEROCOPY", limit, number(unix.SOL_SOCKET, unix.SO_ZEROCOPY)},
	{"TCP_REPAIR", limit, number(unix.IPPROTO_TCP, unix.TCP_REPAIR)},
	{"TCP_SAVE_SYN", limit, number(unix.IPPROTO_TCP, unix.TCP_SAVE_SYN)},
	{"TCP_TX_DELAY", limit, number(unix.IPPROTO_TCP, unix.TCP_TX_DELAY)},
	{"IP_OPTIONS", limit, number(unix.IPPROTO_IP, unix.IP_OPTIONS)},
	{"IP_TRANSPARENT", limit, number(unix.IPPROTO_IP, unix.IP_TRANSPARENT)},
	{"IP_LOCAL_PORT_RANGE", handshake, number(unix.IPPROTO_IP, unix.IP_LOCAL_PORT_RANGE)},
	{"IPV6_ADDR_PREFERENCES", handshake, number(unix.IPPROTO_IPV6, unix.IPV6_ADDR_PREFERENCES)},
	{"TCP_MAXSEG", handshake, number(unix.IPPROTO_TCP, unix.TCP_MAXSEG)},
	{"TCP_SYNCNT", handshake, number(unix.IPPROTO_TCP, unix.TCP_SYNCNT)},
	{windowClamp, limit, number(unix.IPPROTO_TCP, unix.TCP_WINDOW_CLAMP)},
	{"TCP_CONGESTION", tuning, text(unix.IPPROTO_TCP, unix.TCP_CONGESTION)},
	{"SO_PRIORITY", tuning, readPriority},
}

// readULP hides the protocol that Multipath TCP puts on its own subflows.
func readULP(socket int) string {
	if ulp := text(unix.IPPROTO_TCP, unix.TCP_ULP)(socket); ulp != `"mptcp"` {
		return ulp
	}
	return ""
}

// readPriority hides the priority that Linux derives from IP_TOS.
func readPriority(socket int) string {
	if tos, _ := unix.GetsockoptInt(socket, unix.IPPROTO_IP, unix.IP_TOS); tos != 0 {
		return ""
	}
	return number(unix.SOL_SOCKET, unix.SO_PRIORITY)(socket)
}

// options holds the values of a socket's options.
type options struct {
	tcpOnly [len(tcpOptions)]string

	// The library obeys these.
	reusePort   bool
	tos         uint8
	keepAlive   net.KeepAliveConfig
	linger      unix.Linger
	readBuffer  int
	userTimeout time.Duration
}

func readOptions(socket int) (o options) {
	for i, option := range tcpOptions {
		o.tcpOnly[i] = option.read(socket)
	}
	get := func(level, option int) int {
		value, _ := unix.GetsockoptInt(socket, level, option) // zero if the socket does not have it
		return value
	}
	o.reusePort = get(unix.SOL_SOCKET, unix.SO_REUSEPORT) != 0
	o.tos = uint8(max(get(unix.IPPROTO_IP, unix.IP_TOS), get(unix.IPPROTO_IPV6, unix.IPV6_TCLASS)))
	o.keepAlive = net.KeepAliveConfig{
		Enable:   get(unix.SOL_SOCKET, unix.SO_KEEPALIVE) != 0,
		Idle:     time.Duration(get(unix.IPPROTO_TCP, unix.TCP_KEEPIDLE)) * time.Second,
		Interval: time.Duration(get(unix.IPPROTO_TCP, unix.TCP_KEEPINTVL)) * time.Second,
		Count:    get(unix.IPPROTO_TCP, unix.TCP_KEEPCNT),
	}
	if linger, err := unix.GetsockoptLinger(socket, unix.SOL_SOCKET, unix.SO_LINGER); err == nil {
		o.linger = *linger
	}
	o.readBuffer = get(unix.SOL_SOCKET, unix.SO_RCVBUF) / 2 // Linux doubles what it is given
	o.userTimeout = time.Duration(get(unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT)) * time.Millisecond
	return o
}

// A Change is what a program has done to a socket's options. A nil one is no change.
type Change struct{ before, after options }

// Watch calls control, which may set options of socket.
func Watch(socket int, control func() error) (*Change, error) {
	ch := &Change{before: readOptions(socket)}
	err := control()
	ch.after = readOptions(socket)
	return ch, err
}

// changeFromNew compares a socket with a new one of its family.
func changeFromNew(socket, family int) (*Change, error) {
	fresh, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fresh)
	return &Change{readOptions(fresh), readOptions(socket)}, nil
}

// An optionError names an option that RDMA cannot obey.
type optionError string

func (e optionError) Error() string {
	return fmt.Sprintf("the socket has %s, which cannot take effect over RDMA; keep this address on TCP with RDMANET's only= or network=tcp", string(e))
}

func (optionError) Is(target error) bool { return target == errors.ErrUnsupported }

// unobeyed returns an error for the first option of those kinds that has changed, or nil.
func (ch *Change) unobeyed(kinds optionKind) error {
	for i := 0; ch != nil && i < len(tcpOptions); i++ {
		before, after := ch.before.tcpOnly[i], ch.after.tcpOnly[i]
		if tcpOptions[i].name == windowClamp && ch.before.readBuffer != ch.after.readBuffer { // from which Linux may derive it
			continue
		}
		if tcpOptions[i].kind&kinds != 0 && before != after && before != "" && after != "" {
			return optionError(tcpOptions[i].name)
		}
	}
	return nil
}

// config returns the options that must be known before a trunk is made.
func (ch *Change) config() policy.Config {
	if ch == nil {
		return policy.Config{}
	}
	return policy.Config{TOS: ch.after.tos}
}

// applyTo gives c the options that have changed and that a stream can have. These calls fail only
// once c is closed, or for a keepalive that its socket has taken already.
func (ch *Change) applyTo(c *Conn) {
	if ch == nil {
		return
	}
	before, after := &ch.before, &ch.after
	if before.keepAlive != after.keepAlive {
		c.hasOwnKeepAlive.Store(true)
		_ = c.Stream.SetKeepAliveConfig(after.keepAlive)
	}
	if before.linger != after.linger {
		seconds := -1
		if after.linger.Onoff != 0 {
			seconds = int(after.linger.Linger)
		}
		_ = c.SetLinger(seconds)
	}
	if before.readBuffer != after.readBuffer {
		_ = c.SetReadBuffer(after.readBuffer)
	}
	if before.userTimeout != after.userTimeout {
		_ = c.SetUserTimeout(after.userTimeout)
	}
}
