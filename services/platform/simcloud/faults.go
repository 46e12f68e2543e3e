package simcloud

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"

	simv1 "github.com/coppice-dev/coppice/gen/coppice/sim/v1"
	"github.com/coppice-dev/coppice/services/platform/fault"
)

// Configure replaces the delays and faults, and releases stalled calls.
func (c *Cloud) Configure(_ context.Context, settings *simv1.Settings) (*emptypb.Empty, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.settings.Set(settings)
	return &emptypb.Empty{}, nil
}

// call runs act under c.mu, subject to the delays and faults.
func (c *Cloud) call(ctx context.Context, name string, subject *simv1.Resource, act func(simv1.Effect) error) error {
	c.mu.Lock()
	settings, reconfigured := c.settings.Get()
	hit := takeFault(settings, name, subject)
	if name != "List" {
		c.writes++
	}
	c.mu.Unlock()

	failure := func() error {
		return &fault.Error{Code: codes.Unavailable, Reason: fault.Reason(hit.GetCode()), Message: "the simulated cloud has failed a call of " + name}
	}
	switch hit.GetEffect() {
	case simv1.Effect_EFFECT_REFUSE:
		return failure()
	case simv1.Effect_EFFECT_STALL:
		select {
		case <-reconfigured:
		case <-ctx.Done():
			return ctx.Err()
		}
	default:
	}
	// As in a real cloud, a call that has been accepted goes on if the caller dies.
	if name != "List" {
		time.Sleep(settings.GetCallDelay().AsDuration())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := act(hit.GetEffect()); err != nil || hit.GetEffect() != simv1.Effect_EFFECT_LOSE_REPLY {
		return err
	}
	return failure()
}

// takeFault needs c.mu. It returns the first fault that matches, and uses it up if it is counted.
func takeFault(settings *simv1.Settings, call string, subject *simv1.Resource) *simv1.Fault {
	i := slices.IndexFunc(settings.GetFaults(), func(f *simv1.Fault) bool {
		return (f.GetCall() == "" || f.GetCall() == call) && (f.GetMachineType() == "" || f.GetMachineType() == subject.GetMachineType()) &&
			matches(&simv1.Filter{Kind: f.GetKind(), ShootUid: f.GetShootUid()}, subject)
	})
	if i < 0 {
		return nil
	}
	hit := settings.GetFaults()[i]
	if hit.GetCount() == 1 {
		settings.Faults = slices.Delete(settings.GetFaults(), i, i+1)
	}
	hit.Count = max(hit.GetCount()-1, 0)
	return hit
}
