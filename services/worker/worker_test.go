package worker_test

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"

	coordinatorv1 "github.com/coppice-dev/coppice/gen/coppice/coordinator/v1"
	corev1 "github.com/coppice-dev/coppice/gen/coppice/core/v1"
	simv1 "github.com/coppice-dev/coppice/gen/coppice/sim/v1"
	v1 "github.com/coppice-dev/coppice/gen/coppice/worker/v1"
	"github.com/coppice-dev/coppice/services/platform/home"
	"github.com/coppice-dev/coppice/services/platform/resource"
	. "github.com/coppice-dev/coppice/test/harness"
)

const machineKind = simv1.Kind_KIND_MACHINE

// ready applies the shoot `a`, and returns its machines once it is ready.
func ready(s *System, pools string, more ...string) []*v1.Machine {
	s.Apply(ShootYAML("sim", "a", pools, more...))
	s.AwaitReady("a")
	return s.Machines("a")
}

func names(machines []*v1.Machine) []string { return Map(machines, (*v1.Machine).GetName) }

func types(s *System) map[string]int {
	return Count(s.InCloud(machineKind), (*simv1.Resource).GetMachineType)
}

func part(t *testing.T, s *System) *v1.Worker {
	t.Helper()
	return Try(s.Worker.Get(t.Context(), Named("a"))).Must(t)
}

func awaitMachines(t *testing.T, s *System, what string, accept func([]*v1.Machine) bool) []*v1.Machine {
	t.Helper()
	return Eventually(t, what, func() ([]*v1.Machine, bool) {
		machines := s.Machines("a")
		return machines, accept(machines)
	})
}

func phases(machines []*v1.Machine) map[string]int { return Count(machines, (*v1.Machine).GetPhase) }

var ofA = &v1.ListMachinesRequest{Shoot: "a", Page: &corev1.ListRequest{Project: Project}}

func TestAnOperatorScalesAndDeletesWithoutTheCoordinator(t *testing.T) {
	s := New(t)
	ready(s, PoolYAML("sim", 2))
	s.Stop(home.Coordinator)
	worker := part(t, s)
	Equal(t, worker.GetKubeconfig(), "")
	request := &v1.ReconcileRequest{Shoot: worker.GetShoot(), Spec: worker.GetSpec()}

	before := s.Writes()
	Last(s.Worker.Reconcile(t.Context(), request)).Must(t)
	Equal(t, s.Writes(), before)

	request.Spec.Pools[0].Minimum = 5
	Last(s.Worker.Reconcile(t.Context(), request)).Fails(t, codes.InvalidArgument, "spec.pools[0].maximum")
	request.Spec.Pools[0].Maximum = 5
	Last(s.Worker.Reconcile(t.Context(), request)).Must(t)
	Equal(t, phases(s.Machines("a")), map[string]int{"Running": 5})

	Last(s.Worker.Delete(t.Context(), &v1.DeleteRequest{Shoot: worker.GetShoot()})).Must(t)
	Equal(t, types(s), nil)
	Equal(t, s.Machines("a"), nil)
}

func TestPoolsBecomeDeploymentsAndClassesPerZone(t *testing.T) {
	s := New(t)
	machines := ready(s, "{name: main, machine: {type: sim}, minimum: 5, maximum: 10, zones: [a, b, c], volume: {type: sim, size: 50Gi}}")
	Equal(t, Count(s.InCloud(machineKind), func(r *simv1.Resource) string { return r.GetZone() + " " + r.GetVolume().GetSize() }),
		map[string]int{"a 50Gi": 2, "b 50Gi": 2, "c 50Gi": 1})
	deployments := Try(s.Worker.ListMachineDeployments(t.Context(), ofA)).Must(t).GetItems()
	Equal(t, Map(deployments, (*v1.MachineDeployment).GetMaximum), []int32{4, 3, 3})
	Equal(t, deployments[2].GetClass(), "shoot--dev--a-main-z3-"+machines[0].GetClass())
	Equal(t, Map(Try(s.Worker.ListMachineClasses(t.Context(), ofA)).Must(t).GetItems(), (*v1.MachineClass).GetName), Map(deployments, (*v1.MachineDeployment).GetClass))
}

