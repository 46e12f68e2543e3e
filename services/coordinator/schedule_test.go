package coordinator_test

import (
	"fmt"
	"testing"

	corev1 "github.com/coppice-dev/coppice/gen/coppice/core/v1"
	registryv1 "github.com/coppice-dev/coppice/gen/coppice/registry/v1"
	. "github.com/coppice-dev/coppice/test/harness"
)

// seedYAML is a simulated seed that only shoots with onExtra select.
func seedYAML(name, region, more string) string {
	return fmt.Sprintf(`---
{apiVersion: coppice.dev/v1, kind: Seed, metadata: {name: %s, labels: {extra: "true"}},
 spec: {host: sim, provider: {type: sim, region: %s}, networks: {shootDefaults: {services: 10.1.0.0/16}}, %s}}
`, name, region, more)
}

const onExtra = `seedSelector: {matchLabels: {extra: "true"}}`

func serve(s *System, seeds ...string) {
	for _, seed := range seeds {
		s.Announce(&registryv1.AnnounceRequest{
			Registration: "dummy", Seed: seed, Address: "dummy:1", Resources: []*corev1.ExtensionRef{{Kind: "Extension", Type: "dummy"}},
		})
	}
}

func awaitSeed(s *System, shoot string) string {
	return s.AwaitState(shoot, "Pending", "ControlPlaneHost/sim").GetSpec().GetSeedName()
}

func TestAShootSaysWhyNoSeedFitsAndGoesOnWhenOneDoes(t *testing.T) {
	s := New(t)
	s.Apply(seedYAML("far", "elsewhere", "") + seedYAML("hidden", "sim", "settings: {scheduling: {visible: false}}") +
		seedYAML("tainted", "sim", "taints: [{key: special}]") + seedYAML("dark", "sim", ""))
	serve(s, "far", "hidden", "tainted")
	s.Apply(ShootYAML("sim", "a", "", onExtra))
	s.AwaitState("a", "Pending", "far is in region elsewhere", "hidden is not visible", "tainted has the taint special",
		"dark has no healthy back-end", "local is not for simulated shoots", "sim does not match extra=true")

	s.Apply(ShootYAML("sim", "tolerant", "", onExtra, "tolerations: [{key: special}]") + ShootYAML("sim", "test", "", onExtra, "purpose: testing") +
		ShootYAML("sim", "named", "", "seedName: hidden"))
	Equal(t, []string{awaitSeed(s, "tolerant"), awaitSeed(s, "test"), awaitSeed(s, "named")}, []string{"tainted", "far", "hidden"})

	serve(s, "dark")
	Equal(t, awaitSeed(s, "a"), "dark")
	Equal(t, s.Shoot("a").GetSpec().GetNetworking().GetServices(), "10.1.0.0/16")
}

func TestTheEmptiestSeedWinsUntilAllAreFull(t *testing.T) {
	s := New(t)
	s.Apply(seedYAML("one", "sim", "settings: {scheduling: {maxShoots: 2}}") + seedYAML("two", "sim", "settings: {scheduling: {maxShoots: 2}}"))
	serve(s, "two")
	s.Apply(ShootYAML("sim", "a", "", onExtra))
	Equal(t, awaitSeed(s, "a"), "two")
	serve(s, "one")
	s.Apply(ShootYAML("sim", "probe", "", onExtra, "tolerations: [{key: none}]", "seedName: two") + ShootYAML("sim", "b", "", onExtra))
	Equal(t, awaitSeed(s, "b"), "one")
	s.Delete("probe")
	s.Delete("b")

	s.Apply(ShootYAML("sim", "b", "", onExtra) + ShootYAML("sim", "c", "", onExtra) + ShootYAML("sim", "d", "", onExtra) + ShootYAML("sim", "e", "", onExtra))
	Equal(t, []string{awaitSeed(s, "b"), awaitSeed(s, "c"), awaitSeed(s, "d")}, []string{"one", "one", "two"})
	s.AwaitState("e", "Pending", "one is full", "two is full")
	s.Delete("a")
	Equal(t, awaitSeed(s, "e"), "two")
}
