package handle

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/policy"
	"github.com/rdmanet/rdmanet/internal/settings"
)

// An Option is a socket option. rdmanet.h describes each, and has the same numbers.
type Option int

// The options.
const (
	KeepAlive Option = iota + 1
	KeepIdle
	KeepInterval
	KeepCount
	Linger
	ReadBuffer
	WriteBuffer
	NoDelay
)

const (
	// Package net and the engine share these defaults.
	defaultKeepSeconds = 15
	defaultKeepCount   = 9

	// The engine lets a peer write at least the first this far ahead, and can be asked for the second.
	leastReadBuffer = 256 << 10
	mostReadBuffer  = 8 << 20
)

// optionRanges has the least and the most of each option. Those of keepalive are Linux's for TCP.
var optionRanges = map[Option][2]int{
	KeepAlive: {0, 1}, KeepIdle: {1, 32767}, KeepInterval: {1, 32767}, KeepCount: {1, 127},
	Linger: {-1, math.MaxInt32}, ReadBuffer: {0, math.MaxInt32}, WriteBuffer: {0, math.MaxInt32}, NoDelay: {0, 1},
}

// An optionSet holds the options that the program has set on a connection or a listener.
type optionSet struct {
	mu     sync.Mutex // guards the rest, and is taken before the stream's locks
	values map[Option]int
	stream stream // nil for a listener, and until a dial has succeeded
	behind bool   // the stream is TCP's, and has a linger of zero in place of the program's
}

// inherit returns a copy of s, for a connection that its listener has accepted.
func (s *optionSet) inherit() *optionSet {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &optionSet{values: maps.Clone(s.values)}
}

// attach applies the options to a new stream.
func (s *optionSet) attach(to stream) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stream = to
	for option, value := range s.values {
		if err := s.apply(option, value); err != nil {
			return err
		}
	}
	return nil
}

func unknownOption(option Option) error {
	return failure(syscall.EINVAL, fmt.Sprintf("there is no option %d", option))
}

func (s *optionSet) set(option Option, value int) error {
	limits, known := optionRanges[option]
	if !known {
		return unknownOption(option)
	}
	if value < limits[0] || value > limits[1] {
		return failure(syscall.EINVAL, fmt.Sprintf("the option's value is %d, not between %d and %d", value, limits[0], limits[1]))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stream != nil {
		if err := s.apply(option, value); err != nil {
			return err
		}
	}
	if s.values == nil {
		s.values = make(map[Option]int)
	}
	s.values[option] = value
	return nil
}

func (s *optionSet) apply(option Option, value int) error {
	keep := net.KeepAliveConfig{Enable: s.value(KeepAlive) == 1, Idle: -1, Interval: -1, Count: -1} // -1 changes nothing
	tcp, isTCP := s.stream.(*tcpConn)
	switch option {
	case KeepAlive:
		keep.Enable = value == 1
	case KeepIdle:
		keep.Idle = time.Duration(value) * time.Second
	case KeepInterval:
		keep.Interval = time.Duration(value) * time.Second
	case KeepCount:
		keep.Count = value
	case Linger:
		if s.behind {
			return nil
		}
		return s.stream.SetLinger(value)
	case ReadBuffer:
		return s.stream.SetReadBuffer(value)
	case WriteBuffer:
		if isTCP {
			return tcp.SetWriteBuffer(value)
		}
		return nil // the engine writes to the peer's buffer
	case NoDelay:
		if isTCP {
			return tcp.SetNoDelay(value == 1)
		}
		return nil // the engine delays no write
	}
	return s.stream.SetKeepAliveConfig(keep)
}

// get returns the value that is in effect.
func (s *optionSet) get(option Option) (int, error) {
	if _, known := optionRanges[option]; !known {
		return 0, unknownOption(option)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch stream := s.stream.(type) {
	case *tcpConn:
		if option == ReadBuffer || option == WriteBuffer {
			return stream.bufferSize(option)
		}
	case policy.Stream:
		if option == ReadBuffer {
			return max(leastReadBuffer, min(s.value(option), mostReadBuffer)), nil
		}
	}
	return s.value(option), nil
}

// value returns what the program has set, or else the default.
func (s *optionSet) value(option Option) int {
	if value, ok := s.values[option]; ok {
		return value
	}
	env, _ := settings.FromEnv() // the dial or listen has checked it
	switch option {
	case KeepAlive:
		if env.KeepAlive < 0 {
			return 0
		}
		return 1
	case KeepIdle:
		return cmp.Or(int(math.Ceil(max(env.KeepAlive, 0).Seconds())), defaultKeepSeconds)
	case KeepInterval:
		return defaultKeepSeconds
	case KeepCount:
		return defaultKeepCount
	case Linger:
		return -1
	case NoDelay:
		return 1
	default:
		return leastReadBuffer
	}
}
