package local

import (
	"context"
	"fmt"
	"path"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protojson"
	"k8s.io/apimachinery/pkg/api/resource"

	corev1 "github.com/coppice-dev/coppice/gen/coppice/core/v1"
	nodev1 "github.com/coppice-dev/coppice/gen/coppice/node/v1"
	providerv1 "github.com/coppice-dev/coppice/gen/coppice/provider/v1"
	"github.com/coppice-dev/coppice/services/platform/kube"
	"github.com/coppice-dev/coppice/services/platform/localnet"
	"github.com/coppice-dev/coppice/services/platform/release"
	"github.com/coppice-dev/coppice/services/worker/agent"
)

const (
	cniDir           = "/usr/lib/cni"
	containerdSocket = "/run/containerd/containerd.sock"
	machineImagesDir = "/opt/coppice/images"
	kubeletHeader    = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
)

// importImages goes oldest first, so that the newest of a name wins. Only the base image may keep a node from joining.
const importImages = `until [ -S ` + containerdSocket + ` ]; do sleep 0.02; done
cd ` + machineImagesDir + ` && ctr -n k8s.io images import ` + baseImageFile + ` || exit
for archive in $(ls -tr | grep '^loaded-'); do ctr -n k8s.io images import "$archive" || true; done`

// operatingSystem renders the user data of image `local`, which is the agent's configuration as it is.
type operatingSystem struct{ releases *release.Cache }

func (o operatingSystem) Render(ctx context.Context, request *providerv1.RenderUserDataRequest) (*providerv1.UserData, error) {
	// Machines mount the cache, so the programs are theirs as soon as they are there.
	if _, err := o.releases.Kubernetes(ctx, request.GetKubernetesVersion()); err != nil {
		return nil, err
	}
	reserved, err := reserveTheRest(request.GetSize())
	if err != nil {
		return nil, err
	}
	config := request.GetConfig()
	config.Files = append(config.Files, &corev1.File{Path: path.Join(agent.KubeletDropIns, "20-size.conf"), Content: reserved})
	for _, unit := range config.GetUnits() {
		if unit.GetName() == "kube-proxy" {
			// Its defaults would change limits of the whole host.
			unit.Command = slices.Concat(unit.GetCommand(), []string{
				"--oom-score-adj=0", "--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0",
			})
		}
	}
	config.Units = append(config.Units, &nodev1.Unit{Name: "import-images", Once: true, Command: []string{"sh", "-c", importImages}})
	content, err := protojson.Marshal(config)
	return &providerv1.UserData{Content: content, Config: config}, err
}

// reserveTheRest makes a node, which sees the whole host, offer pods no more than its machine type has.
func reserveTheRest(size *corev1.Resources) ([]byte, error) {
	var host unix.Sysinfo_t
	if err := unix.Sysinfo(&host); err != nil {
		return nil, err
	}
	var cpu, memory int64
	if quantity, err := resource.ParseQuantity(size.GetCpu()); err == nil {
		cpu = max(int64(runtime.NumCPU())*1000-quantity.MilliValue(), 0)
	}
	if quantity, err := resource.ParseQuantity(size.GetMemory()); err == nil {
		memory = max(int64(host.Totalram)*int64(host.Unit)-quantity.Value(), 0) //nolint:gosec // no host has 2^63 bytes
	}
	return fmt.Appendf(nil, kubeletHeader+"systemReserved: {cpu: %dm, memory: \"%d\"}\n", cpu, memory), nil
}

// environment is what a machine finds out about its host when it boots.
type environment struct {
	// Enforced says that the machine has cgroups of its own, with their controllers.
	Enforced bool
	Rootless bool
	// Snapshotter is `native` on a file system that cannot bear an overlay.
	Snapshotter string
}

func (e environment) containerdConfig() string {
	return fmt.Sprintf(`version = 2
disabled_plugins = [
  "io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.zfs", "io.containerd.snapshotter.v1.devmapper",
]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = %q
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_cgroup = %t
  disable_hugetlb_controller = true
  [plugins."io.containerd.grpc.v1.cri".containerd]
    snapshotter = %q
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = %q
    conf_template = %q
`, localnet.Image, !e.Enforced, e.Snapshotter, cniDir, kube.CNITemplate)
}

// kubeletConfig neither collects images, which could not be pulled again, nor evicts for the host's disk.
func (e environment) kubeletConfig() string {
	config := kubeletHeader + `cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%"}
`
	if e.Rootless || !e.Enforced {
		config += "featureGates: {KubeletInUserNamespace: true}\n"
	}
	if !e.Enforced {
		config += "cgroupsPerQOS: false\nenforceNodeAllocatable: [none]\n"
	}
	return config
}
