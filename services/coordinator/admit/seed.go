package admit

import "cmp"

const defaultMaxShoots = 250

func admitSeed(a *admission, next, old *seed) {
	checkPartName(a, next)
	spec := ensure(&next.Spec)
	spec.Host = cmp.Or(spec.GetHost(), old.GetSpec().GetHost(), "process")
	a.Immutable("spec.host", spec.GetHost(), old.GetSpec().GetHost())
	a.Require("spec.provider.type", spec.GetProvider().GetType())
	a.Require("spec.provider.region", spec.GetProvider().GetRegion())
	defaults := spec.GetNetworks().GetShootDefaults()
	checkRanges(a, "spec.networks.shootDefaults", defaults.GetNodes(), defaults.GetPods(), defaults.GetServices())
	checkSeedTaints(a, "spec.taints", spec.GetTaints())
	scheduling := ensure(&ensure(&spec.Settings).Scheduling)
	orDefault(&scheduling.Visible, true)
	orDefault(&scheduling.MaxShoots, defaultMaxShoots)
	checkAtLeast(a, "spec.settings.scheduling.maxShoots", scheduling.MaxShoots, 0)
}
