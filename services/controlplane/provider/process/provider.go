// Package process runs each control plane as processes of this machine, under a daemon of its own.
package process

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"

	corev1 "github.com/coppice-dev/coppice/gen/coppice/core/v1"
	providerv1 "github.com/coppice-dev/coppice/gen/coppice/provider/v1"
	"github.com/coppice-dev/coppice/services/platform/backend"
	"github.com/coppice-dev/coppice/services/platform/daemon"
	"github.com/coppice-dev/coppice/services/platform/fault"
	"github.com/coppice-dev/coppice/services/platform/loopback"
	"github.com/coppice-dev/coppice/services/platform/release"
)

// HostRole is the internal command that runs Host.
const HostRole = "control-plane"

const addressesFile = "addresses.json"

// Addresses are where a control plane listens, all on one loopback address of its own.
type Addresses struct{ API, Tunnel, Etcd netip.AddrPort }

type provider struct {
	root     string
	releases *release.Cache
	hosts    *daemon.Supervisor
}

// New adopts the control planes under root, and keeps them running until ctx ends.
func New(ctx context.Context, root string, releases *release.Cache) (backend.Builtin, error) {
	hosts, err := daemon.NewSupervisor(ctx, root, "*", func(context.Context, string) ([]string, error) { return daemon.Command(HostRole) })
	return backend.Builtin{Kind: backend.ControlPlaneHost, Type: "process", Register: func(server grpc.ServiceRegistrar) {
		providerv1.RegisterHostProviderServiceServer(server, &provider{root, releases, hosts})
	}}, err
}

func (p *provider) dir(shoot *corev1.ShootRef) string { return filepath.Join(p.root, shoot.GetUid()) }

func (p *provider) addresses(shoot *corev1.ShootRef) (addresses Addresses, err error) {
	content, err := os.ReadFile(filepath.Join(p.dir(shoot), addressesFile))
	if err == nil {
		err = json.Unmarshal(content, &addresses)
	}
	return addresses, err
}

func (p *provider) Reserve(_ context.Context, shoot *corev1.ShootRef) (*corev1.Endpoint, error) {
	addresses, err := p.addresses(shoot)
	if errors.Is(err, fs.ErrNotExist) {
		addresses, err = reserve(p.dir(shoot))
	}
	if err != nil {
		return nil, err
	}
	return &corev1.Endpoint{
		Host: addresses.API.Addr().String(), NodeHost: loopback.SeenFromShoot(addresses.API.Addr()).String(),
		ApiPort: int32(addresses.API.Port()), TunnelPort: int32(addresses.Tunnel.Port()),
	}, nil
}

func reserve(dir string) (Addresses, error) {
	host, ports, err := loopback.Reserve(3)
	if err != nil {
		return Addresses{}, err
	}
	addresses := Addresses{netip.AddrPortFrom(host, ports[0]), netip.AddrPortFrom(host, ports[1]), netip.AddrPortFrom(host, ports[2])}
	content, err := json.Marshal(addresses)
	if err = errors.Join(err, os.MkdirAll(dir, 0o700)); err != nil {
		return addresses, err
	}
	return addresses, renameio.WriteFile(filepath.Join(dir, addressesFile), content, 0o600)
}

func (p *provider) Deploy(ctx context.Context, request *providerv1.DeployRequest) (*emptypb.Empty, error) {
	addresses, err := p.addresses(request.GetShoot())
	if err != nil {
		return nil, fault.Because(fault.RetryableDependencies, "the control plane's directory is lost: %v", err)
	}
	config := HostConfig{Addresses: addresses, Files: map[string][]byte{}}
	if config.Programs, err = p.releases.Kubernetes(ctx, request.GetKubernetesVersion()); err != nil {
		return nil, err
	}
	for _, file := range request.GetFiles() {
		if filepath.Base(file.GetPath()) != file.GetPath() {
			return nil, fault.New(codes.InvalidArgument, "%q is not a plain file name", file.GetPath())
		}
		config.Files[file.GetPath()] = file.GetContent()
	}
	for _, component := range request.GetComponents() {
		config.Components = append(config.Components, Component{component.GetName(), component.GetArgs()})
	}
	return &emptypb.Empty{}, p.hosts.Ensure(ctx, p.dir(request.GetShoot()), config)
}

func (p *provider) WatchHealth(shoot *corev1.ShootRef, stream grpc.ServerStreamingServer[providerv1.HostHealth]) error {
	return p.hosts.Watch(stream.Context(), p.dir(shoot), func(status daemon.Status) (bool, error) {
		if status.PID == 0 && len(status.Problems) == 0 {
			return false, nil // the daemon has not answered yet
		}
		return false, stream.Send(&providerv1.HostHealth{ApiServerReady: status.Ready, Problems: status.Problems, Crashing: status.Crashing})
	})
}

func (p *provider) Delete(ctx context.Context, shoot *corev1.ShootRef) (*emptypb.Empty, error) {
	if err := p.hosts.Stop(ctx, p.dir(shoot)); err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, os.RemoveAll(p.dir(shoot))
}
