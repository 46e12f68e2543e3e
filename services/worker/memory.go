package worker

import (
	"sync"
	"time"

	"github.com/coppice-dev/coppice/services/worker/autoscale"
)

// shortBreak is how long the nodes may be out of view without their timeouts starting afresh.
const shortBreak = 30 * time.Second

// memory passes from each of a shoot's fleets to the next, so that frequent reconciles put off
// neither healing nor shrinking. Only one fleet has it at a time.
type memory struct {
	inViewSince, lastInView time.Time
	scaler                  autoscale.Scaler
}

// memories are by the shoot's UID.
type memories struct{ byUID sync.Map }

func (m *memories) of(uid string) *memory {
	found, _ := m.byUID.LoadOrStore(uid, &memory{})
	return found.(*memory)
}

func (m *memories) forget(uid string) { m.byUID.Delete(uid) }

func (f *fleet) connect() {
	if time.Since(f.memory.lastInView) > shortBreak {
		f.memory.inViewSince = time.Now()
	}
	f.connected = f.memory.inViewSince
}

func (f *fleet) disconnect() {
	if !f.connected.IsZero() {
		f.connected, f.memory.lastInView = time.Time{}, time.Now()
	}
}
