// Grpcload runs a gRPC echo without TLS, for scripts/bench-grpc. It knows nothing of rdmanet.
// The client checks every byte of every answer, and prints its calls a second.
//
//	grpcload -serve ADDRESS
//	grpcload [-clients N] [-calls N] [-size BYTES] ADDRESS
package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
)

func main() {
	serves := flag.Bool("serve", false, "be the server, until standard input ends")
	clients := flag.Int("clients", 64, "connections, each with one call at a time")
	calls := flag.Int("calls", 64_000, "calls in all")
	size := flag.Int("size", 64, "bytes in each request and answer")
	flag.Parse()
	if *serves {
		serve(flag.Arg(0))
		return
	}
	start := time.Now()
	var all sync.WaitGroup
	for client := range *clients {
		all.Go(func() { call(flag.Arg(0), *calls / *clients, *size, rand.NewChaCha8([32]byte{byte(client)})) })
	}
	all.Wait()
	fmt.Printf("%.0f\n", float64(*calls)/time.Since(start).Seconds())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

type echoService struct {
	pb.UnimplementedBenchmarkServiceServer
}

func (echoService) UnaryCall(_ context.Context, r *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{Payload: r.GetPayload()}, nil
}

func serve(address string) {
	listener, err := net.Listen("tcp", address)
	check(err)
	server := grpc.NewServer()
	pb.RegisterBenchmarkServiceServer(server, echoService{})
	go func() { check(server.Serve(listener)) }()
	fmt.Println("ready")
	_, err = io.Copy(io.Discard, os.Stdin)
	check(err)
}

// call makes calls on a connection of its own, each with new bytes from source.
func call(address string, calls, size int, source io.Reader) {
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(err)
	defer conn.Close()
	service := pb.NewBenchmarkServiceClient(conn)
	for range calls {
		body := make([]byte, size)
		_, err := io.ReadFull(source, body)
		check(err)
		answer, err := service.UnaryCall(context.Background(), &pb.SimpleRequest{Payload: &pb.Payload{Body: body}})
		if check(err); !bytes.Equal(answer.GetPayload().GetBody(), body) {
			log.Fatal("an answer differs from its request")
		}
	}
}
