// Redisload runs go-redis against miniredis, a Redis server in Go, for scripts/bench-redis. It
// knows nothing of rdmanet. The client prints its commands a second, and the server how many
// connections it has had.
//
//	redisload -serve ADDRESS
//	redisload [-clients N] [-commands N] ADDRESS
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

func main() {
	serves := flag.Bool("serve", false, "be the server, until standard input ends")
	clients := flag.Int("clients", 1, "goroutines that share the pool")
	commands := flag.Int("commands", 100_000, "commands in all")
	flag.Parse()
	if *serves {
		serve(flag.Arg(0))
	} else {
		load(flag.Arg(0), *clients, *commands)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func serve(address string) {
	server := miniredis.NewMiniRedis()
	check(server.StartAddr(address))
	defer server.Close()
	fmt.Println("ready")
	_, err := io.Copy(io.Discard, os.Stdin)
	check(err)
	fmt.Println(server.TotalConnectionCount())
}

func load(address string, clients, commands int) {
	pool := redis.NewClient(&redis.Options{Addr: address, PoolSize: clients, MaxRetries: -1})
	defer pool.Close()
	start := time.Now()
	var all sync.WaitGroup
	for client := range clients {
		all.Go(func() {
			for want := range int64(commands / clients) {
				got, err := pool.Incr(context.Background(), strconv.Itoa(client)).Result()
				if check(err); got != want+1 {
					log.Fatalf("INCR gave %d, want %d", got, want+1)
				}
			}
		})
	}
	all.Wait()
	fmt.Printf("%.0f\n", float64(commands)/time.Since(start).Seconds())
}
