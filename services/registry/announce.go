package registry

import (
	"cmp"
	"context"
	"net"
	"slices"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	corev1 "github.com/coppice-dev/coppice/gen/coppice/core/v1"
	registryv1 "github.com/coppice-dev/coppice/gen/coppice/registry/v1"
	"github.com/coppice-dev/coppice/services/platform/backend"
	"github.com/coppice-dev/coppice/services/platform/fault"
	"github.com/coppice-dev/coppice/services/platform/resource"
	"github.com/coppice-dev/coppice/services/platform/rpc"
)

// Announce keeps an installation healthy for as long as the stream is open.
func (s *Service) Announce(request *registryv1.AnnounceRequest, stream grpc.ServerStreamingServer[installation]) error {
	ctx := stream.Context()
	if err := checkAnnouncer(rpc.CallerOf(ctx), request); err != nil {
		return err
	}
	name, err := s.install(ctx, request)
	if err != nil {
		return err
	}
	defer s.withdraw(context.WithoutCancel(ctx), name, request.GetAddress())
	s.edits.Lock()
	installed, err := s.recordLiveness(ctx, name)
	s.edits.Unlock()
	if err == nil {
		err = stream.Send(installed)
	}
	if err == nil {
		<-ctx.Done()
	}
	return err
}

func checkAnnouncer(caller rpc.Caller, request *registryv1.AnnounceRequest) error {
	if caller.Role == rpc.Extension && caller.Name != request.GetRegistration() {
		return fault.New(codes.PermissionDenied, "%s may announce only the registration of that name", caller.Name)
	}
	if _, _, err := net.SplitHostPort(request.GetAddress()); err != nil && caller.Role != rpc.Service {
		return fault.List{{Path: "address", Problem: "must be the host:port where the back-end listens"}}.Err()
	}
	return nil
}

// install stores the registration and its installation, adds the announcer, and returns the installation's name.
func (s *Service) install(ctx context.Context, request *registryv1.AnnounceRequest) (string, error) {
	s.edits.Lock()
	defer s.edits.Unlock()
	change := resource.NewChange(ctx)

	registered := cmp.Or(proto.CloneOf(s.registrations.Lookup(change, "", request.GetRegistration())),
		&registration{Metadata: &corev1.ObjectMeta{Name: request.GetRegistration()}})
	registered.Spec = &registryv1.ControllerRegistrationSpec{}
	for _, pair := range request.GetResources() {
		registered.Spec.Resources = append(registered.Spec.Resources, &registryv1.ControllerResource{Kind: pair.GetKind(), Type: pair.GetType()})
	}
	spec := &registryv1.ControllerInstallationSpec{
		RegistrationRef: &registryv1.Reference{Name: request.GetRegistration()}, SeedRef: &registryv1.Reference{Name: request.GetSeed()},
	}
	installed := cmp.Or(s.installationOf(change, spec),
		&installation{Metadata: &corev1.ObjectMeta{Name: request.GetRegistration() + "." + request.GetSeed()}, Spec: spec})

	first, _ := s.registrations.Stage(change, registered)
	second, _ := s.installations.Stage(change, installed)
	if err := cmp.Or(change.Err(), append(first.List, second.List...).Err()); err != nil {
		return "", err
	}
	if err := change.Commit(); err != nil {
		return "", err
	}
	name := installed.GetMetadata().GetName()
	s.announcers[name] = append(s.announcers[name], request.GetAddress())
	return name, nil
}

func (s *Service) withdraw(ctx context.Context, name, address string) {
	s.edits.Lock()
	defer s.edits.Unlock()
	i := slices.Index(s.announcers[name], address)
	if s.announcers[name] = slices.Delete(s.announcers[name], i, i+1); len(s.announcers[name]) == 0 {
		delete(s.announcers, name)
	}
	if _, err := s.recordLiveness(ctx, name); err != nil {
		s.log.Warn("cannot record that a back-end has gone", zap.String("installation", name), zap.Error(err))
	}
}

// recordLiveness needs s.edits.
func (s *Service) recordLiveness(ctx context.Context, name string) (*installation, error) {
	addresses := s.announcers[name]
	return s.installations.Update(ctx, s.installations.Key("", name), func(stored *installation) (*installation, error) {
		if stored == nil || (stored.GetStatus() == nil && len(addresses) == 0) {
			return stored, nil
		}
		stored.Status = cmp.Or(stored.GetStatus(), &registryv1.ControllerInstallationStatus{})
		status, problem := stored.GetStatus(), "the back-end is not running"
		if len(addresses) > 0 {
			status.Address, problem = addresses[len(addresses)-1], ""
		}
		resource.SetCondition(&status.Conditions, backend.Installed, resource.True, "")
		resource.SetCondition(&status.Conditions, backend.Healthy, resource.Truth(problem == ""), problem)
		resource.SetCondition(&status.Conditions, backend.Progressing, resource.False, "")
		return stored, nil
	})
}
