package plan_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/structpb"

	corev1 "github.com/coppice-dev/coppice/gen/coppice/core/v1"
	workerv1 "github.com/coppice-dev/coppice/gen/coppice/worker/v1"
	"github.com/coppice-dev/coppice/services/worker/plan"
	. "github.com/coppice-dev/coppice/test/harness"
)

func overZones[T any](n int, share func(i int) T) (shares []T) {
	for i := range n {
		shares = append(shares, share(i))
	}
	return shares
}

func TestShares(t *testing.T) {
	for total, want := range map[int][]int{10: {4, 3, 3}, 5: {2, 2, 1}, 1: {1, 0, 0}} {
		Equal(t, overZones(3, func(i int) int { return plan.Share(total, i, 3) }), want)
	}
	for _, c := range []struct {
		budget string
		total  int
		want   []string
	}{
		{"25%", 9, []string{"25%", "25%", "25%"}},
		{"25%", 10, []string{"30%", "23%", "23%"}},
		{"50%", 2, []string{"75%", "75%", "0%"}},
		{"15%", 3, []string{"20%", "10%"}},
		{"25%", 0, []string{"25%", "25%"}},
		{"1", 9, []string{"1", "0", "0"}},
	} {
		Equal(t, overZones(len(c.want), func(i int) string { return plan.BudgetShare(c.budget, c.total, i, len(c.want)) }), c.want)
	}
}

func TestBudgets(t *testing.T) {
	bounds := func(size int, maxSurge, maxUnavailable string) [2]int {
		surge, unavailable := plan.Budget(maxSurge, maxUnavailable, size)
		return [2]int{size + surge, size - unavailable}
	}
	Equal(t, bounds(10, "25%", "25%"), [2]int{13, 8})
	Equal(t, bounds(3, "0", "10%"), [2]int{3, 2})
}

func class() *workerv1.Class {
	return &workerv1.Class{MachineType: "m1.large", ImageName: "ubuntu", ImageVersion: "24.4.0", KubernetesVersion: "1.31.2", Cri: "containerd", Kubelet: &corev1.KubeletConfig{}}
}

var withProxy = &workerv1.Cluster{ProxyMode: "nftables"}

// A change of these values replaces every machine of every user.
func TestHashesAreGolden(t *testing.T) {
	full := class()
	full.Volume = &corev1.Volume{Type: "ssd", Size: "50Gi"}
	full.ProviderConfig = Try(structpb.NewStruct(map[string]any{"b": 1, "a": []any{true, "x"}, "c": map[string]any{"z": 1.5, "y": nil}})).Must(t)
	full.Kubelet = &corev1.KubeletConfig{
		KubeReserved:     &corev1.Reserved{Cpu: "80m", Memory: "1Gi", EphemeralStorage: "1G", Pid: "20k"},
		EvictionHard:     &corev1.Eviction{MemoryAvailable: "100Mi", ImageFsAvailable: "5%", ImageFsInodesFree: "6%", NodeFsAvailable: "7%", NodeFsInodesFree: "8%"},
		CpuManagerPolicy: new("static"),
	}
	Equal(t, []string{plan.Hash(class(), withProxy), plan.Hash(full, nil)}, []string{"b8afb", "c98fe"})
}

