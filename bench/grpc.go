package main

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
)

// maxGRPCMessage leaves room for the encoding around the largest payload.
const maxGRPCMessage = 2 * maxSize

// An echoService answers a unary call with the payload of its request.
type echoService struct {
	pb.UnimplementedBenchmarkServiceServer
}

func (echoService) UnaryCall(_ context.Context, r *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{Payload: r.Payload}, nil
}

func serveGRPC(_ *worker, ln net.Listener) error {
	s := grpc.NewServer(grpc.MaxRecvMsgSize(maxGRPCMessage))
	pb.RegisterBenchmarkServiceServer(s, echoService{})
	return s.Serve(ln)
}

func grpcClient(w *worker) (operation, error) {
	conn, err := grpc.NewClient("passthrough:///server", // the dialer ignores the host's name
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return w.connect() }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxGRPCMessage)))
	if err != nil {
		return nil, err
	}
	service, request := pb.NewBenchmarkServiceClient(conn), &pb.SimpleRequest{Payload: &pb.Payload{Body: w.message}}
	return func() error {
		answer, err := service.UnaryCall(context.Background(), request)
		if err != nil {
			return err
		}
		return w.checkAnswer(len(answer.GetPayload().GetBody()))
	}, nil
}
