//go:build floor

// Package floor shows the least that a net.Conn over RDMA can cost in Go. A
// process has one completion queue, on which the device reports the messages of
// all connections, and one goroutine that polls it.
//
// It is a yardstick for the benchmarks and nothing more. It has no flow control,
// no closing and no real deadlines, it frees nothing, and it ends the process on
// an error of the device. A process may either listen once or dial, and each
// message must be answered before the next is sent.
package floor

/*
#cgo LDFLAGS: -lrdmacm -libverbs
#cgo noescape floor_poll
#cgo nocallback floor_poll
#cgo noescape floor_send
#cgo nocallback floor_send
#include "verbs.h"
*/
import "C"

import (
	"errors"
	"log"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

const (
	// MaxConns is how many connections a process can make in its life.
	MaxConns = C.MAX_CONNS

	// MaxWrite is the most bytes that one Write takes.
	MaxWrite = C.SLOT_BYTES

	// spinTime is how long the poller polls an empty queue before it sleeps.
	spinTime = 20 * time.Microsecond
)

var (
	conns       [MaxConns]atomic.Pointer[conn]
	startPoller = sync.OnceFunc(func() { go poll() })

	connecting sync.Mutex // guards connCount, and lets one connection be made at a time
	connCount  int
)

// Dial connects to a host and port.
func Dial(address string) (net.Conn, error) {
	host, port, err := splitForC(address)
	if err != nil {
		return nil, err
	}
	return connect(func(index C.int) { C.floor_dial(index, host, port) })
}

// Listen listens on a host and port.
func Listen(address string) (net.Listener, error) {
	host, port, err := splitForC(address)
	if err != nil {
		return nil, err
	}
	return listener{int(C.floor_listen(host, port))}, nil
}

// splitForC returns the parts of an address as C strings in Go's memory.
func splitForC(address string) (host, port *C.char, err error) {
	terminate := func(s string) *C.char { return (*C.char)(unsafe.Pointer(&append([]byte(s), 0)[0])) }
	h, p, err := net.SplitHostPort(address)
	return terminate(h), terminate(p), err
}

type listener struct{ port int }

func (l listener) Addr() net.Addr { return &net.TCPAddr{Port: l.port} }
func (listener) Close() error     { return nil }

func (listener) Accept() (net.Conn, error) {
	c, err := connect(func(index C.int) { C.floor_accept(index) })
	if errors.Is(err, errFull) {
		select {} // the server must go on with the connections that it has
	}
	return c, err
}

var errFull = errors.New("floor: too many connections")

// connect enters a connection in the table before establish makes it, since a message may arrive at once.
func connect(establish func(index C.int)) (net.Conn, error) {
	connecting.Lock()
	defer connecting.Unlock()
	if connCount == MaxConns {
		return nil, errFull
	}
	c := newConn(connCount)
	conns[connCount].Store(c)
	establish(C.int(connCount))
	connCount++
	startPoller()
	return c, nil
}

func send(index int, p []byte) {
	C.floor_send(C.int(index), unsafe.Pointer(unsafe.SliceData(p)), C.int(len(p)))
}

// poll hands each message to its connection, and yields to other goroutines
// between polls. When nothing has come for spinTime, it asks for an interrupt,
// polls once more for a message that came just before, and sleeps in Go's netpoller.
func poll() {
	channel, err := os.NewFile(uintptr(C.floor_channel_fd()), "completion channel").SyscallConn()
	if err != nil {
		log.Fatal(err)
	}
	slots := unsafe.Slice((*[C.SLOT_BYTES]byte)(unsafe.Pointer(C.floor_slots())), MaxConns*C.SLOTS_PER_CONN)
	var arrivals [C.BATCH]C.struct_arrival
	var n, arm C.int
	for lastArrival := time.Now(); ; {
		n = C.floor_poll(&arrivals[0], n, arm)
		for _, a := range arrivals[:n] {
			conns[a.slot/C.SLOTS_PER_CONN].Load().deliver(slots[a.slot][:a.length])
		}
		switch {
		case n > 0:
			runtime.Gosched()
			lastArrival, arm = time.Now(), 0
		case arm == 1:
			if err := channel.Read(func(uintptr) bool { return C.floor_take_event() == 1 }); err != nil {
				log.Fatal(err)
			}
			arm = 0
		case time.Since(lastArrival) > spinTime:
			arm = 1
		default:
			runtime.Gosched()
		}
	}
}
