package cluster

import (
	"encoding/json"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	// StartupTaint keeps pods off a node until it has its pool's labels and taints.
	StartupTaint = "coppice.dev/uninitialized"
	// managedAnnotation lists what Coppice has set, so that it removes only that.
	managedAnnotation = "coppice.dev/managed"
)

// Metadata is what a pool wants on its nodes.
type Metadata struct {
	Labels, Annotations map[string]string
	Taints              []v1.Taint
}

type managed struct {
	Labels      []string `json:"labels,omitempty"`
	Annotations []string `json:"annotations,omitempty"`
	Taints      []string `json:"taints,omitempty"`
}

// Ours reports whether a node has been labelled by Coppice.
func Ours(node *v1.Node) bool { return node != nil && node.Annotations[managedAnnotation] != "" }

func taintID(taint v1.Taint) string { return taint.Key + ":" + string(taint.Effect) }

// On returns a shallow copy of node with the metadata, and reports whether that differs from node.
func (m Metadata) On(node *v1.Node) (*v1.Node, bool) {
	var before managed
	_ = json.Unmarshal([]byte(node.Annotations[managedAnnotation]), &before) // without it, nothing is known to be ours
	now := managed{Labels: slices.Sorted(maps.Keys(m.Labels)), Annotations: slices.Sorted(maps.Keys(m.Annotations))}
	for _, taint := range m.Taints {
		now.Taints = append(now.Taints, taintID(taint))
	}
	encoded, _ := json.Marshal(now) // lists of strings always encode

	next := *node
	next.Labels = replace(node.Labels, before.Labels, m.Labels)
	next.Annotations = replace(node.Annotations, before.Annotations, m.Annotations)
	next.Annotations[managedAnnotation] = string(encoded)
	wanted := func(taint v1.Taint) bool {
		return slices.ContainsFunc(m.Taints, func(want v1.Taint) bool { return want.MatchTaint(&taint) && want.Value == taint.Value })
	}
	next.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint v1.Taint) bool {
		ours := taint.Key == StartupTaint || slices.Contains(before.Taints, taintID(taint)) || slices.Contains(now.Taints, taintID(taint))
		return ours && !wanted(taint)
	})
	kept := len(next.Spec.Taints)
	for _, taint := range m.Taints {
		if !slices.ContainsFunc(next.Spec.Taints, func(have v1.Taint) bool { return have.MatchTaint(&taint) }) {
			next.Spec.Taints = append(next.Spec.Taints, taint)
		}
	}
	return &next, kept != len(node.Spec.Taints) || kept != len(next.Spec.Taints) ||
		!maps.Equal(next.Labels, node.Labels) || !maps.Equal(next.Annotations, node.Annotations)
}

func replace(have map[string]string, ours []string, want map[string]string) map[string]string {
	others := maps.Clone(have)
	for _, key := range ours {
		delete(others, key)
	}
	return labels.Merge(others, want)
}
