package plan

import (
	"cmp"
	"fmt"
	"slices"

	workerv1 "github.com/coppice-dev/coppice/gen/coppice/worker/v1"
	"github.com/coppice-dev/coppice/services/platform/resource"
)

// Zones are a pool's zones; a pool without any has one with no name.
func Zones(pool *workerv1.Pool) []string {
	if len(pool.GetZones()) == 0 {
		return []string{""}
	}
	return pool.GetZones()
}

// InForce returns the class that a pool's new machines get.
func InForce(worker *workerv1.Worker, pool *workerv1.Pool) *workerv1.Class {
	if settled := worker.GetSettledClasses()[pool.GetName()]; settled != nil && pool.GetRolloutPaused() {
		return settled
	}
	return pool.GetClass()
}

// Apply gives a worker a new spec, with the deployments and classes that follow from it.
// Earlier classes and pools stay for Prune.
func Apply(worker *workerv1.Worker, spec *workerv1.WorkerSpec) {
	project, shoot := worker.GetShoot().GetProject(), worker.GetShoot().GetName()
	var deployments []*workerv1.MachineDeployment
	settled := map[string]*workerv1.Class{}
	for _, pool := range spec.GetPools() {
		settled[pool.GetName()] = cmp.Or(worker.GetSettledClasses()[pool.GetName()], pool.GetClass())
		inForce := InForce(worker, pool)
		hash := Hash(inForce, spec.GetCluster())
		for i, deployment := range spread(worker, pool) {
			zone := deployment.GetZone()
			deployment.Project, deployment.Shoot = project, shoot
			deployment.Name, deployment.Class = names(spec.GetType(), resource.TechnicalID(project, shoot)+"-"+pool.GetName(), zone, i, hash)
			deployments = append(deployments, deployment)

			class := Class(worker, pool.GetName(), zone, hash)
			if class == nil {
				class = &workerv1.MachineClass{Project: project, Shoot: shoot, Pool: pool.GetName(), Zone: zone, Hash: hash}
				worker.Classes = append(worker.Classes, class)
			}
			class.Name, class.Class = deployment.GetClass(), inForce
		}
	}
	worker.RetiredPools = slices.DeleteFunc(slices.Concat(worker.GetRetiredPools(), worker.GetSpec().GetPools()), func(old *workerv1.Pool) bool {
		return settled[old.GetName()] != nil
	})
	worker.Spec, worker.Deployments, worker.SettledClasses = spec, deployments, settled
}

// spread sizes a pool's deployments. Each starts at its minimum; later its live size is only clamped,
// and what one zone can no longer hold goes to the others.
func spread(worker *workerv1.Worker, pool *workerv1.Pool) (deployments []*workerv1.MachineDeployment) {
	var displaced int32
	for _, old := range worker.GetDeployments() {
		if old.GetPool() == pool.GetName() {
			displaced += old.GetReplicas()
		}
	}
	zones := Zones(pool)
	for i, zone := range zones {
		share := func(total int32) int32 { return int32(Share(int(total), i, len(zones))) } //nolint:gosec // no more than the total
		deployment := &workerv1.MachineDeployment{Pool: pool.GetName(), Zone: zone, Minimum: share(pool.GetMinimum()), Maximum: share(pool.GetMaximum())}
		deployment.Replicas = min(max(Deployment(worker, pool.GetName(), zone).GetReplicas(), deployment.GetMinimum()), deployment.GetMaximum())
		deployments, displaced = append(deployments, deployment), displaced-deployment.GetReplicas()
	}
	for room := true; room && displaced > 0; {
		room = false
		for _, deployment := range deployments {
			if displaced > 0 && deployment.GetReplicas() < deployment.GetMaximum() {
				deployment.Replicas, displaced, room = deployment.GetReplicas()+1, displaced-1, true
			}
		}
	}
	return deployments
}

// names are those that Gardener gives, which differ for Azure.
func names(providerType, pool, zone string, i int, hash string) (deployment, class string) {
	switch {
	case zone == "":
		return pool, pool + "-" + hash
	case providerType == "azure":
		return pool + "-z" + zone, pool + "-" + hash + "-z" + zone
	default:
		deployment = fmt.Sprintf("%s-z%d", pool, i+1)
		return deployment, deployment + "-" + hash
	}
}

// Deployment returns a pool's deployment in a zone, or nil.
func Deployment(worker *workerv1.Worker, pool, zone string) *workerv1.MachineDeployment {
	for _, deployment := range worker.GetDeployments() {
		if deployment.GetPool() == pool && deployment.GetZone() == zone {
			return deployment
		}
	}
	return nil
}

// Class returns one of a pool's classes in a zone, or nil.
func Class(worker *workerv1.Worker, pool, zone, hash string) *workerv1.MachineClass {
	for _, class := range worker.GetClasses() {
		if class.GetPool() == pool && class.GetZone() == zone && class.GetHash() == hash {
			return class
		}
	}
	return nil
}

// Prune forgets the classes, retired pools and unwanted machines that no machine is left of.
func Prune(worker *workerv1.Worker, machines []*workerv1.Machine) {
	names, pools, classes := map[string]bool{}, map[string]bool{}, map[[3]string]bool{}
	for _, machine := range machines {
		names[machine.GetName()], pools[machine.GetPool()] = true, true
		classes[[3]string{machine.GetPool(), machine.GetZone(), machine.GetClass()}] = true
	}
	worker.UnwantedMachines = slices.DeleteFunc(worker.GetUnwantedMachines(), func(name string) bool { return !names[name] })
	worker.RetiredPools = slices.DeleteFunc(worker.GetRetiredPools(), func(pool *workerv1.Pool) bool { return !pools[pool.GetName()] })
	worker.Classes = slices.DeleteFunc(worker.GetClasses(), func(class *workerv1.MachineClass) bool {
		return !classes[[3]string{class.GetPool(), class.GetZone(), class.GetHash()}] &&
			Deployment(worker, class.GetPool(), class.GetZone()).GetClass() != class.GetName()
	})
}
