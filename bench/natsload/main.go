// Natsload sends requests through the NATS server at NATS_URL and answers them, each
// client and each responder on a connection of its own. It prints the requests a second,
// and the median and the 99th percentile of their times in microseconds.
//
// It knows nothing of rdmanet: scripts/bench builds it with go and with rdmago.
package main

import (
	"bytes"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	size     = 128
	patience = 10 * time.Second
)

func main() {
	clients := flag.Int("clients", 64, "connections that send requests")
	responders := flag.Int("responders", 1, "connections that answer them")
	requests := flag.Int("requests", 192_000, "requests in all, after a warm-up of a tenth as many")
	flag.Parse()
	if *responders < 1 || *clients < *responders || *requests < *clients {
		log.Fatal("want 1 <= responders <= clients <= requests")
	}

	for i := range *responders {
		respond(connect(), subject(i))
	}
	conns := make([]*nats.Conn, *clients)
	for i := range conns {
		conns[i] = connect()
	}
	each := *requests / *clients
	run(conns, *responders, each/10)
	start := time.Now()
	times := run(conns, *responders, each)
	rate := float64(len(times)) / time.Since(start).Seconds()

	slices.Sort(times)
	fmt.Printf("%.0f %d %d\n", rate, times[len(times)/2].Microseconds(), times[len(times)*99/100].Microseconds())
}

func subject(responder int) string { return fmt.Sprint("bench.", responder) }

func connect() *nats.Conn {
	conn, err := nats.Connect(os.Getenv("NATS_URL"))
	check(err)
	return conn
}

// respond answers each request on subject with its own bytes.
func respond(conn *nats.Conn, subject string) {
	_, err := conn.Subscribe(subject, func(m *nats.Msg) { check(m.Respond(m.Data)) })
	check(err)
	check(conn.Flush())
}

// run has each connection send n requests, one after another, and returns all their times.
func run(conns []*nats.Conn, responders, n int) []time.Duration {
	times := make([]time.Duration, len(conns)*n) // each goroutine writes its own part
	var clients sync.WaitGroup
	for i, conn := range conns {
		clients.Go(func() { request(conn, subject(i%responders), times[i*n:][:n]) })
	}
	clients.Wait()
	return times
}

// request sends one request for each element of times, and notes there how long it took.
func request(conn *nats.Conn, subject string, times []time.Duration) {
	body := bytes.Repeat([]byte{'x'}, size)
	for i := range times {
		start := time.Now()
		reply, err := conn.Request(subject, body, patience)
		times[i] = time.Since(start)
		check(err)
		if !bytes.Equal(reply.Data, body) {
			log.Fatalf("the reply is %q", reply.Data)
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
