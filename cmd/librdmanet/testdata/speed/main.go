// Speed is the Go half of scripts/bench-lib.
//
//	speed serve|dial pingpong|stream ADDRESS
//
// The dialer prints the microseconds of a round trip of 64 B, or the GB/s of writes of 64 KiB.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

var buf = make([]byte, 64<<10)

func check[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func serve(address string, pingpong bool) {
	listener := check(rdmanet.Listen("tcp", address))
	fmt.Println("listening")
	conn := check(listener.Accept())
	defer conn.Close()
	for {
		n, err := conn.Read(buf)
		if errors.Is(err, io.EOF) {
			return
		}
		if check(n, err); pingpong {
			check(conn.Write(buf[:n]))
		}
	}
}

// rate returns the steps per second over that time.
func rate(conn net.Conn, pingpong bool, d time.Duration) float64 {
	start, steps := time.Now(), 0.0
	for ; time.Since(start) < d; steps += 100 {
		for range 100 {
			if pingpong {
				check(conn.Write(buf[:64]))
				check(io.ReadFull(conn, buf[:64]))
			} else {
				check(conn.Write(buf))
			}
		}
	}
	return steps / time.Since(start).Seconds()
}

func main() {
	role, pingpong, address := os.Args[1], os.Args[2] == "pingpong", os.Args[3]
	for i := range buf {
		buf[i] = 1 // untouched pages would all be the kernel's one page of zeros
	}
	if role == "serve" {
		serve(address, pingpong)
		return
	}
	conn := check(rdmanet.Dial("tcp", address))
	defer conn.Close()
	rate(conn, pingpong, 200*time.Millisecond)
	if steps := rate(conn, pingpong, time.Second); pingpong {
		fmt.Printf("%.2f\n", 1e6/steps)
	} else {
		fmt.Printf("%.2f\n", steps*float64(len(buf))/1e9)
	}
}
