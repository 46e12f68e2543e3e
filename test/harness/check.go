package harness

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/coppice-dev/coppice/services/platform/fault"
	"github.com/coppice-dev/coppice/services/platform/retry"
)

// Patience is how long a test waits for something that should happen. It only ends a test that would hang.
var Patience = time.Minute

// T is what the checks need of a test, or of a property test.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Context() context.Context
}

// Result is a value that may have failed.
type Result[V any] struct {
	value V
	err   error
}

// Try wraps a call's results: Try(call()).Must(t).
func Try[V any](value V, err error) Result[V] { return Result[V]{value, err} }

// Must returns the value, and fails the test on an error.
func (r Result[V]) Must(t T) V {
	t.Helper()
	NoError(t, r.err)
	return r.value
}

// Fails requires an error with a code, whose message has each of the parts.
func (r Result[V]) Fails(t T, code codes.Code, parts ...string) fault.Error {
	t.Helper()
	if !fault.Is(r.err, code) {
		t.Fatalf("want %s, got: %v", code, r.err)
	}
	Contains(t, r.err.Error(), parts...)
	return *fault.From(r.err)
}

// NoError fails the test on an error.
func NoError(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

// Equal compares values, messages too. Nil equals empty.
func Equal[V any](t T, got, want V) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform(), cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("unexpected value (-want +got):\n%s", diff)
	}
}

// Contains requires each part in text.
func Contains(t T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("want %q in:\n%s", part, text)
		}
	}
}

// Lacks requires no part in text.
func Lacks(t T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Fatalf("do not want %q in:\n%.2000s", part, text)
		}
	}
}

// Eventually returns the first value that look accepts, and shows the last if there is none.
func Eventually[V any](t T, what string, look func() (V, bool)) V {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), Patience)
	defer cancel()
	for backoff := (retry.Backoff{First: time.Millisecond, Max: 100 * time.Millisecond}); ; {
		value, ok := look()
		if ok {
			return value
		}
		if !retry.Sleep(ctx, backoff.Next()) {
			t.Fatalf("never happened: %s; last seen: %v", what, value)
		}
	}
}

// Path is that of a file of the project.
func Path(name string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", name)
}

// Read returns a file's text.
func Read(t T, path string) string {
	t.Helper()
	return string(Try(os.ReadFile(path)).Must(t))
}

// Shared returns the path of one of other projects' files, which lie beside the project, or skips the test.
func Shared(t testing.TB, name string) string {
	t.Helper()
	path := Path(filepath.Join("..", "shared", name))
	if _, err := os.Stat(path); err != nil {
		t.Skipf("needs ../shared/%s", name)
	}
	return path
}
