package worker

import (
	"context"
	"time"

	"go.uber.org/zap"
	v1 "k8s.io/api/core/v1"

	providerv1 "github.com/coppice-dev/coppice/gen/coppice/provider/v1"
	workerv1 "github.com/coppice-dev/coppice/gen/coppice/worker/v1"
	"github.com/coppice-dev/coppice/services/platform/fault"
	"github.com/coppice-dev/coppice/services/platform/retry"
	"github.com/coppice-dev/coppice/services/worker/cluster"
	"github.com/coppice-dev/coppice/services/worker/plan"
)

const (
	sweepInterval = 15 * time.Minute
	// suspectInterval applies while a machine has no healthy node. It also covers a cloud that lists a new machine late.
	suspectInterval = 30 * time.Second
	// sweepRest keeps flapping nodes from using up a cloud's rate limit.
	sweepRest = time.Second
)

// sweep compares the cloud's machines with the records: at the start, now and then, and when a node turns unhealthy.
func (f *fleet) sweep(ctx context.Context) {
	for {
		asked := time.Now()
		if listed, err := f.provider.ListMachines(ctx, f.account); err == nil {
			f.post(func() { f.compare(ctx, asked, listed.GetInstances()) })
		} else if ctx.Err() == nil {
			f.log.Warn("cannot list machines", zap.Stringer("code", fault.From(err).Code), zap.String("reason", string(fault.From(err).Reason)))
		}
		retry.Sleep(ctx, sweepRest)
		select {
		case <-time.After(sweepInterval):
		case <-f.sweepNow:
		case <-ctx.Done():
			return
		}
	}
}

// watchSuspects has the cloud asked again soon while it may be the reason that a machine has no healthy node.
func (f *fleet) watchSuspects(now time.Time) {
	for _, m := range f.machines {
		if phase := m.phase(); phase == plan.Unknown || phase == plan.Pending {
			if f.due(now, f.swept.Add(suspectInterval)) {
				f.swept = now
				f.sweepNow.Ring()
			}
			return
		}
	}
}

// compare never takes a machine that is being created for an orphan, as its record comes first.
func (f *fleet) compare(ctx context.Context, asked time.Time, instances []*providerv1.Instance) {
	byUID, listed := map[string]*machine{}, map[string]bool{}
	for _, m := range f.machines {
		byUID[m.GetUid()] = m
	}
	f.swept = asked
	var orphans []*providerv1.Instance
	for _, instance := range instances {
		listed[instance.GetProviderId()] = true
		m := byUID[instance.GetUid()]
		if m == nil || (m.GetProviderId() != "" && m.GetProviderId() != instance.GetProviderId()) {
			orphans = append(orphans, instance)
		}
	}
	for _, m := range f.machines {
		suspect := m.GetPhase() == plan.Unknown && m.GetPhaseTime().AsTime().Before(asked) ||
			m.GetPhase() == plan.Pending && m.GetProviderId() != "" && asked.Sub(m.provisioned) > suspectInterval
		m.vanished = suspect && !listed[m.GetProviderId()]
	}
	f.running.Go(func() {
		for _, orphan := range orphans {
			_, err := f.provider.DeleteMachine(ctx, &providerv1.DeleteMachineRequest{Account: f.account, Uid: orphan.GetUid(), ProviderId: orphan.GetProviderId()})
			f.log.Info("swept an orphan machine", zap.String("providerID", orphan.GetProviderId()), zap.Bool("deleted", err == nil))
		}
	})
}

// forgetStrayNodes removes the nodes of machines that were deleted together, which does not wait for an API server.
func (f *fleet) forgetStrayNodes(ctx context.Context, nodes map[string]*v1.Node) {
	for name, node := range nodes {
		if f.machines[name] == nil && cluster.Ours(node) {
			f.running.Go(func() {
				f.log.Info("removed a node without a machine", zap.String("node", name), zap.Error(f.cluster.Forget(ctx, &workerv1.Machine{Name: name})))
			})
		}
	}
}
