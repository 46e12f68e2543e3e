package release

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/coppice-dev/coppice/services/platform/fault"
)

// conda fetches conda-forge's builds; micromamba verifies their checksums.
type conda struct{ micromamba string }

func (c conda) kubernetes(ctx context.Context, version, dir, scratch string) error {
	return c.install(ctx, dir, scratch, kubernetesPrograms,
		"kubernetes-server=="+version, "kubernetes-node=="+version, "kubernetes-client=="+version)
}

func (c conda) coreDNS(ctx context.Context, dir, scratch string) error {
	return c.install(ctx, dir, scratch, []string{"coredns"}, "coredns==1.8.4")
}

func (c conda) install(ctx context.Context, dir, scratch string, programs []string, packages ...string) error {
	prefix := filepath.Join(scratch, "env")
	process := exec.CommandContext(ctx, c.micromamba, append([]string{
		"create", "--yes", "--quiet", "--no-deps", "--override-channels", "--channel", "conda-forge", "--prefix", prefix,
	}, packages...)...)
	// Its package cache would hold every program a second time.
	process.Env = append(os.Environ(), "CONDA_PKGS_DIRS="+filepath.Join(scratch, "packages"))
	process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if output, err := process.CombinedOutput(); err != nil {
		return fault.Because(fault.RetryableDependencies, "micromamba: %v: %s; for a version that conda-forge lacks, start Coppice with COPPICE_MIRROR=official",
			err, strings.Join(strings.Fields(string(output)), " "))
	}
	for _, program := range programs {
		if err := os.Rename(filepath.Join(prefix, "bin", program), filepath.Join(dir, program)); err != nil {
			return err
		}
	}
	return nil
}
