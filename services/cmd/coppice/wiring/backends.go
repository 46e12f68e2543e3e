package wiring

import (
	"context"
	"errors"
	"strings"

	workerv1 "github.com/coppice-dev/coppice/gen/coppice/worker/v1"
	"github.com/coppice-dev/coppice/services/controlplane/provider/bridge"
	localaddons "github.com/coppice-dev/coppice/services/controlplane/provider/local"
	"github.com/coppice-dev/coppice/services/controlplane/provider/process"
	simhost "github.com/coppice-dev/coppice/services/controlplane/provider/sim"
	localnetwork "github.com/coppice-dev/coppice/services/infrastructure/provider/local"
	simnetwork "github.com/coppice-dev/coppice/services/infrastructure/provider/sim"
	"github.com/coppice-dev/coppice/services/platform/backend"
	"github.com/coppice-dev/coppice/services/platform/daemon"
	"github.com/coppice-dev/coppice/services/platform/home"
	"github.com/coppice-dev/coppice/services/platform/logs"
	"github.com/coppice-dev/coppice/services/platform/simcloud"
	"github.com/coppice-dev/coppice/services/worker/agent"
	"github.com/coppice-dev/coppice/services/worker/cluster"
	localmachines "github.com/coppice-dev/coppice/services/worker/provider/local"
	simmachines "github.com/coppice-dev/coppice/services/worker/provider/sim"
)

// Builtins returns a service's own back-ends, which look after their processes until ctx ends.
func (e Environment) Builtins(ctx context.Context, service string) ([]backend.Builtin, error) {
	var local, simulated []backend.Builtin
	var err error
	cloud := simcloud.NewClient(e.SimCloud)
	switch service {
	case home.Infrastructure:
		local = make([]backend.Builtin, 1)
		local[0], err = localnetwork.New(ctx, e.Home.Path(home.StateDir, "networks"))
		simulated = []backend.Builtin{simnetwork.New(cloud)}
	case home.ControlPlane:
		local = []backend.Builtin{{}, bridge.New(), localaddons.New()}
		local[0], err = process.New(ctx, e.Home.Path(home.StateDir, "control-planes"), e.Releases)
		simulated = simhost.New(cloud)
	case home.Worker:
		local, err = localmachines.New(ctx, e.Home.Path(home.StateDir, "machines"), e.Releases)
		simulated = simmachines.New(cloud)
	}
	if e.SimCloud == nil {
		return local, err
	}
	return append(local, simulated...), err
}

// connectCluster tells a simulated control plane by its address.
func (e Environment) connectCluster(worker *workerv1.Worker) (cluster.Cluster, error) {
	if e.SimCloud != nil && strings.HasSuffix(worker.GetSpec().GetCluster().GetEndpoint().GetHost(), simcloud.Domain) {
		return simmachines.Connect(simcloud.NewClient(e.SimCloud), worker), nil
	}
	return cluster.Kubernetes(worker)
}

// CheckHost says what this machine lacks for shoots with local machines.
func CheckHost(ctx context.Context) error {
	return errors.Join(localnetwork.Check(ctx), localmachines.Check())
}

// Roles are the processes that back-ends start from this program, by the name of their internal command.
var Roles = map[string]func(context.Context) error{
	localnetwork.RouterRole:   func(context.Context) error { return daemon.Main(localnetwork.Router) },
	process.HostRole:          func(context.Context) error { return daemon.Main(process.Host) },
	localmachines.MachineRole: func(context.Context) error { return daemon.Main(localmachines.Machine) },
	localmachines.InitRole:    func(context.Context) error { return localmachines.Init() },
	simcloud.Role:             func(context.Context) error { return daemon.Main(simcloud.Serve) },
	agent.Role: func(ctx context.Context) error {
		log := logs.New(logs.File(agent.LogDir + "/agent.log"))
		logs.CaptureLibraries(log)
		return agent.Run(ctx, log)
	},
}
