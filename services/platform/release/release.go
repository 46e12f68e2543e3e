// Package release fetches Kubernetes and CoreDNS into COPPICE_CACHE, once for each version.
package release

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"time"

	"github.com/gofrs/flock"

	"github.com/coppice-dev/coppice/services/platform/fault"
)

var (
	kubernetesPrograms = []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "kubectl"}
	exactVersion       = regexp.MustCompile(`^[0-9]+\.[0-9]+\.[0-9]+$`)
)

// source puts programs into dir, and may use scratch.
type source interface {
	kubernetes(ctx context.Context, version, dir, scratch string) error
	coreDNS(ctx context.Context, dir, scratch string) error
}

// Cache is a directory of releases that homes share.
type Cache struct {
	Dir    string
	source source
}

// Open returns the cache that the environment names. It fetches from COPPICE_MIRROR if that is set,
// from conda-forge if micromamba is installed, and otherwise from the projects' own releases.
func Open() (*Cache, error) {
	dir := os.Getenv("COPPICE_CACHE")
	if dir == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			return nil, fmt.Errorf("set COPPICE_CACHE: %w", err)
		}
		dir = filepath.Join(user, "coppice")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	mirror := os.Getenv("COPPICE_MIRROR")
	if micromamba, err := exec.LookPath("micromamba"); err == nil && mirror == "" {
		return &Cache{dir, conda{micromamba}}, nil
	}
	return FromMirror(dir, mirror), nil
}

// FromMirror returns a cache that is filled from a mirror of the official releases, or with none from those themselves.
func FromMirror(dir, mirror string) *Cache { return &Cache{dir, newOfficial(mirror)} }

// Kubernetes returns the directory that has a version's programs.
func (c *Cache) Kubernetes(ctx context.Context, version string) (string, error) {
	if !exactVersion.MatchString(version) {
		return "", fault.Because(fault.ConfigurationProblem, "%q is not a version such as 1.34.3", version)
	}
	dir := filepath.Join(c.Dir, "kubernetes", version)
	return dir, c.fetch(ctx, "Kubernetes "+version, dir, func(into, scratch string) error {
		return c.source.kubernetes(ctx, version, into, scratch)
	})
}

// CoreDNS returns the directory that has the program coredns.
func (c *Cache) CoreDNS(ctx context.Context) (string, error) {
	dir := filepath.Join(c.Dir, "coredns")
	return dir, c.fetch(ctx, "CoreDNS", dir, func(into, scratch string) error { return c.source.coreDNS(ctx, into, scratch) })
}

// fetch makes dir appear whole or not at all.
func (c *Cache) fetch(ctx context.Context, what, dir string, fill func(into, scratch string) error) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	hidden := filepath.Join(c.Dir, "."+filepath.Base(dir))
	lock := flock.New(hidden + ".lock")
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	scratch := hidden + ".partial"
	if err := os.RemoveAll(scratch); err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	into := filepath.Join(scratch, "programs")
	if err := os.MkdirAll(into, 0o755); err != nil {
		return err
	}
	if err := fill(into, scratch); err != nil {
		return fmt.Errorf("fetch %s: %w", what, err)
	}
	if err := syncPrograms(into); err != nil {
		return err
	}
	return os.Rename(into, dir)
}

// syncPrograms keeps a power cut from leaving empty programs that would never be fetched again.
func syncPrograms(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		file, err := os.Open(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		if err := errors.Join(file.Chmod(0o755), file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return os.Chmod(dir, 0o755)
}
