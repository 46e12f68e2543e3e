package rpc

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	"github.com/coppice-dev/coppice/services/platform/fault"
)

// Reconnect finds a restarted server quickly; gRPC's default waits for up to two minutes.
var Reconnect = grpc.WithConnectParams(grpc.ConnectParams{
	Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: time.Second},
	MinConnectTimeout: 10 * time.Second,
})

// Dial returns a connection, made when first used, whose errors are of package fault.
func Dial(address string, identity *tls.Config, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	return dial(address, append(options,
		grpc.WithTransportCredentials(credentials.NewTLS(identity)),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 15 * time.Second, Timeout: 10 * time.Second}))...)
}

func dial(address string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+address, append(options,
		Reconnect,
		grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(MaxMessageBytes)),
		grpc.WithUnaryInterceptor(func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn,
			invoke grpc.UnaryInvoker, options ...grpc.CallOption,
		) error {
			return typed(invoke(ctx, method, request, reply, conn, options...))
		}),
		grpc.WithStreamInterceptor(func(ctx context.Context, description *grpc.StreamDesc, conn *grpc.ClientConn, method string,
			open grpc.Streamer, options ...grpc.CallOption,
		) (grpc.ClientStream, error) {
			stream, err := open(ctx, description, conn, method, options...)
			return typedStream{stream}, typed(err)
		}))...)
}

type typedStream struct{ grpc.ClientStream }

func (s typedStream) RecvMsg(reply any) error {
	err := s.ClientStream.RecvMsg(reply)
	if errors.Is(err, io.EOF) {
		return err
	}
	return typed(err)
}

func typed(err error) error {
	if err == nil {
		return nil
	}
	return fault.From(err)
}
