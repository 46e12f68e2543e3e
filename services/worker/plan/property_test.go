package plan_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/coppice-dev/coppice/services/worker/plan"
)

// world is a pool whose machines and spec change at random.
type world struct {
	random *rand.Rand
	pool   plan.Pool
	made   int
}

func (w *world) pick(choices ...string) string { return choices[w.random.IntN(len(choices))] }

func (w *world) resize() {
	size := w.random.IntN(25)
	w.pool.Zones, w.pool.Sizes = []string{"a", "b", "c"}[:max(len(w.pool.Zones), 1+w.random.IntN(3))], map[string]int{}
	for i, zone := range w.pool.Zones {
		w.pool.Sizes[zone] = plan.Share(size, i, len(w.pool.Zones))
	}
}

func (w *world) rebudget() {
	w.pool.MaxSurge, w.pool.MaxUnavailable = w.pick("0", "1", "1", "2", "10%", "25%", "100%"), w.pick("0", "0", "0", "1", "3", "10%", "50%", "100%")
}

// disturb edits the spec, or has a machine fail.
func (w *world) disturb() {
	machines := w.pool.Machines
	one := &plan.Machine{}
	if len(machines) > 0 {
		one = &machines[w.random.IntN(len(machines))]
	}
	switch w.random.IntN(12) {
	case 0:
		w.resize()
	case 1:
		w.rebudget()
	case 2: // a new class, or a revert to the last
		revert := w.random.IntN(2) == 0
		for i := range machines {
			machines[i].Outdated = !revert || !machines[i].Outdated
		}
	case 3:
		w.pool.Paused = !w.pool.Paused
	case 4:
		one.Unwanted = true
	case 5:
		one.Expired = one.Phase == plan.Pending
	case 6:
		one.Priority = w.random.IntN(6)
	case 7:
		one.Gone = one.Phase == plan.Unknown || one.Phase == plan.Pending
	case 8:
		w.pool.DownZones = map[string]bool{w.pick("a", "b", "none"): true}
	default:
		if one.Phase == plan.Running {
			one.Phase, one.Available = plan.Unknown, false
		}
	}
}

// passTime moves each machine on by one stage, with a chance.
func (w *world) passTime(chance float64) {
	var left []plan.Machine
	for _, m := range w.pool.Machines {
		switch {
		case w.random.Float64() >= chance:
		case m.Phase == plan.Terminating:
			continue
		case m.Phase == plan.Pending && !m.Expired && !m.Gone:
			m.Phase = plan.Running
		case m.Phase == plan.Running:
			m.Available = true
		default:
			m.Expired = true
		}
		left = append(left, m)
	}
	w.pool.Machines = left
}

func (w *world) count(matches func(plan.Machine) bool) int {
	return len(w.pool.Machines) - len(slices.DeleteFunc(slices.Clone(w.pool.Machines), matches))
}

// step carries out a decision. A failure or an edit may put a pool outside its budget; a decision never takes it further.
func (w *world) step() (settled bool, err error) {
	desired := 0
	for _, size := range w.pool.Sizes {
		desired += size
	}
	surge, unavailable := plan.Budget(w.pool.MaxSurge, w.pool.MaxUnavailable, desired)
	if w.count(func(m plan.Machine) bool { return m.Unwanted }) > 0 {
		surge = max(surge, 1)
	}
	isReady := func(m plan.Machine) bool { return m.Phase == plan.Running }
	readyBefore, totalBefore := w.count(isReady), len(w.pool.Machines)

	decision := plan.Decide(w.pool)
	for i, m := range w.pool.Machines {
		if decision.Remove[m.Name] != "" {
			w.pool.Machines[i].Phase, w.pool.Machines[i].Available = plan.Terminating, false
		}
	}
	for _, zone := range decision.Create {
		w.made++
		w.pool.Machines = append(w.pool.Machines,
			plan.Machine{Name: fmt.Sprint(w.made), Zone: zone, Phase: plan.Pending, Priority: plan.DefaultPriority, Created: time.Unix(int64(w.made), 0)})
	}
	if ready := w.count(isReady); ready < min(readyBefore, desired-unavailable) {
		return false, fmt.Errorf("ready fell from %d to %d, below %d-%d", readyBefore, ready, desired, unavailable)
	}
	if total := len(w.pool.Machines); total > max(totalBefore, desired+surge) {
		return false, fmt.Errorf("the total rose from %d to %d, above %d+%d", totalBefore, total, desired, surge)
	}
	return decision.Settled, nil
}

func (w *world) run() error {
	w.resize()
	w.rebudget()
	for range 120 {
		if w.random.IntN(4) == 0 {
			w.disturb()
		}
		if _, err := w.step(); err != nil {
			return err
		}
		w.passTime(0.5)
	}
	w.pool.Paused, w.pool.DownZones = false, nil
	for range 500 {
		if settled, err := w.step(); err != nil || settled {
			return cmp.Or(err, w.checkSettled())
		}
		w.passTime(1)
	}
	return errors.New("it does not converge")
}

func (w *world) checkSettled() error {
	for zone, size := range w.pool.Sizes {
		if got := w.count(func(m plan.Machine) bool {
			return m.Zone == zone && m.Phase == plan.Running && !m.Outdated && !m.Unwanted
		}); got != size {
			return fmt.Errorf("settled with %d good machines in zone %s, not %d", got, zone, size)
		}
	}
	return nil
}

func TestRandomPoolsKeepTheirBudgetAndConverge(t *testing.T) {
	for seed := range uint64(2000) {
		w := &world{random: rand.New(rand.NewPCG(seed, 0))}
		if err := w.run(); err != nil {
			t.Fatalf("seed %d: %v\n%+v", seed, err, w.pool)
		}
	}
}