func TestAnApplyOnlyClampsTheSize(t *testing.T) {
	s := New(t)
	bounds := func(fields string) int { return len(ready(s, "{name: main, machine: {type: sim}, "+fields+"}")) }
	Equal(t, []int{bounds("minimum: 7, maximum: 10"), bounds("minimum: 2, maximum: 10"), bounds("minimum: 2, maximum: 4")}, []int{7, 7, 4})
}

func TestMetadataAndPatchVersionsChangeInPlace(t *testing.T) {
	s := New(t)
	before := ready(s, PoolYAML("sim", 3, "labels: {old: x}", "annotations: {old: x}", "taints: [{key: old, effect: NoSchedule}]"), "kubernetes: {version: 1.34.0}")
	after := ready(s, PoolYAML("sim", 3, "labels: {new: x}", "taints: [{key: new, effect: NoExecute}]", "maxSurge: 3"),
		"kubernetes: {version: 1.34.3, kubelet: {maxPods: 50}}")
	Equal(t, names(after), names(before))
	for i, machine := range s.InCloud(machineKind) {
		node := machine.GetNode()
		Equal(t, []string{node.GetLabels()["old"], node.GetAnnotations()["old"], node.GetLabels()["new"], after[i].GetKubernetesVersion()}, []string{"", "", "x", "1.34.3"})
		Equal(t, node.GetTaints(), []*corev1.Taint{{Key: "new", Effect: "NoExecute"}})
		Equal(t, machine.GetConfig(), after[i].GetConfig())
		Lacks(t, machine.GetConfig(), before[i].GetConfig())
	}
}

func TestAConfigurationThatHangsReachesOneNode(t *testing.T) {
	s := New(t)
	ready(s, PoolYAML("sim", 3))
	s.SetFaults(&simv1.Fault{Call: "Update", Kind: machineKind, Effect: simv1.Effect_EFFECT_STALL})
	s.Apply(ShootYAML("sim", "a", PoolYAML("sim", 3), "kubernetes: {kubelet: {maxPods: 50}}"))
	updating := func(machines []*v1.Machine) int { return Count(machines, (*v1.Machine).GetConfig)[""] }
	awaitMachines(t, s, "an update starts", func(machines []*v1.Machine) bool { return updating(machines) > 0 })
	s.Restart(home.Worker)
	s.AwaitState("a", resource.Processing, "0 up to date")
	Equal(t, updating(s.Machines("a")), 1)
	s.SetFaults()
	Equal(t, updating(ready(s, PoolYAML("sim", 3))), 0)
}

func TestARolloutWhoseMachinesFailKeepsTheOldOnesAndCanBeReverted(t *testing.T) {
	s := New(t)
	before := ready(s, PoolYAML("sim", 3))
	s.SetFaults(&simv1.Fault{MachineType: "sim-large", Effect: simv1.Effect_EFFECT_NEVER_START})
	s.Apply(ShootYAML("sim", "a", PoolYAML("sim-large", 3, "machineControllerManager: {machineCreationTimeout: 1s}")))
	s.AwaitState("a", resource.Error, "did not join within 1s")
	Equal(t, s.Machines("a")[:3], before)
	Equal(t, len(part(t, s).GetClasses()), 2)

	Equal(t, ready(s, PoolYAML("sim", 3)), before)
	Equal(t, types(s), map[string]int{"sim": 3})
	Equal(t, len(part(t, s).GetClasses()), 1)
}

func TestAnOldMachineWaitsUntilItsSuccessorHasBeenReadyLongEnough(t *testing.T) {
	s := New(t)
	ready(s, PoolYAML("sim", 1))
	s.Apply(ShootYAML("sim", "a", PoolYAML("sim-large", 1, "machineControllerManager: {minReadySeconds: 3600}")))
	s.AwaitState("a", resource.Processing, "2 nodes ready and needs 1")
	Equal(t, phases(s.Machines("a")), map[string]int{"Running": 2})
}

func TestAPausedPoolIsStillRepaired(t *testing.T) {
	s := New(t)
	before := ready(s, PoolYAML("sim", 3))
	paused := PoolYAML("sim-large", 3, "rolloutPaused: true", "machineControllerManager: {machineHealthTimeout: 0s}")
	Equal(t, ready(s, paused), before)

	s.SetDown(before[0].GetProviderId(), true)
	awaitMachines(t, s, "it is replaced", func(machines []*v1.Machine) bool {
		return phases(machines)["Running"] == 3 && len(machines) == 3 && machines[0].GetName() != before[0].GetName()
	})
	Equal(t, types(s), map[string]int{"sim": 3})
	ready(s, strings.Replace(paused, "rolloutPaused: true", "rolloutPaused: false", 1))
	Equal(t, types(s), map[string]int{"sim-large": 3})
}

