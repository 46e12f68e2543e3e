package fault

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
)

// A status travels in HTTP/2 trailers, which clients limit.
const maxReported = 200

// Field is what is wrong at one path.
type Field struct {
	Path    string
	Problem string
}

// List collects the faults of a request, so that all are reported at once.
type List []Field

// Add records a fault.
func (l *List) Add(path, format string, args ...any) {
	*l = append(*l, Field{path, fmt.Sprintf(format, args...)})
}

// Err is nil for an empty list, and otherwise INVALID_ARGUMENT.
func (l List) Err() error {
	if len(l) == 0 {
		return nil
	}
	reported := l[:min(len(l), maxReported):min(len(l), maxReported)]
	if more := len(l) - len(reported); more > 0 {
		reported.Add("", "and %d more faults", more)
	}
	lines := make([]string, len(reported))
	for i, field := range reported {
		lines[i] = field.String()
	}
	return &Error{Code: codes.InvalidArgument, Message: strings.Join(lines, "\n"), Fields: reported}
}

func (f Field) String() string {
	if f.Path == "" {
		return f.Problem
	}
	return f.Path + ": " + f.Problem
}

// Has reports whether there is a fault at a path.
func (l List) Has(path string) bool {
	return slices.ContainsFunc(l, func(field Field) bool { return field.Path == path })
}
