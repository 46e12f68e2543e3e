package rpc

import (
	"context"
	"crypto/rand"
	"strings"

	middleware "github.com/grpc-ecosystem/go-grpc-middleware/v2"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// RequestIDHeader carries a request's ID to other services, and back to the caller.
const RequestIDHeader = "x-request-id"

type requestIDKey struct{}

// RequestID returns the ID that the logs have for ctx.
func RequestID(ctx context.Context) string {
	id, _ := ctx.Value(requestIDKey{}).(string)
	return id
}

// WithRequestID names the calls made with ctx, with the caller's ID if it sent one.
func WithRequestID(ctx context.Context) context.Context {
	id := strings.Join(metadata.ValueFromIncomingContext(ctx, RequestIDHeader), ",")
	if id == "" || len(id) > 64 {
		id = strings.ToLower(rand.Text()[:16])
	}
	ctx = context.WithValue(ctx, requestIDKey{}, id)
	return metadata.AppendToOutgoingContext(ctx, RequestIDHeader, id)
}

func startCall(ctx context.Context) context.Context {
	ctx = WithRequestID(ctx)
	_ = grpc.SetHeader(ctx, metadata.Pairs(RequestIDHeader, RequestID(ctx))) // fails only if the caller has gone
	return logging.InjectLogField(ctx, "request_id", RequestID(ctx))
}

func unaryRequestID(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	return handler(startCall(ctx), request)
}

func streamRequestID(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	wrapped := middleware.WrapServerStream(stream)
	wrapped.WrappedContext = startCall(stream.Context())
	return handler(service, wrapped)
}

// callLogger writes one line for each call, and never its messages.
func callLogger(log *zap.Logger) (logging.Logger, []logging.Option) {
	sugar := log.Sugar()
	logger := logging.LoggerFunc(func(_ context.Context, level logging.Level, message string, fields ...any) {
		if level > logging.LevelInfo {
			sugar.Logw(zapcore.WarnLevel, message, fields...)
		} else {
			sugar.Logw(zapcore.InfoLevel, message, fields...)
		}
	})
	return logger, []logging.Option{
		logging.WithLogOnEvents(logging.FinishCall),
		logging.WithDisableLoggingFields(logging.ComponentFieldKey, logging.MethodTypeFieldKey, logging.SystemTag[0]),
	}
}