func TestAMachineIsReplacedOnRequestNewOneFirst(t *testing.T) {
	s := New(t)
	before := ready(s, PoolYAML("sim", 3, "maxSurge: 0", "maxUnavailable: 1"))
	replace := func(name string) Result[*emptypb.Empty] {
		return Try(s.Shoots.ReplaceMachine(t.Context(), &coordinatorv1.ReplaceMachineRequest{Project: Project, Name: "a", Machine: name}))
	}
	replace("none").Fails(t, codes.NotFound)
	history := record(t, s)
	replace(before[1].GetName()).Must(t)
	after := awaitMachines(t, s, "it has gone", func(machines []*v1.Machine) bool {
		return len(machines) == 3 && machines[1].GetName() != before[1].GetName()
	})
	Equal(t, names(after[:2]), []string{before[0].GetName(), before[2].GetName()})
	Equal(t, history.extremes(), [2]int{3, 4})
}

func TestARetiredPoolGoesAfterItsSuccessorServes(t *testing.T) {
	s := New(t)
	ready(s, PoolYAML("sim", 3))
	history := record(t, s)
	ready(s, "{name: next, machine: {type: sim-large}, minimum: 3, maximum: 3}")
	Equal(t, history.extremes(), [2]int{3, 6})
	Equal(t, types(s), map[string]int{"sim-large": 3})
	Equal(t, []int{len(part(t, s).GetClasses()), len(part(t, s).GetRetiredPools())}, []int{1, 0})
}

func TestAPausedPoolGrowsWithWhatItLastRanWholly(t *testing.T) {
	s := New(t)
	ready(s, PoolYAML("sim", 2, "zones: [a]"), "kubernetes: {version: 1.34.0}")
	s.SetFaults(&simv1.Fault{MachineType: "sim-large", Effect: simv1.Effect_EFFECT_NEVER_START})
	s.Apply(ShootYAML("sim", "a", PoolYAML("sim-large", 2, "zones: [a]"), "kubernetes: {version: 1.34.3}"))
	awaitMachines(t, s, "the rollout is stuck", func(machines []*v1.Machine) bool { return len(machines) == 3 })

	machines := ready(s, PoolYAML("sim-large", 4, "zones: [a, b]", "rolloutPaused: true"))
	Equal(t, types(s), map[string]int{"sim": 4})
	Equal(t, Count(machines, (*v1.Machine).GetKubernetesVersion), map[string]int{"1.34.0": 4})
}

func TestAFailedUpgradeIsCalledOffByPinningThePool(t *testing.T) {
	s := New(t)
	before := ready(s, PoolYAML("sim", 2), "kubernetes: {version: 1.33.4}")
	s.SetFaults(&simv1.Fault{Kind: machineKind, Effect: simv1.Effect_EFFECT_NEVER_START})
	s.Apply(ShootYAML("sim", "a", PoolYAML("sim", 2), "kubernetes: {version: 1.34.3}"))
	awaitMachines(t, s, "the rollout is stuck", func(machines []*v1.Machine) bool { return len(machines) == 3 })
	pinned := PoolYAML("sim", 2, "kubernetes: {version: 1.33.4}")
	Equal(t, ready(s, pinned), before)

	s.SetFaults()
	ready(s, PoolYAML("sim", 2))
	s.TryApply(ShootYAML("sim", "a", pinned)).Fails(t, codes.InvalidArgument, "cannot go down")
}

func TestARemovedSettingReturnsToItsDefault(t *testing.T) {
	s := New(t)
	threshold := func(more ...string) float64 {
		ready(s, PoolYAML("sim", 1, more...))
		return part(t, s).GetSpec().GetPools()[0].GetScaleDown().GetUtilizationThreshold()
	}
	Equal(t, []float64{threshold("clusterAutoscaler: {scaleDownUtilizationThreshold: 0.1}"), threshold()}, []float64{0.1, 0.5})
}
