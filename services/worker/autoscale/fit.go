package autoscale

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	resourcehelper "k8s.io/component-helpers/resource"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// pod is a pod with what placing it needs.
type pod struct {
	*v1.Pod
	// requests are in thousandths, and count the pod itself under `pods`.
	requests map[v1.ResourceName]int64
	affinity nodeaffinity.RequiredNodeAffinity
}

func newPod(p *v1.Pod) *pod {
	requests := map[v1.ResourceName]int64{v1.ResourcePods: 1000}
	for name, quantity := range resourcehelper.PodRequests(p, resourcehelper.PodResourcesOptions{}) {
		requests[name] = quantity.MilliValue()
	}
	return &pod{p, requests, nodeaffinity.GetRequiredNodeAffinity(p)}
}

// bin is a node, real or to come, with the pods that are or would be on it.
type bin struct {
	node *v1.Node
	pods []*pod
	used map[v1.ResourceName]int64
	// claimed says that a pod has been placed here in thought.
	claimed bool
}

func newBin(node *v1.Node) *bin { return &bin{node: node, used: map[v1.ResourceName]int64{}} }

func (b *bin) add(p *pod) {
	b.pods = append(b.pods, p)
	for name, amount := range p.requests {
		b.used[name] += amount
	}
}

func (b *bin) removeLast() {
	for name, amount := range b.pods[len(b.pods)-1].requests {
		b.used[name] -= amount
	}
	b.pods = b.pods[:len(b.pods)-1]
}

func (b *bin) allocatable(name v1.ResourceName) int64 {
	quantity := b.node.Status.Allocatable[name]
	return quantity.MilliValue()
}

func (b *bin) utilization() float64 {
	share := func(name v1.ResourceName) float64 {
		return float64(b.used[name]) / float64(max(b.allocatable(name), 1))
	}
	return max(share(v1.ResourceCPU), share(v1.ResourceMemory))
}

// admits checks what depends on this node alone.
func (b *bin) admits(p *pod) bool {
	for name, amount := range p.requests {
		if amount > 0 && b.used[name]+amount > b.allocatable(name) {
			return false
		}
	}
	// A node that has just become Ready keeps the not-ready taint for a moment.
	_, repelled := schedulinghelper.FindMatchingUntoleratedTaint(klog.Background(), b.node.Spec.Taints, p.Spec.Tolerations, func(taint *v1.Taint) bool {
		return taint.Effect != v1.TaintEffectPreferNoSchedule && taint.Key != v1.TaintNodeNotReady
	}, false)
	selected, _ := p.affinity.Match(b.node) // an invalid selector matches nothing
	return selected && !repelled && !b.node.Spec.Unschedulable &&
		!slices.ContainsFunc(b.pods, func(other *pod) bool { return shareHostPort(p, other) })
}

func shareHostPort(a, b *pod) bool {
	for _, container := range a.Spec.Containers {
		for _, port := range container.Ports {
			if port.HostPort != 0 && slices.ContainsFunc(b.Spec.Containers, func(other v1.Container) bool {
				return slices.ContainsFunc(other.Ports, func(taken v1.ContainerPort) bool {
					return taken.HostPort == port.HostPort && taken.Protocol == port.Protocol
				})
			}) {
				return true
			}
		}
	}
	return false
}

// fits also checks the pod's required affinity and anti-affinity to the pods in all bins.
func fits(p *pod, target *bin, bins []*bin) bool {
	if !target.admits(p) {
		return false
	}
	affinity := p.Spec.Affinity
	if affinity != nil && affinity.PodAntiAffinity != nil {
		for _, term := range affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			if near, _ := matching(p, term, target, bins); near {
				return false
			}
		}
	}
	if affinity != nil && affinity.PodAffinity != nil {
		for _, term := range affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			// The first of a group of pods that want each other may go anywhere.
			if near, anywhere := matching(p, term, target, bins); !near && (anywhere || !selects(p, term)(p)) {
				return false
			}
		}
	}
	return true
}

// matching reports whether a pod that the term selects is in the target's topology domain, and whether one exists at all.
func matching(p *pod, term v1.PodAffinityTerm, target *bin, bins []*bin) (near, anywhere bool) {
	selected := selects(p, term)
	domain, inDomain := target.node.Labels[term.TopologyKey]
	for _, b := range bins {
		if slices.ContainsFunc(b.pods, selected) {
			if anywhere = true; inDomain && b.node.Labels[term.TopologyKey] == domain {
				return true, true
			}
		}
	}
	return false, anywhere
}

// selects takes a namespace selector to mean every namespace, as namespaces are not watched.
func selects(owner *pod, term v1.PodAffinityTerm) func(*pod) bool {
	selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
	return func(other *pod) bool {
		inScope := term.NamespaceSelector != nil || slices.Contains(term.Namespaces, other.Namespace) ||
			(len(term.Namespaces) == 0 && other.Namespace == owner.Namespace)
		return err == nil && inScope && selector.Matches(labels.Set(other.Labels))
	}
}

// place puts a pod into the first bin that it fits, and returns that bin or nil.
func place(p *pod, bins []*bin) *bin {
	for _, b := range bins {
		if fits(p, b, bins) {
			b.add(p)
			return b
		}
	}
	return nil
}
