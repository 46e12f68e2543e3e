package local

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	imagev1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"

	providerv1 "github.com/coppice-dev/coppice/gen/coppice/provider/v1"
	"github.com/coppice-dev/coppice/services/platform/daemon"
	"github.com/coppice-dev/coppice/services/platform/fault"
	"github.com/coppice-dev/coppice/services/platform/rpc"
)

// LoadImage keeps an archive for future machines, once the present ones have taken it.
func (p *provider) LoadImage(stream grpc.ClientStreamingServer[providerv1.ImageChunk, emptypb.Empty]) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	dir := filepath.Join(p.shootDir(first.GetAccount()), imagesDir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	archive, err := os.CreateTemp(dir, "upload-")
	if err != nil {
		return err
	}
	defer os.Remove(archive.Name())
	defer archive.Close()
	write := func(chunk *providerv1.ImageChunk) error {
		_, err := archive.Write(chunk.GetData())
		return err
	}
	if err := errors.Join(write(first), rpc.Each(stream, write), archive.Sync()); err != nil {
		return err
	}
	names, err := imageNames(archive.Name())
	if err != nil {
		return fault.New(codes.InvalidArgument, "this is not an uncompressed OCI or Docker image archive: %v", err)
	}
	defer p.lock(first.GetAccount())()
	if err := p.importEverywhere(stream.Context(), first.GetAccount(), archive.Name()); err != nil {
		return err
	}
	// An archive of the same names takes the earlier one's place.
	if err := os.Rename(archive.Name(), filepath.Join(dir, fmt.Sprintf("loaded-%.8x.tar", sha256.Sum256([]byte(strings.Join(names, " ")))))); err != nil {
		return err
	}
	return stream.SendAndClose(&emptypb.Empty{})
}

// imageNames reads the whole archive, so that one that was cut short shows.
func imageNames(file string) ([]string, error) {
	content, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	var names []string
	for archive := tar.NewReader(content); ; {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		listed, err := namesIn(path.Clean(entry.Name), io.LimitReader(archive, 4<<20))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", entry.Name, err)
		}
		names = append(names, listed...)
	}
	if len(names) == 0 {
		return nil, errors.New("it names no image; save the image by a name such as localhost/app:1")
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func namesIn(file string, content io.Reader) (names []string, err error) {
	switch file {
	case "manifest.json":
		var manifest tarball.Manifest
		err = json.NewDecoder(content).Decode(&manifest)
		for _, image := range manifest {
			names = append(names, image.RepoTags...)
		}
	case "index.json":
		var index imagev1.IndexManifest
		err = json.NewDecoder(content).Decode(&index)
		for _, image := range index.Manifests {
			for _, annotation := range []string{"io.containerd.image.name", "org.opencontainers.image.ref.name"} {
				// A bare tag is no name that a pod could use.
				if name := image.Annotations[annotation]; strings.ContainsAny(name, ":/") {
					names = append(names, name)
				}
			}
		}
	}
	return names, err
}

func (p *provider) importEverywhere(ctx context.Context, account *providerv1.Account, archive string) error {
	configs, err := p.configs(account)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.NumCPU())
	for dir, config := range configs {
		group.Go(func() error {
			status, err := daemon.AwaitReady(ctx, dir)
			if errors.Is(err, daemon.ErrNotRunning) {
				return nil // it imports every archive when it boots
			}
			if err != nil {
				return err
			}
			ctr := exec.CommandContext(ctx, daemon.Find("ctr"), "--address", status.Output+containerdSocket, "--connect-timeout", "30s",
				"-n", "k8s.io", "images", "import", "--snapshotter", snapshotter(dir), archive)
			if output, err := ctr.CombinedOutput(); err != nil {
				return fault.New(codes.FailedPrecondition, "machine %s cannot import the archive: %s", config.Name, bytes.TrimSpace(output))
			}
			return nil
		})
	}
	return group.Wait()
}
