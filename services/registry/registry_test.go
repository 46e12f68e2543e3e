package registry_test

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	corev1 "github.com/coppice-dev/coppice/gen/coppice/core/v1"
	v1 "github.com/coppice-dev/coppice/gen/coppice/registry/v1"
	"github.com/coppice-dev/coppice/services/platform/backend"
	"github.com/coppice-dev/coppice/services/platform/home"
	"github.com/coppice-dev/coppice/services/platform/rpc"
	. "github.com/coppice-dev/coppice/test/harness"
)

func pairs(names ...string) []*corev1.ExtensionRef {
	return Map(names, func(name string) *corev1.ExtensionRef {
		kind, backendType, _ := strings.Cut(name, "/")
		return &corev1.ExtensionRef{Kind: kind, Type: backendType}
	})
}

func announcement(name, seed string, served ...string) *v1.AnnounceRequest {
	return &v1.AnnounceRequest{Registration: name, Seed: seed, Resources: pairs(served...), Address: name + ":443"}
}

func resolve(t *testing.T, s *System, seed string, required ...string) *v1.ResolveResponse {
	t.Helper()
	return Try(s.Registry.Resolve(t.Context(), &v1.ResolveRequest{Seed: seed, Required: pairs(required...)})).Must(t)
}

func awaitMissing(t *testing.T, s *System, pair string, want int) {
	t.Helper()
	Eventually(t, "the registry notices", func() (*v1.ResolveResponse, bool) {
		response := resolve(t, s, "here", pair)
		return response, len(response.GetMissing()) == want
	})
}

func TestAllMissingPairsAreNamedSortedAndOnce(t *testing.T) {
	s := New(t, home.Registry)
	s.Announce(announcement("azure", "here", "Infrastructure/azure", "Worker/Azure"))
	s.Announce(announcement("calico", "elsewhere", "Network/calico"))

	response := resolve(t, s, "here",
		"Worker/azure", "OperatingSystemConfig/ubuntu", "Network/calico", "OperatingSystemConfig/ubuntu", "Infrastructure/AZURE", "infrastructure/azure")
	Equal(t, Map(response.GetMissing(), backend.Name), []string{"Network/calico", "OperatingSystemConfig/ubuntu", "infrastructure/azure"})
	Equal(t, Map(response.GetServed(), (*v1.Served).GetAddress), []string{"azure:443", "azure:443"})
}

func TestABackEndIsHealthyOnlyWhileItAnnounces(t *testing.T) {
	s := New(t, home.Registry)
	withdraw := s.Announce(announcement("calico", "here", "Network/calico"))
	Try(s.Installations.Delete(t.Context(), &corev1.DeleteRequest{Name: "calico.here"})).Fails(t, codes.FailedPrecondition, "running")

	s.Restart(home.Registry)
	awaitMissing(t, s, "Network/calico", 0)
	withdraw()
	awaitMissing(t, s, "Network/calico", 1)

	Try(s.Registrations.Delete(t.Context(), &corev1.DeleteRequest{Name: "calico"})).Fails(t, codes.FailedPrecondition, "controllerinstallation calico.here")
	Try(s.Installations.Delete(t.Context(), &corev1.DeleteRequest{Name: "calico.here"})).Must(t)
	Try(s.Registrations.Delete(t.Context(), &corev1.DeleteRequest{Name: "calico"})).Must(t)
}

func TestAnInstallationCannotClaimToBeHealthy(t *testing.T) {
	s := New(t, home.Registry)
	Try(s.Registrations.Create(t.Context(), registration("calico", true))).Must(t)
	Try(s.Installations.Create(t.Context(), &v1.ControllerInstallation{
		Metadata: &corev1.ObjectMeta{Name: "by-hand"},
		Spec:     &v1.ControllerInstallationSpec{RegistrationRef: &v1.Reference{Name: "calico"}, SeedRef: &v1.Reference{Name: "here"}},
		Status: &v1.ControllerInstallationStatus{Conditions: []*corev1.Condition{
			{Type: "Installed", Status: "True"}, {Type: "Healthy", Status: "True"}, {Type: "Progressing", Status: "False"},
		}},
	})).Must(t)
	awaitMissing(t, s, "Network/calico", 1)

	s.Announce(announcement("calico", "here", "Network/calico"))
	installations := Try(s.Installations.List(t.Context(), &corev1.ListRequest{})).Must(t).GetItems()
	Equal(t, Map(installations, backend.Successful), []bool{true})
}

func registration(name string, primary bool) *v1.ControllerRegistration {
	return &v1.ControllerRegistration{
		Metadata: &corev1.ObjectMeta{Name: name},
		Spec:     &v1.ControllerRegistrationSpec{Resources: []*v1.ControllerResource{{Kind: "Network", Type: "calico", Primary: &primary}}},
	}
}

func TestAPairHasOnePrimaryWhichIsPreferred(t *testing.T) {
	s := New(t, home.Registry)
	withdraw := s.Announce(announcement("first", "here", "Network/Calico"))
	Try(s.Registrations.Create(t.Context(), registration("second", true))).Fails(t, codes.InvalidArgument, `already has a primary, in registration "first"`)
	Try(s.Registrations.Create(t.Context(), registration("second", false))).Must(t)
	s.Announce(announcement("second", "here", "Network/calico"))

	address := func() string { return resolve(t, s, "here", "Network/calico").GetServed()[0].GetAddress() }
	Equal(t, address(), "first:443")
	withdraw()
	Eventually(t, "the other takes over", func() (string, bool) { return address(), address() == "second:443" })
}

func TestAnOutsideBackEndSpeaksOnlyForItself(t *testing.T) {
	s := New(t, home.Registry)
	registry := v1.NewRegistryServiceClient(s.Dial(home.Registry, s.Identity("calico", rpc.Extension)))
	Last(registry.Announce(t.Context(), announcement("coppice-worker", "here", "Worker/local"))).Fails(t, codes.PermissionDenied)
	Last(registry.Announce(t.Context(), &v1.AnnounceRequest{Registration: "calico", Seed: "here", Resources: pairs("Network/calico")})).
		Fails(t, codes.InvalidArgument, "address")
}
