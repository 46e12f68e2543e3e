package local

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/coppice-dev/coppice/services/platform/localnet"
	"github.com/coppice-dev/coppice/services/worker/agent"
)

// rootDir is the machine's disk, in its directory.
const rootDir = "root"

// hostPaths are all that a machine sees of the host, and it cannot write to them.
var hostPaths = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib64",
	"/etc/alternatives", "/etc/ld.so.cache", "/etc/protocols", "/etc/services", "/etc/ssl/certs",
}

// kernelSettings are those of the whole host that a kubelet insists on. It gets files of its own instead.
var kernelSettings = map[string]string{
	"vm/overcommit_memory": "1", "vm/panic_on_oom": "0", "kernel/panic": "10", "kernel/panic_on_oops": "1",
	"kernel/keys/root_maxkeys": "1000000", "kernel/keys/root_maxbytes": "25000000",
}

// root builds a machine's file system, and keeps the first error. Paths are as the machine sees them.
type root struct{ err error }

func (r *root) do(what string, step func() error) {
	if r.err == nil {
		if err := step(); err != nil {
			r.err = fmt.Errorf("%s: %w", what, err)
		}
	}
}

func inRoot(path string) string { return filepath.Join(rootDir, path) }

func (r *root) mount(kind, target string, flags uintptr, options string) {
	r.do("mount "+target, func() error {
		return errors.Join(os.MkdirAll(inRoot(target), 0o755), unix.Mount(kind, inRoot(target), kind, flags, options))
	})
}

func (r *root) bind(source, target string) {
	r.do("bind "+target, func() error {
		info, err := os.Stat(source)
		if err != nil {
			return err
		}
		if err := makeMountpoint(inRoot(target), info.IsDir()); err != nil {
			return err
		}
		return unix.Mount(source, inRoot(target), "", unix.MS_BIND|unix.MS_REC, "")
	})
}

func makeMountpoint(path string, directory bool) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	if directory {
		return os.MkdirAll(path, 0o755)
	}
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o600))
}

func (r *root) protect(target string, flags uint) {
	r.do("protect "+target, func() error {
		return unix.MountSetattr(unix.AT_FDCWD, inRoot(target), flags, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	})
}

func (r *root) bindReadOnly(source, target string) {
	r.bind(source, target)
	r.protect(target, unix.AT_RECURSIVE)
}

func (r *root) link(destination, path string) {
	r.do("link "+path, func() error {
		if err := os.MkdirAll(filepath.Dir(inRoot(path)), 0o755); err != nil {
			return err
		}
		if err := os.Symlink(destination, inRoot(path)); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	})
}

// enterRoot makes the machine's disk its root, and lets go of the host's mounts.
func (b bootMessage) enterRoot() error {
	r := &root{}
	r.do("detach from the host's mounts", func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") })
	r.do("make the disk", func() error { return os.MkdirAll(rootDir, 0o755) })
	r.bind(rootDir, "/")
	for _, path := range hostPaths {
		if destination, err := os.Readlink(path); err == nil && filepath.Dir(path) == "/" {
			r.link(destination, path)
		} else if _, err := os.Stat(path); err == nil {
			r.bindReadOnly(path, path)
		}
	}
	r.bindReadOnly(b.Program, machineProgram)
	r.bindReadOnly(b.Programs, agent.ProgramDir)
	r.bindReadOnly(b.CoreDNS, localnet.CoreDNSDir)
	r.bindReadOnly(b.Images, machineImagesDir)
	r.mount("tmpfs", "/run", unix.MS_NOSUID|unix.MS_NODEV, "mode=755")
	r.link("../run", "/var/run")
	r.mountDevices()
	r.mountProc()
	r.mountSys(b.Hierarchies)
	r.do("change root", func() error { return errors.Join(unix.Chdir(rootDir), unix.PivotRoot(".", ".")) })
	r.do("drop the host's root", func() error { return errors.Join(unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/")) })
	// The kubelet's mounts must reach containerd's shims and the pods.
	r.do("share mounts", func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "") })
	return r.err
}

func (r *root) mountDevices() {
	r.mount("tmpfs", "/dev", unix.MS_NOSUID, "mode=755")
	for _, device := range []string{"null", "zero", "full", "random", "urandom", "tty", "kmsg", "net/tun"} {
		if _, err := os.Stat("/dev/" + device); err == nil {
			r.bind("/dev/"+device, "/dev/"+device)
		}
	}
	r.mount("devpts", "/dev/pts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666")
	r.mount("tmpfs", "/dev/shm", unix.MS_NOSUID|unix.MS_NODEV, "mode=1777")
	for path, destination := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2",
	} {
		r.link(destination, "/dev/"+path)
	}
}

func (r *root) mountProc() {
	const flags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	r.mount("proc", "/proc", flags, "")
	r.bind(inRoot("/proc/sys"), "/proc/sys")
	r.bind(inRoot("/proc/sys/net"), "/proc/sys/net")
	r.protect("/proc/sys", 0)
	for name, value := range kernelSettings {
		file := inRoot("/run/" + strings.ReplaceAll(name, "/", "."))
		r.do("write "+name, func() error { return os.WriteFile(file, []byte(value+"\n"), 0o600) })
		r.bind(file, "/proc/sys/"+name)
	}
}

func (r *root) mountSys(hierarchies []hierarchy) {
	const flags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	r.mount("sysfs", "/sys", flags|unix.MS_RDONLY, "")
	if len(hierarchies[0].Controllers) == 0 {
		r.mount("cgroup2", cgroupRoot, flags, "")
		return
	}
	r.mount("tmpfs", cgroupRoot, flags, "mode=755")
	for _, h := range hierarchies {
		options := strings.Join(h.Controllers, ",")
		if strings.HasPrefix(options, "name=") {
			options = "none," + options
		}
		r.mount("cgroup", h.Mountpoint, flags, options)
		if len(h.Controllers) > 1 {
			for _, controller := range h.Controllers {
				r.link(h.Mountpoint, filepath.Join(cgroupRoot, controller))
			}
		}
	}
}
