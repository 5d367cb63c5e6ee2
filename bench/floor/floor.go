//go:build floor

// Package floor shows the least that a net.Conn over RDMA can cost in Go. All the
// connections of a process share one queue pair, one goroutine polls for their
// messages, and each Write posts a message of its own.
//
// It is a yardstick for the benchmarks and nothing more. It has no flow control
// and no real deadlines, it frees nothing, and it ends the process on an error of
// the device. A process may either listen once, for one other process, or dial one
// address. On each connection, a message must be answered before the next is sent.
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
	"encoding/binary"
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
	// MaxConns is how many connections may be open at once. Each can have two messages
	// on their way: the close of the connection before it, and its own.
	MaxConns = C.DEPTH / 2

	// MaxWrite is the most bytes that one Write takes.
	MaxWrite = C.SLOT_BYTES - headerSize

	// A message begins with its connection's number, in 4 bytes, and its kind, in 2.
	headerSize = 6

	// spinTime is how long the poller polls an empty queue before it sleeps.
	spinTime = 20 * time.Microsecond
)

// A kind says what a message means.
type kind uint16

const (
	kindData kind = iota
	kindDial
	kindAccept
	kindClose
)

var (
	conns      [1 << 16]atomic.Pointer[conn] // the open ones, each at its number modulo the length
	lastNumber atomic.Uint32
	backlog    = make(chan *conn, MaxConns)
	firstDial  sync.Once

	sending  sync.Mutex // guards outgoing and the send queue
	outgoing []byte
)

func entry(number uint32) *atomic.Pointer[conn] { return &conns[number%uint32(len(conns))] }

// Dial connects to a host and port. The first call makes the queue pair, and a later one takes one round trip.
func Dial(address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	firstDial.Do(func() {
		C.floor_dial(cString(host), cString(port))
		go poll()
	})
	c := newConn(lastNumber.Add(1), dialing)
	for !entry(c.number).CompareAndSwap(nil, c) {
		c.number = lastNumber.Add(1)
	}
	send(c.number, kindDial, nil)
	c.awaitAccept()
	return c, nil
}

// Listen listens on a host and port.
func Listen(address string) (net.Listener, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	l := listener{int(C.floor_listen(cString(host), cString(port)))}
	go func() {
		C.floor_accept()
		poll()
	}()
	return l, nil
}

// cString returns s as a C string in Go's memory.
func cString(s string) *C.char { return (*C.char)(unsafe.Pointer(&append([]byte(s), 0)[0])) }

type listener struct{ port int }

func (l listener) Addr() net.Addr { return &net.TCPAddr{Port: l.port} }
func (listener) Close() error     { return nil }

func (listener) Accept() (net.Conn, error) {
	c := <-backlog
	send(c.number, kindAccept, nil)
	return c, nil
}

func send(number uint32, k kind, p []byte) {
	sending.Lock()
	defer sending.Unlock()
	outgoing = binary.LittleEndian.AppendUint32(outgoing[:0], number)
	outgoing = binary.LittleEndian.AppendUint16(outgoing, uint16(k))
	outgoing = append(outgoing, p...)
	first := unsafe.Pointer(&outgoing[0])
	C.floor_send(first, C.int(len(outgoing)))
}

func receive(message []byte) {
	number, k := binary.LittleEndian.Uint32(message), kind(binary.LittleEndian.Uint16(message[4:]))
	if k == kindDial {
		c := newConn(number, established)
		entry(number).Store(c)
		backlog <- c
		return
	}
	if c := entry(number).Load(); c != nil && c.number == number {
		c.deliver(k, message[headerSize:])
	}
}

// poll hands each message to its connection, and yields to other goroutines
// between polls. When nothing has come for spinTime, it asks for an interrupt,
// polls once more for a message that came just before, and sleeps in Go's netpoller.
func poll() {
	channel, err := os.NewFile(uintptr(C.floor_channel_fd()), "completion channel").SyscallConn()
	if err != nil {
		log.Fatal(err)
	}
	slots := unsafe.Slice((*[C.SLOT_BYTES]byte)(unsafe.Pointer(C.floor_slots())), C.DEPTH)
	var arrivals [C.BATCH]C.struct_arrival
	var n, arm C.int
	for lastArrival := time.Now(); ; {
		n = C.floor_poll(&arrivals[0], n, arm)
		for _, a := range arrivals[:n] {
			receive(slots[a.slot][:a.length])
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
