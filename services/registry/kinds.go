package registry

import (
	"cmp"
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/validation"

	registryv1 "github.com/coppice-dev/coppice/gen/coppice/registry/v1"
	"github.com/coppice-dev/coppice/services/platform/backend"
	"github.com/coppice-dev/coppice/services/platform/fault"
	"github.com/coppice-dev/coppice/services/platform/resource"
	"github.com/coppice-dev/coppice/services/platform/store"
)

type kinds struct {
	registrations *resource.Kind[*registration]
	installations *resource.Kind[*installation]
}

func newKinds(s *store.Store) kinds {
	k := kinds{
		registrations: resource.NewKind[*registration](s, resource.Global),
		installations: resource.NewKind[*installation](s, resource.Global),
	}
	k.registrations.Admit, k.registrations.Users = k.admitRegistration, k.registrationUsers
	k.installations.Admit, k.installations.Users = k.admitInstallation, installationUsers
	return k
}

// Check returns the faults of one of the registry's objects that show without a server.
func Check(ctx context.Context, object resource.Object) fault.List {
	k, change := newKinds(nil), resource.NewOfflineChange(ctx)
	if object, ok := proto.Clone(object).(*registration); ok {
		admission, _ := k.registrations.Stage(change, object)
		return admission.List
	}
	admission, _ := k.installations.Stage(change, proto.Clone(object).(*installation))
	return admission.List
}

func (k kinds) admitRegistration(a *resource.Admission, next, old *registration) {
	primaries := map[string]string{}
	for _, other := range k.registrations.Stored(a.Change, "") {
		for _, pair := range other.GetSpec().GetResources() {
			if name := other.GetMetadata().GetName(); pair.GetPrimary() && name != next.GetMetadata().GetName() {
				primaries[backend.ID(pair.GetKind(), pair.GetType())] = name
			}
		}
	}
	if len(next.GetSpec().GetResources()) == 0 {
		a.Add("spec.resources", "must list at least one kind and type")
	}
	seen := map[string]bool{}
	for i, pair := range next.GetSpec().GetResources() {
		path, id := fmt.Sprintf("spec.resources[%d]", i), backend.ID(pair.GetKind(), pair.GetType())
		a.Require(path+".kind", pair.GetKind())
		a.Require(path+".type", pair.GetType())
		a.Unique(path, id, seen)
		before := listed(old, id)
		if pair.Primary == nil {
			pair.Primary = new(before == nil || before.GetPrimary())
		}
		if before != nil && before.GetPrimary() != pair.GetPrimary() {
			a.Add(path+".primary", "cannot be changed")
		}
		if other := primaries[id]; other != "" && pair.GetPrimary() {
			a.Add(path, "%s already has a primary, in registration %q", id, other)
		}
	}
}

func listed(r *registration, id string) *registryv1.ControllerResource {
	for _, pair := range r.GetSpec().GetResources() {
		if backend.ID(pair.GetKind(), pair.GetType()) == id {
			return pair
		}
	}
	return nil
}

func (k kinds) registrationUsers(ctx context.Context, r *registration) ([]string, error) {
	return k.installations.Matching(ctx, "", func(i *installation) bool {
		return i.GetSpec().GetRegistrationRef().GetName() == r.GetMetadata().GetName()
	})
}

func (k kinds) admitInstallation(a *resource.Admission, next, old *installation) {
	next.Spec = cmp.Or(next.GetSpec(), &registryv1.ControllerInstallationSpec{})
	spec := next.GetSpec()
	spec.RegistrationRef = admitReference(a, "spec.registrationRef", "ControllerRegistration", spec.GetRegistrationRef(), old.GetSpec().GetRegistrationRef())
	spec.SeedRef = admitReference(a, "spec.seedRef", "Seed", spec.GetSeedRef(), old.GetSpec().GetSeedRef())
	if name := spec.GetRegistrationRef().GetName(); name != "" && k.registrations.Lookup(a.Change, "", name) == nil {
		a.Missing("spec.registrationRef.name", "registration %q does not exist", name)
	}
	if twin := k.installationOf(a.Change, spec); twin != nil && twin.GetMetadata().GetName() != next.GetMetadata().GetName() {
		a.Add("spec", "installation %q already joins this registration and seed", twin.GetMetadata().GetName())
	}
}

func admitReference(a *resource.Admission, path, kind string, next, old *registryv1.Reference) *registryv1.Reference {
	a.Reference(path+".", kind, next)
	a.Check(path+".name", next.GetName(), validation.IsDNS1123Subdomain)
	a.Immutable(path+".name", next.GetName(), old.GetName())
	return &registryv1.Reference{Name: next.GetName()}
}

func (k kinds) installationOf(change *resource.Change, spec *registryv1.ControllerInstallationSpec) *installation {
	for _, stored := range k.installations.Stored(change, "") {
		if proto.Equal(stored.GetSpec(), spec) {
			return stored
		}
	}
	return nil
}

func installationUsers(_ context.Context, i *installation) ([]string, error) {
	if backend.Successful(i) {
		return []string{"its back-end, which is running"}, nil
	}
	return nil, nil
}
