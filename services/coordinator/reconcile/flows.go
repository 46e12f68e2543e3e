package reconcile

import (
	"context"

	"google.golang.org/grpc"

	controlplanev1 "github.com/coppice-dev/coppice/gen/coppice/controlplane/v1"
	infrastructurev1 "github.com/coppice-dev/coppice/gen/coppice/infrastructure/v1"
	workerv1 "github.com/coppice-dev/coppice/gen/coppice/worker/v1"
	"github.com/coppice-dev/coppice/services/coordinator/admit"
	"github.com/coppice-dev/coppice/services/platform/flow"
	"github.com/coppice-dev/coppice/services/platform/keeper"
	"github.com/coppice-dev/coppice/services/platform/resource"
	"github.com/coppice-dev/coppice/services/platform/rpc"
)

const (
	keysStep           = "keys"
	controlPlaneStep   = "control-plane"
	infrastructureStep = "infrastructure"
	workersStep        = "workers"
	addonsStep         = "system-components"
)

func (o *operation) steps() []flow.Step {
	if o.kind == remove {
		return o.deleteFlow()
	}
	return o.reconcileFlow()
}

// reconcileFlow also creates. Machines boot while the API server starts, but follow it in an upgrade.
func (o *operation) reconcileFlow() []flow.Step {
	steps := []flow.Step{
		{Name: keysStep, Run: o.prepare},
		{Name: controlPlaneStep, Needs: []string{keysStep}, Run: o.reconcileControlPlane},
	}
	if !admit.HasWorkers(o.shoot) {
		return steps
	}
	workersNeed := []string{keysStep, infrastructureStep}
	if running := o.shoot.GetStatus().GetKubernetesVersion(); running != "" && running != o.shoot.GetSpec().GetKubernetes().GetVersion() {
		workersNeed = append(workersNeed, controlPlaneStep)
	}
	return append(steps,
		flow.Step{Name: infrastructureStep, Needs: []string{keysStep}, Run: o.reconcileInfrastructure},
		flow.Step{Name: workersStep, Needs: workersNeed, Run: o.reconcileWorkers},
		flow.Step{Name: addonsStep, Needs: []string{controlPlaneStep, workersStep}, Run: o.awaitAddons})
}

func (o *operation) deleteFlow() []flow.Step {
	if !admit.HasWorkers(o.shoot) {
		return []flow.Step{{Name: controlPlaneStep, Run: o.deleteControlPlane}}
	}
	return []flow.Step{
		{Name: workersStep, Run: o.deleteWorkers},
		{Name: infrastructureStep, Needs: []string{workersStep}, Run: o.deleteInfrastructure},
		{Name: controlPlaneStep, Needs: []string{workersStep}, Run: o.deleteControlPlane},
	}
}

// patiently has a step wait for a service that is restarting, which is no error of the shoot's.
var patiently = grpc.WaitForReady(true)

// follow makes a streaming call, passes its progress on, and returns its last message.
func follow[Request, Part any, P interface {
	*Part
	keeper.Record
}](ctx context.Context, call func(context.Context, Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Part], error),
	request Request, progress func(P),
) (last P, err error) {
	stream, err := call(ctx, request, patiently)
	if err != nil {
		return nil, err
	}
	err = rpc.Each(stream, func(part *Part) error {
		last = part
		progress(last)
		return nil
	})
	return last, err
}

func described[P keeper.Record](progress func(string)) func(P) {
	return func(part P) { progress(part.GetStatus().GetDescription()) }
}

func (o *operation) prepare(ctx context.Context, _ func(string)) error {
	access, err := o.loop.clients.ControlPlane.Prepare(ctx, o.controlPlaneRequest(), patiently)
	o.access.Store(access)
	return err
}

func (o *operation) reconcileControlPlane(ctx context.Context, progress func(string)) error {
	_, err := follow(ctx, o.loop.clients.ControlPlane.Reconcile, o.controlPlaneRequest(), described[*controlplanev1.ControlPlane](progress))
	return err
}

func (o *operation) reconcileInfrastructure(ctx context.Context, progress func(string)) error {
	built, err := follow(ctx, o.loop.clients.Infrastructure.Reconcile, o.infrastructureRequest(o.access.Load()), described[*infrastructurev1.Infrastructure](progress))
	o.outputs = built.GetOutputs()
	return err
}

func (o *operation) reconcileWorkers(ctx context.Context, progress func(string)) error {
	worker, err := follow(ctx, o.loop.clients.Worker.Reconcile, o.workerRequest(o.access.Load(), o.outputs), described[*workerv1.Worker](progress))
	if err == nil {
		o.worker.Store(worker)
	}
	return err
}

func (o *operation) awaitAddons(ctx context.Context, progress func(string)) error {
	_, err := follow(ctx, o.loop.clients.ControlPlane.AwaitAddons, Ref(o.shoot), func(part *controlplanev1.ControlPlane) {
		progress(resource.Condition(part.GetStatus().GetConditions(), resource.SystemComponentsHealthy).GetMessage())
	})
	return err
}

func (o *operation) deleteWorkers(ctx context.Context, progress func(string)) error {
	request := &workerv1.DeleteRequest{Shoot: Ref(o.shoot), Credentials: o.credentials()}
	_, err := follow(ctx, o.loop.clients.Worker.Delete, request, described[*workerv1.Worker](progress))
	return err
}

func (o *operation) deleteInfrastructure(ctx context.Context, progress func(string)) error {
	request := &infrastructurev1.DeleteRequest{Shoot: Ref(o.shoot), Credentials: o.credentials()}
	_, err := follow(ctx, o.loop.clients.Infrastructure.Delete, request, described[*infrastructurev1.Infrastructure](progress))
	return err
}

func (o *operation) deleteControlPlane(ctx context.Context, progress func(string)) error {
	request := &controlplanev1.DeleteRequest{Shoot: Ref(o.shoot)}
	_, err := follow(ctx, o.loop.clients.ControlPlane.Delete, request, described[*controlplanev1.ControlPlane](progress))
	return err
}
