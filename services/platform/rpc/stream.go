package rpc

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	corev1 "github.com/coppice-dev/coppice/gen/coppice/core/v1"
	"github.com/coppice-dev/coppice/services/platform/fault"
	"github.com/coppice-dev/coppice/services/platform/retry"
)

// ErrStop ends Each or Follow from inside, without an error.
var ErrStop = errors.New("stop")

// Each shows visit every message of a stream, until it ends.
func Each[T any](stream interface{ Recv() (*T, error) }, visit func(*T) error) error {
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = visit(message)
		}
		if errors.Is(err, ErrStop) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// Event is a message of a Watch call.
type Event[E any] interface {
	*E
	GetType() corev1.EventType
	GetResumeToken() string
}

// WatchCall is a generated client's Watch method.
type WatchCall[E any] func(context.Context, *corev1.WatchRequest, ...grpc.CallOption) (grpc.ServerStreamingClient[E], error)

// Watcher receives a watch that outlives its connections.
type Watcher[E any] struct {
	Event func(*E) error
	// Reset, if set, is called before the whole state is sent, the first time too.
	Reset func()
	// Connected, if set, is told when the server is reached and when it is lost.
	Connected func(bool)
}

// Follow watches until ctx ends or the watcher returns an error, and resumes when the server was away.
func Follow[E any, P Event[E]](ctx context.Context, call WatchCall[E], project, name string, watcher Watcher[E]) error {
	request := &corev1.WatchRequest{Project: project, Name: name}
	for backoff := (retry.Backoff{First: 10 * time.Millisecond, Max: time.Second}); ; {
		err := followOnce[E, P](ctx, call, request, watcher, backoff.Reset)
		if fault.Is(err, codes.OutOfRange) {
			request.ResumeToken = ""
		} else if !fault.Is(err, codes.Unavailable) && !fault.Is(err, codes.Canceled) {
			return err
		}
		if !retry.Sleep(ctx, backoff.Next()) {
			return ctx.Err()
		}
	}
}

func followOnce[E any, P Event[E]](ctx context.Context, call WatchCall[E], request *corev1.WatchRequest, watcher Watcher[E], progressed func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := call(ctx, request, grpc.WaitForReady(true))
	if err != nil {
		return err
	}
	if watcher.Connected != nil {
		watcher.Connected(true)
		defer watcher.Connected(false)
	}
	if request.GetResumeToken() == "" && watcher.Reset != nil {
		watcher.Reset()
	}
	return Each(stream, func(event *E) error {
		progressed()
		request.ResumeToken = P(event).GetResumeToken()
		return watcher.Event(event)
	})
}

// Forward sends first, and then the rest of an upload as next produces it, until io.EOF.
func Forward[T, Reply any](upload grpc.ClientStreamingClient[T, Reply], first *T, next func() (*T, error)) (*Reply, error) {
	// A failed Send says only that the stream is over; CloseAndRecv has the reason.
	for message := first; upload.Send(message) == nil; {
		var err error
		if message, err = next(); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
	}
	return upload.CloseAndRecv()
}
