package local

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	imagev1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/google/renameio/v2"

	"github.com/coppice-dev/coppice/services/platform/daemon"
	"github.com/coppice-dev/coppice/services/platform/fault"
	"github.com/coppice-dev/coppice/services/platform/localnet"
)

const (
	imagesDir     = "images"
	baseImageFile = "base.tar"
	// pause reaps orphans and ends when asked, as a pod's sandbox must.
	pause = "trap exit TERM INT; while :; do sleep 2147483647 & wait; done"
)

func checkStatic(program string) error {
	file, err := elf.Open(program)
	if err != nil {
		return err
	}
	defer file.Close()
	if slices.ContainsFunc(file.Progs, func(segment *elf.Prog) bool { return segment.Type == elf.PT_INTERP }) {
		return fault.Because(fault.RetryableDependencies, "%s needs libraries, and cannot run in a pod: run `sudo apt-get install busybox-static`", program)
	}
	return nil
}

// writeBaseImage makes localnet.Image from the host's BusyBox, unless dir has it.
func writeBaseImage(dir string) error {
	file := filepath.Join(dir, baseImageFile)
	if _, err := os.Stat(file); err == nil {
		return nil
	}
	layer, err := busyboxLayer()
	if err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &imagev1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: imagev1.RootFS{Type: "layers"},
		Config: imagev1.Config{Env: []string{"PATH=/bin"}, Cmd: []string{"sh", "-c", pause}},
	})
	if err != nil {
		return err
	}
	if image, err = mutate.AppendLayers(image, static.NewLayer(layer, types.DockerUncompressedLayer)); err != nil {
		return err
	}
	tag, err := name.NewTag(localnet.Image)
	if err != nil {
		return err
	}
	var archive bytes.Buffer
	if err := errors.Join(tarball.Write(tag, image, &archive), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	return renameio.WriteFile(file, archive.Bytes(), 0o600)
}

func busyboxLayer() ([]byte, error) {
	busybox := daemon.Find("busybox")
	program, err := os.ReadFile(busybox)
	if err != nil {
		return nil, err
	}
	applets, err := exec.Command(busybox, "--list").Output()
	if err != nil {
		return nil, err
	}
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	// A tar.Writer keeps its first error, and Close returns it.
	_ = archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777})
	_ = archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "bin/", Mode: 0o755})
	_ = archive.WriteHeader(&tar.Header{Name: "bin/busybox", Mode: 0o755, Size: int64(len(program))})
	_, _ = archive.Write(program)
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			_ = archive.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/" + applet, Linkname: "busybox", Mode: 0o777})
		}
	}
	err = archive.Close()
	return layer.Bytes(), err
}
