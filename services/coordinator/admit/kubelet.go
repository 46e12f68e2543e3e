package admit

import (
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	coordinatorv1 "github.com/coppice-dev/coppice/gen/coppice/coordinator/v1"
	corev1 "github.com/coppice-dev/coppice/gen/coppice/core/v1"
)

// checkKubelet refuses what would keep a kubelet from starting.
func checkKubelet(a *admission, path string, kubelet *corev1.KubeletConfig) {
	if kubelet == nil {
		return
	}
	checkAtLeast(a, path+".maxPods", kubelet.MaxPods, 1)
	checkAtLeast(a, path+".registryPullQPS", kubelet.RegistryPullQps, 0)
	checkAtLeast(a, path+".registryBurst", kubelet.RegistryBurst, 0)
	checkAtLeast(a, path+".containerLogMaxFiles", kubelet.ContainerLogMaxFiles, 2)
	checkQuantity(a, path+".containerLogMaxSize", kubelet.GetContainerLogMaxSize())
	if kubelet.StreamingConnectionIdleTimeout != nil {
		checkDuration(a, path+".streamingConnectionIdleTimeout", kubelet.StreamingConnectionIdleTimeout, "4h", time.Second)
	}
	reserved := kubelet.GetKubeReserved()
	checkQuantity(a, path+".kubeReserved.cpu", reserved.GetCpu())
	checkQuantity(a, path+".kubeReserved.memory", reserved.GetMemory())
	checkQuantity(a, path+".kubeReserved.ephemeralStorage", reserved.GetEphemeralStorage())
	checkQuantity(a, path+".kubeReserved.pid", reserved.GetPid())
	if kubelet.CpuManagerPolicy != nil {
		a.OneOf(path+".cpuManagerPolicy", kubelet.CpuManagerPolicy, "none", "static")
	}
	if cpu, _ := resource.ParseQuantity(reserved.GetCpu()); kubelet.GetCpuManagerPolicy() == "static" && cpu.IsZero() {
		a.Add(path+".kubeReserved.cpu", "is required with cpuManagerPolicy static")
	}
	eviction := kubelet.GetEvictionHard()
	checkThreshold(a, path+".evictionHard.memoryAvailable", eviction.GetMemoryAvailable())
	checkThreshold(a, path+".evictionHard.imageFSAvailable", eviction.GetImageFsAvailable())
	checkThreshold(a, path+".evictionHard.imageFSInodesFree", eviction.GetImageFsInodesFree())
	checkThreshold(a, path+".evictionHard.nodeFSAvailable", eviction.GetNodeFsAvailable())
	checkThreshold(a, path+".evictionHard.nodeFSInodesFree", eviction.GetNodeFsInodesFree())
}

// checkRoom refuses to reserve all that a pool's machines have.
func checkRoom(a *admission, path string, s *shoot, pool *workerPool, machine *coordinatorv1.MachineType) {
	if path += ".kubernetes.kubelet"; pool.GetKubernetes().GetKubelet() == nil {
		path = "spec.kubernetes.kubelet"
	}
	kubelet := PoolKubelet(s, pool)
	check := func(field, size string, taken ...string) {
		left, err := resource.ParseQuantity(size)
		for _, text := range taken {
			quantity, _ := resource.ParseQuantity(text) // a percentage or a fault takes nothing
			left.Sub(quantity)
		}
		if err == nil && left.Sign() <= 0 {
			a.Add(path+".kubeReserved."+field, "leaves pods nothing of the %s of machine type %q", size, machine.GetName())
		}
	}
	check("cpu", machine.GetCpu(), kubelet.GetKubeReserved().GetCpu())
	check("memory", machine.GetMemory(), kubelet.GetKubeReserved().GetMemory(), kubelet.GetEvictionHard().GetMemoryAvailable())
}

func checkThreshold(a *admission, path, value string) {
	number, isPercentage := strings.CutSuffix(value, "%")
	if !isPercentage {
		checkQuantity(a, path, value)
		if quantity, err := resource.ParseQuantity(value); err == nil && quantity.IsZero() {
			a.Add(path, "must be above zero; 0%% turns it off")
		}
	} else if percent, err := strconv.ParseFloat(number, 64); err != nil || !(percent >= 0 && percent <= 100) {
		a.Add(path, "%.80q is not a percentage from 0 to 100", value)
	}
}

// checkAutoscaler fills in no defaults, as a pool's unset fields come from the shoot.
func checkAutoscaler(a *admission, path string, autoscaler *coordinatorv1.ClusterAutoscaler) {
	if autoscaler == nil {
		return
	}
	if threshold := autoscaler.GetScaleDownUtilizationThreshold(); !(threshold >= 0 && threshold <= 1) {
		a.Add(path+".scaleDownUtilizationThreshold", "must be from 0 to 1")
	}
	checkDuration(a, path+".scaleDownUnneededTime", &autoscaler.ScaleDownUnneededTime, "", 0)
	checkDuration(a, path+".scaleDownDelayAfterAdd", &autoscaler.ScaleDownDelayAfterAdd, "", 0)
}
