package worker_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	corev1 "github.com/coppice-dev/coppice/gen/coppice/core/v1"
	simv1 "github.com/coppice-dev/coppice/gen/coppice/sim/v1"
	v1 "github.com/coppice-dev/coppice/gen/coppice/worker/v1"
	"github.com/coppice-dev/coppice/services/platform/home"
	"github.com/coppice-dev/coppice/services/worker/plan"
	. "github.com/coppice-dev/coppice/test/harness"
)

// history is every state that the machines of the shoot `a` go through from one moment on.
type history struct {
	t     *testing.T
	s     *System
	start []*v1.Machine
	token string
}

func record(t *testing.T, s *System) history {
	t.Helper()
	return history{t, s, s.Machines("a"), strconv.FormatInt(s.Writes()[0], 10)}
}

// extremes replays the changes up to the present, and returns the fewest machines that were ready and the most that existed.
func (h history) extremes() [2]int {
	h.t.Helper()
	ctx, cancel := context.WithCancel(h.t.Context())
	defer cancel()
	phase, present := map[string]string{}, map[string]string{}
	for _, machine := range h.start {
		phase[machine.GetName()] = machine.GetPhase()
	}
	for _, machine := range h.s.Machines("a") {
		present[machine.GetName()] = machine.GetPhase()
	}
	changes := Try(h.s.Worker.WatchMachines(ctx, &corev1.WatchRequest{Project: Project, Name: "a", ResumeToken: h.token})).Must(h.t)
	fewest, most := len(phase), len(phase)
	for !maps.Equal(phase, present) {
		change := Try(changes.Recv()).Must(h.t)
		if phase[change.GetObject().GetName()] = change.GetObject().GetPhase(); change.GetType() == corev1.EventType_EVENT_TYPE_DELETED {
			delete(phase, change.GetObject().GetName())
		}
		running := Count(slices.Collect(maps.Values(phase)), func(p string) string { return p })["Running"]
		fewest, most = min(fewest, running), max(most, len(phase))
	}
	return [2]int{fewest, most}
}

func TestALargeRolloutUsesItsBudgetAndNoMore(t *testing.T) {
	s := New(t)
	ready(s, PoolYAML("sim", 24, "zones: [a, b, c]"))
	history := record(t, s)
	ready(s, PoolYAML("sim-large", 24, "zones: [a, b, c]"))
	Equal(t, history.extremes(), [2]int{24, 25})
	Equal(t, Count(s.InCloud(machineKind), (*simv1.Resource).GetZone), map[string]int{"a": 8, "b": 8, "c": 8})
}

// The plan's own property test tries far more; this one holds the whole service to the budget, across restarts and cloud faults.
func TestRandomRolloutsKeepTheirBudget(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, seed))
			pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
			size, zones := 3+random.IntN(20), pick("[]", "[a, b]", "[a, b, c]")
			maxSurge, maxUnavailable := pick("1", "3", "25%", "0"), pick("0", "0", "2", "10%")
			if maxSurge == "0" {
				maxUnavailable = pick("1", "30%")
			}
			pool := func(disk int) string {
				return PoolYAML("sim", size, "zones: "+zones, "maxSurge: "+maxSurge, "maxUnavailable: "+maxUnavailable, fmt.Sprintf("volume: {size: %dGi}", disk))
			}
			s := New(t)
			ready(s, pool(1))
			history := record(t, s)
			for edit := range 3 {
				s.SetFaults(
					&simv1.Fault{Call: pick("Create", "Delete"), Kind: machineKind, Count: 2, Effect: simv1.Effect_EFFECT_LOSE_REPLY},
					&simv1.Fault{Call: pick("Create", "Update", "Delete"), Kind: machineKind, Count: 1, Effect: simv1.Effect_EFFECT_REFUSE})
				writes := s.Writes()[1]
				s.Apply(ShootYAML("sim", "a", pool(2+edit)))
				Eventually(t, "the rollout is under way", func() (int64, bool) { return writes, s.Writes()[1] >= writes+int64(size) })
				if random.IntN(2) == 0 {
					s.Restart(home.Worker)
				}
			}
			s.AwaitReady("a")

			surge, unavailable := plan.Budget(maxSurge, maxUnavailable, size)
			if seen := history.extremes(); seen[0] < size-unavailable || seen[1] > size+surge {
				t.Errorf("%s: between %d ready and %d in all", pool(4), seen[0], seen[1])
			}
			Equal(t, Count(s.InCloud(machineKind), func(r *simv1.Resource) string { return r.GetVolume().GetSize() }), map[string]int{"4Gi": size})
		})
	}
}
