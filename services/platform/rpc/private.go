package rpc

import (
	"context"
	"net"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
)

// NewPrivateServer returns a server for a transport that no stranger can reach, and so without TLS.
func NewPrivateServer(log *zap.Logger) *grpc.Server {
	return grpc.NewServer(
		grpc.MaxRecvMsgSize(MaxMessageBytes),
		grpc.WaitForHandlers(true),
		grpc.ChainUnaryInterceptor(recovery.UnaryServerInterceptor(onPanic(log)), unaryMessages),
		grpc.ChainStreamInterceptor(recovery.StreamServerInterceptor(onPanic(log)), streamMessages))
}

// DialPrivate connects to a server of NewPrivateServer.
func DialPrivate(connect func(context.Context) (net.Conn, error)) (*grpc.ClientConn, error) {
	return dial("private",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return connect(ctx) }))
}

// InProcess serves what register adds on a connection that never leaves the process.
func InProcess(log *zap.Logger, register func(grpc.ServiceRegistrar)) (conn *grpc.ClientConn, stop func(), err error) {
	listener := bufconn.Listen(256 << 10)
	if conn, err = DialPrivate(listener.DialContext); err != nil {
		return nil, nil, err
	}
	server := NewPrivateServer(log)
	register(server)
	go server.Serve(listener) //nolint:errcheck // a bufconn listener fails only by being closed
	return conn, func() {
		_ = conn.Close()
		server.Stop()
	}, nil
}
