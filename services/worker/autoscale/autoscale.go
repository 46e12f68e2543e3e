// Package autoscale decides when machine deployments grow and shrink. It has no side effects.
package autoscale

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"

	workerv1 "github.com/coppice-dev/coppice/gen/coppice/worker/v1"
)

// Workload is what runs in a shoot, or wants to.
type Workload struct {
	Pods       []*v1.Pod
	DaemonSets []*appsv1.DaemonSet
	Budgets    []*policyv1.PodDisruptionBudget
}

// Group is a machine deployment.
type Group struct {
	Deployment *workerv1.MachineDeployment
	// Template is what a new node would be.
	Template *v1.Node
	// Nodes are those of the machines that run.
	Nodes []*v1.Node
	// Coming names the machines that have yet to join.
	Coming []string
	// ScaleDown is nil while the group must not shrink.
	ScaleDown *workerv1.ScaleDown
	// LastAdded is when the shoot's newest machine was made.
	LastAdded time.Time
}

// Decision is what to change now.
type Decision struct {
	// Grow says how many machines to add, by deployment.
	Grow map[string]int32
	// Remove names the machines to give up, by deployment.
	Remove map[string][]string
	// Revisit is when time alone may change the decision, or zero.
	Revisit time.Time
}

// Scaler remembers what deciding needs of the past. Its zero value is ready for use.
type Scaler struct {
	// tried are the waiting pods that a node was added for. The value says that it did not help.
	tried         map[types.UID]bool
	unneededSince map[string]time.Time
}

// simulation is a shoot's nodes with their pods.
type simulation struct {
	Workload
	groups []Group
	bins   []*bin
	// named finds the bin of a machine.
	named map[string]*bin
}

// Decide grows groups for pods that cannot be scheduled, and otherwise shrinks them.
func (s *Scaler) Decide(now time.Time, groups []Group, workload Workload) Decision {
	sim := newSimulation(groups, workload)
	if grow := s.grow(sim); len(grow) > 0 {
		return Decision{Grow: grow}
	}
	decision := s.shrink(now, sim)
	if len(decision.Remove) > 0 {
		// A node is going while these pods still wait, so adding it back would only start a loop.
		for uid := range s.tried {
			s.tried[uid] = true
		}
	}
	return decision
}

func newSimulation(groups []Group, workload Workload) *simulation {
	sim := &simulation{Workload: workload, groups: groups, named: map[string]*bin{}}
	for _, group := range groups {
		for _, node := range group.Nodes {
			sim.named[node.Name] = newBin(node)
			sim.bins = append(sim.bins, sim.named[node.Name])
		}
	}
	for _, p := range workload.Pods {
		if b := sim.named[p.Spec.NodeName]; b != nil && p.Status.Phase != v1.PodSucceeded && p.Status.Phase != v1.PodFailed {
			b.add(newPod(p))
		}
	}
	for _, group := range groups {
		for i := range max(int(group.Deployment.GetReplicas())-len(group.Nodes), len(group.Coming)) {
			b := sim.emptyBin(group)
			if sim.bins = append(sim.bins, b); i < len(group.Coming) {
				sim.named[group.Coming[i]] = b
			}
		}
	}
	return sim
}

// emptyBin is a new node of a group, with the pods that DaemonSets would put on it.
func (sim *simulation) emptyBin(group Group) *bin {
	node := *group.Template
	node.Name, node.Labels = fmt.Sprint("new-", len(sim.bins)), maps.Clone(node.Labels)
	node.Labels[v1.LabelHostname] = node.Name
	b := newBin(&node)
	for _, set := range sim.DaemonSets {
		p := newPod(&v1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: set.Spec.Template.Spec})
		if p.Namespace = set.Namespace; b.admits(p) {
			b.add(p)
		}
	}
	return b
}

func (s *Scaler) grow(sim *simulation) map[string]int32 {
	grow, tried := map[string]int32{}, map[types.UID]bool{}
	for _, p := range unschedulable(sim.Pods) {
		didNotHelp, wasTried := s.tried[p.UID]
		if wasTried {
			tried[p.UID] = didNotHelp
		}
		if b := place(p, sim.bins); b != nil {
			if b.node.CreationTimestamp.IsZero() {
				b.claimed, tried[p.UID] = true, didNotHelp
			}
			continue
		}
		if group, b := sim.bestGroup(p, grow); b != nil && !didNotHelp {
			b.add(p)
			sim.bins, tried[p.UID] = append(sim.bins, b), false
			grow[group.Deployment.GetName()]++
		}
	}
	s.tried = tried
	return grow
}

// unschedulable returns the pods that the scheduler has given up on, largest first, which packs best.
func unschedulable(pods []*v1.Pod) []*pod {
	var waiting []*pod
	for _, p := range pods {
		if p.Spec.NodeName == "" && p.Status.NominatedNodeName == "" && p.DeletionTimestamp == nil &&
			slices.ContainsFunc(p.Status.Conditions, func(c v1.PodCondition) bool {
				return c.Type == v1.PodScheduled && c.Reason == v1.PodReasonUnschedulable
			}) {
			waiting = append(waiting, newPod(p))
		}
	}
	slices.SortFunc(waiting, func(a, b *pod) int {
		return cmp.Or(cmp.Compare(b.requests[v1.ResourceCPU], a.requests[v1.ResourceCPU]),
			cmp.Compare(b.requests[v1.ResourceMemory], a.requests[v1.ResourceMemory]), cmp.Compare(a.Name, b.Name))
	})
	return waiting
}

// bestGroup returns the group with the smallest node that takes the pod, and among equals the one with fewest.
func (sim *simulation) bestGroup(p *pod, grow map[string]int32) (best Group, bestBin *bin) {
	size := func(group Group) int32 { return group.Deployment.GetReplicas() + grow[group.Deployment.GetName()] }
	for _, group := range sim.groups {
		if size(group) >= group.Deployment.GetMaximum() {
			continue
		}
		b := sim.emptyBin(group)
		if fits(p, b, sim.bins) && (bestBin == nil || cmp.Or(
			cmp.Compare(b.allocatable(v1.ResourceCPU), bestBin.allocatable(v1.ResourceCPU)),
			cmp.Compare(b.allocatable(v1.ResourceMemory), bestBin.allocatable(v1.ResourceMemory)),
			cmp.Compare(size(group), size(best))) < 0) {
			best, bestBin = group, b
		}
	}
	return best, bestBin
}