func TestWhatRollsAndWhatDoesNot(t *testing.T) {
	rolls := func(edit func(*workerv1.Class)) bool {
		before, after := class(), class()
		before.Kubelet.KubeReserved, after.Kubelet.KubeReserved = &corev1.Reserved{Memory: "1Gi"}, &corev1.Reserved{Memory: "1Gi"}
		edit(after)
		return plan.Hash(before, withProxy) != plan.Hash(after, withProxy)
	}
	settings := func(name string) *structpb.Struct { return Try(structpb.NewStruct(map[string]any{name: "x"})).Must(t) }
	for what, edit := range map[string]func(*workerv1.Class){
		"minor version":     func(c *workerv1.Class) { c.KubernetesVersion = "1.32.2" },
		"image name":        func(c *workerv1.Class) { c.ImageName = "debian" },
		"image version":     func(c *workerv1.Class) { c.ImageVersion = "24.4.1" },
		"machine type":      func(c *workerv1.Class) { c.MachineType = "m1.small" },
		"volume type":       func(c *workerv1.Class) { c.Volume = &corev1.Volume{Type: "ssd"} },
		"volume size":       func(c *workerv1.Class) { c.Volume = &corev1.Volume{Size: "20Gi"} },
		"runtime":           func(c *workerv1.Class) { c.Cri = "other" },
		"provider settings": func(c *workerv1.Class) { c.ProviderConfig = settings("serverGroup") },
		"reserved":          func(c *workerv1.Class) { c.Kubelet.KubeReserved.Memory = "2Gi" },
		"eviction":          func(c *workerv1.Class) { c.Kubelet.EvictionHard = &corev1.Eviction{NodeFsAvailable: "5%"} },
		"CPU manager":       func(c *workerv1.Class) { c.Kubelet.CpuManagerPolicy = new("static") },
	} {
		if !rolls(edit) {
			t.Errorf("%s must roll", what)
		}
	}
	for what, edit := range map[string]func(*workerv1.Class){
		"patch version":          func(c *workerv1.Class) { c.KubernetesVersion = "1.31.5" },
		"other kubelet settings": func(c *workerv1.Class) { c.Kubelet.MaxPods = new(int32(50)) },
		"another spelling":       func(c *workerv1.Class) { c.Kubelet.KubeReserved.Memory = "1024Mi" },
		"a default written out":  func(c *workerv1.Class) { c.Kubelet.CpuManagerPolicy, c.Cri = new("none"), "" },
		"an empty section":       func(c *workerv1.Class) { c.ProviderConfig = settings("kind") },
	} {
		if rolls(edit) {
			t.Errorf("%s must not roll", what)
		}
	}
}

func apply(worker *workerv1.Worker, providerType string, pool *workerv1.Pool) *workerv1.Worker {
	worker.Shoot, pool.Name = &corev1.ShootRef{Project: "p", Name: "s"}, "a"
	plan.Apply(worker, &workerv1.WorkerSpec{Type: providerType, Cluster: withProxy, Pools: []*workerv1.Pool{pool}})
	return worker
}

func TestNames(t *testing.T) {
	hash := plan.Hash(class(), withProxy)
	last := func(providerType string, zones ...string) [2]string {
		deployments := apply(&workerv1.Worker{}, providerType, &workerv1.Pool{Class: class(), Zones: zones}).GetDeployments()
		return [2]string{deployments[len(deployments)-1].GetName(), deployments[len(deployments)-1].GetClass()}
	}
	Equal(t, last("azure"), [2]string{"shoot--p--s-a", "shoot--p--s-a-" + hash})
	Equal(t, last("azure", "1", "3"), [2]string{"shoot--p--s-a-z3", "shoot--p--s-a-" + hash + "-z3"})
	Equal(t, last("openstack", "x", "y"), [2]string{"shoot--p--s-a-z2", "shoot--p--s-a-z2-" + hash})
}

func TestALiveSizeIsClampedAndNeverReset(t *testing.T) {
	for live, want := range map[int32]int32{7: 7, 1: 2, 12: 10} {
		worker := &workerv1.Worker{Deployments: []*workerv1.MachineDeployment{{Pool: "a", Replicas: live}}}
		Equal(t, apply(worker, "sim", &workerv1.Pool{Minimum: 2, Maximum: 10}).GetDeployments()[0].GetReplicas(), want)
	}
	Equal(t, apply(&workerv1.Worker{}, "sim", &workerv1.Pool{Minimum: 2, Maximum: 10}).GetDeployments()[0].GetReplicas(), 2)
}

func TestAClassOutlivesItsLastMachineAndNoLonger(t *testing.T) {
	larger := class()
	larger.MachineType = "m1.xlarge"
	worker := apply(apply(&workerv1.Worker{}, "sim", &workerv1.Pool{Class: class()}), "sim", &workerv1.Pool{Class: larger})
	first, second := plan.Hash(class(), withProxy), plan.Hash(larger, withProxy)
	plan.Prune(worker, []*workerv1.Machine{{Pool: "a", Class: first}})
	Equal(t, Map(worker.GetClasses(), (*workerv1.MachineClass).GetHash), []string{first, second})
	plan.Prune(worker, nil)
	Equal(t, Map(worker.GetClasses(), (*workerv1.MachineClass).GetHash), []string{second})
}

