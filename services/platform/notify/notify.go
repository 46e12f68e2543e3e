// Package notify wakes goroutines that wait for a change.
package notify

import (
	"context"
	"sync"
)

// Value is a value that goroutines can wait on. Its zero value is ready for use.
type Value[T any] struct {
	mu      sync.Mutex // guards the fields below
	value   T
	changed chan struct{}
}

// Get returns the value, and a channel that is closed at the next change.
func (v *Value[T]) Get() (T, <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.changed == nil {
		v.changed = make(chan struct{})
	}
	return v.value, v.changed
}

// Load returns the value.
func (v *Value[T]) Load() T {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.value
}

// Set replaces the value.
func (v *Value[T]) Set(value T) {
	v.Update(func(current *T) { *current = value })
}

// Update edits the value.
func (v *Value[T]) Update(edit func(*T)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	edit(&v.value)
	if v.changed != nil {
		close(v.changed)
		v.changed = nil
	}
}

// Until shows done the present value and later ones, until it returns true or an error.
// Changes in quick succession may be shown as one.
func (v *Value[T]) Until(ctx context.Context, done func(T) (bool, error)) error {
	for {
		value, changed := v.Get()
		if finished, err := done(value); finished || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Bell coalesces wake-ups for one listener.
type Bell chan struct{}

// NewBell returns a bell that has not rung.
func NewBell() Bell { return make(Bell, 1) }

// Ring never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}
