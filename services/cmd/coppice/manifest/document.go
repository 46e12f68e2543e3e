package manifest

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	coordinatorv1 "github.com/coppice-dev/coppice/gen/coppice/coordinator/v1"
	"github.com/coppice-dev/coppice/services/platform/fault"
	"github.com/coppice-dev/coppice/services/platform/resource"
)

// Document is an object, and where its fields were written.
type Document struct {
	Object resource.Object
	file   string
	lines  map[string]int
	// unread lists the paths that have had an error already.
	unread []string
}

// Documents are in the order of their files.
type Documents []*Document

// String names the object, as in shoot/demo.
func (d *Document) String() string {
	return strings.ToLower(d.Object.GetKind()) + "/" + d.Object.GetMetadata().GetName()
}

// field returns the field of coordinatorv1.Object that holds the document, or nil if it is the registry's.
func (d *Document) field() protoreflect.FieldDescriptor {
	fields := (*coordinatorv1.Object)(nil).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if fields.Get(i).Message() == d.Object.ProtoReflect().Descriptor() {
			return fields.Get(i)
		}
	}
	return nil
}

// ForCoordinator returns the documents that the coordinator stores.
func (ds Documents) ForCoordinator() Documents {
	return slices.DeleteFunc(slices.Clone(ds), func(d *Document) bool { return d.field() == nil })
}

// ForRegistry returns the other documents, registrations before installations.
func (ds Documents) ForRegistry() Documents {
	rest := slices.DeleteFunc(slices.Clone(ds), func(d *Document) bool { return d.field() != nil })
	slices.SortStableFunc(rest, func(a, b *Document) int { return strings.Compare(b.Object.GetKind(), a.Object.GetKind()) })
	return rest
}

// Objects wraps the coordinator's documents for Apply.
func (ds Documents) Objects() []*coordinatorv1.Object {
	objects := make([]*coordinatorv1.Object, len(ds))
	for i, d := range ds {
		objects[i] = &coordinatorv1.Object{}
		objects[i].ProtoReflect().Set(d.field(), protoreflect.ValueOfMessage(d.Object.ProtoReflect()))
	}
	return objects
}

// Locate words faults whose paths start with `objects[i].`, with their files and lines.
func (ds Documents) Locate(faults fault.List) error {
	var problems []error
	for _, field := range faults {
		var i int
		prefix, path, _ := strings.Cut(field.Path, ".")
		if _, err := fmt.Sscanf(prefix, "objects[%d]", &i); err != nil || i >= len(ds) {
			problems = append(problems, errors.New(field.String()))
		} else {
			problems = append(problems, ds[i].Locate(fault.List{{Path: path, Problem: field.Problem}}))
		}
	}
	return errors.Join(problems...)
}

// Locate words faults with their lines. A field that was left out gets that of the nearest one around it.
func (d *Document) Locate(faults fault.List) error {
	var problems []error
	for _, field := range faults {
		if slices.Contains(d.unread, field.Path) {
			continue
		}
		around := field.Path
		for d.lines[around] == 0 {
			around = around[:max(strings.LastIndexAny(around, ".["), 0)]
		}
		problems = append(problems, fmt.Errorf("%s:%d: %s: %s", d.file, d.lines[around], d, field))
	}
	return errors.Join(problems...)
}
