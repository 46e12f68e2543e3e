package autoscale

import (
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// The annotations that workloads already carry for Kubernetes' Cluster Autoscaler.
const (
	safeToEvict       = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	scaleDownDisabled = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
)

// shrink takes unneeded nodes away in thought, one after another, so that no two count on each other's room.
func (s *Scaler) shrink(now time.Time, sim *simulation) Decision {
	decision, unneededSince := Decision{Remove: map[string][]string{}}, map[string]time.Time{}
	disruptions := map[*policyv1.PodDisruptionBudget]int32{}
	for _, budget := range sim.Budgets {
		disruptions[budget] = budget.Status.DisruptionsAllowed
	}
	for _, group := range sim.groups {
		spare := group.Deployment.GetReplicas() - group.Deployment.GetMinimum()
		for _, name := range sim.candidates(group) {
			if spare <= 0 || !sim.vacate(sim.named[name], group.ScaleDown.GetUtilizationThreshold(), disruptions) {
				continue
			}
			spare--
			if unneededSince[name] = s.unneededSince[name]; unneededSince[name].IsZero() {
				unneededSince[name] = now
			}
			due := slices.MaxFunc([]time.Time{
				unneededSince[name].Add(group.ScaleDown.GetUnneededTime().AsDuration()),
				group.LastAdded.Add(group.ScaleDown.GetDelayAfterAdd().AsDuration()),
			}, time.Time.Compare)
			if deployment := group.Deployment.GetName(); !due.After(now) {
				decision.Remove[deployment] = append(decision.Remove[deployment], name)
			} else if decision.Revisit.IsZero() || due.Before(decision.Revisit) {
				decision.Revisit = due
			}
		}
	}
	s.unneededSince = unneededSince
	return decision
}

// candidates names a group's machines, emptiest first.
func (sim *simulation) candidates(group Group) []string {
	if group.ScaleDown == nil {
		return nil
	}
	names := slices.Clone(group.Coming)
	for _, node := range group.Nodes {
		names = append(names, node.Name)
	}
	slices.Sort(names)
	slices.SortStableFunc(names, func(a, b string) int { return len(sim.named[a].pods) - len(sim.named[b].pods) })
	return names
}

// vacate moves a bin's pods to other bins and drops it, if it is underused and all of them may and can move.
func (sim *simulation) vacate(b *bin, threshold float64, disruptions map[*policyv1.PodDisruptionBudget]int32) bool {
	if b.claimed || b.utilization() >= threshold || b.node.Annotations[scaleDownDisabled] == "true" {
		return false
	}
	others := slices.DeleteFunc(slices.Clone(sim.bins), func(other *bin) bool { return other == b })
	left := maps.Clone(disruptions)
	var targets []*bin
	for _, p := range b.pods {
		if p.Spec.NodeName == "" || belongsToNode(p) {
			continue
		}
		var target *bin
		if mayEvict(p, left) {
			target = place(p, others)
		}
		if target == nil {
			for _, target := range slices.Backward(targets) {
				target.removeLast()
			}
			return false
		}
		targets = append(targets, target)
	}
	for _, target := range targets {
		target.claimed = true
	}
	sim.bins = others
	maps.Copy(disruptions, left)
	return true
}

func belongsToNode(p *pod) bool {
	owner := metav1.GetControllerOf(p)
	return p.DeletionTimestamp != nil || p.Annotations[v1.MirrorPodAnnotationKey] != "" || (owner != nil && owner.Kind == "DaemonSet")
}

// mayEvict also charges the eviction to the pod's disruption budgets.
func mayEvict(p *pod, disruptions map[*policyv1.PodDisruptionBudget]int32) bool {
	if safe := p.Annotations[safeToEvict]; safe == "false" || (safe != "true" && metav1.GetControllerOf(p) == nil) {
		return false
	}
	for budget := range disruptions {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err == nil && budget.Namespace == p.Namespace && selector.Matches(labels.Set(p.Labels)) {
			if disruptions[budget] <= 0 {
				return false
			}
			disruptions[budget]--
		}
	}
	return true
}