// machines returns n that run, named by a prefix, oldest first.
func machines(prefix string, n int, edit func(*plan.Machine)) []plan.Machine {
	return overZones(n, func(i int) plan.Machine {
		m := plan.Machine{Name: fmt.Sprint(prefix, i), Phase: plan.Running, Available: true, Priority: plan.DefaultPriority, Created: time.Unix(int64(i), 0)}
		edit(&m)
		return m
	})
}

func asItIs(*plan.Machine)     {}
func outdated(m *plan.Machine) { m.Outdated = true }

func decide(size int, machines ...[]plan.Machine) plan.Decision {
	return plan.Decide(plan.Pool{Zones: []string{""}, Sizes: map[string]int{"": size}, MaxSurge: "1", MaxUnavailable: "0", Machines: slices.Concat(machines...)})
}

func removed(decision plan.Decision) []string { return slices.Sorted(maps.Keys(decision.Remove)) }

func TestVictimsGoByPriorityThenPhaseThenAge(t *testing.T) {
	pool := [][]plan.Machine{
		machines("running", 3, asItIs),
		machines("pending", 1, func(m *plan.Machine) { m.Phase, m.Available = plan.Pending, false }),
		machines("unknown", 1, func(m *plan.Machine) { m.Phase, m.Available = plan.Unknown, false }),
		machines("marked", 1, func(m *plan.Machine) { m.Priority = 1 }),
	}
	Equal(t, removed(decide(3, pool[0], pool[3])), []string{"marked0"})
	Equal(t, removed(decide(4, pool[:3]...)), []string{"unknown0"})
	Equal(t, removed(decide(3, pool...)), []string{"marked0", "pending0", "unknown0"})
	Equal(t, removed(decide(2, pool...)), []string{"marked0", "pending0", "running0", "unknown0"})
}

func TestScalingInMidRoll(t *testing.T) {
	old, current := machines("old", 6, outdated), machines("new", 4, asItIs)
	out := decide(14, old, current)
	Equal(t, [2]int{len(out.Create), len(out.Remove)}, [2]int{5, 0})
	Equal(t, removed(decide(5, old, current)), []string{"new0", "new1", "old0", "old1", "old2"})
}

func TestFiveUnknownMakeOneFailedUntilItsSuccessorRuns(t *testing.T) {
	failed := func(m *plan.Machine) { m.Phase, m.Available, m.Expired = plan.Unknown, false, true }
	Equal(t, decide(5, machines("unknown", 5, failed)).Remove, map[string]plan.Reason{"unknown0": plan.Unhealthy})
	rest := machines("unknown", 4, failed)
	Equal(t, removed(decide(5, rest)), nil)
	Equal(t, removed(decide(5, rest, machines("successor", 1, func(m *plan.Machine) { m.Phase, m.Available = plan.Pending, false }))), nil)
	Equal(t, len(decide(5, rest, machines("successor", 1, asItIs)).Remove), 1)
}

func TestAnOutageInMidRollDoesNotEmptyThePool(t *testing.T) {
	Equal(t, removed(decide(5, machines("old", 5, func(m *plan.Machine) { m.Phase, m.Available, m.Outdated = plan.Unknown, false, true }))), nil)
}

func TestABlockedDrainOrAStuckRolloutDoesNotHoldUpHealing(t *testing.T) {
	dead := machines("dead", 1, func(m *plan.Machine) { m.Phase, m.Available, m.Expired, m.Outdated = plan.Unknown, false, true, true })
	for _, phase := range []string{plan.Terminating, plan.Pending} {
		stuck := machines("stuck", 1, func(m *plan.Machine) { m.Phase, m.Available = phase, false })
		Equal(t, decide(3, machines("old", 2, outdated), dead, stuck).Remove, map[string]plan.Reason{"dead0": plan.Unhealthy})
	}
}

func TestAppendingZonesKeepsThePoolsSize(t *testing.T) {
	worker := &workerv1.Worker{Deployments: []*workerv1.MachineDeployment{{Pool: "a", Zone: "x", Replicas: 5}}}
	apply(worker, "sim", &workerv1.Pool{Minimum: 1, Maximum: 6, Zones: []string{"x", "y", "z"}})
	Equal(t, Map(worker.GetDeployments(), (*workerv1.MachineDeployment).GetReplicas), []int32{2, 2, 1})
}
