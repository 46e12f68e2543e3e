package worker

import (
	"context"

	"google.golang.org/grpc"

	corev1 "github.com/coppice-dev/coppice/gen/coppice/core/v1"
	workerv1 "github.com/coppice-dev/coppice/gen/coppice/worker/v1"
)

// ListMachines returns one page of machines.
func (s *Service) ListMachines(ctx context.Context, request *workerv1.ListMachinesRequest) (*workerv1.MachineList, error) {
	return s.machines.ListUnder(ctx, request.GetPage(), request.GetShoot())
}

// WatchMachines streams changes of machines.
func (s *Service) WatchMachines(request *corev1.WatchRequest, stream grpc.ServerStreamingServer[workerv1.MachineEvent]) error {
	return s.machines.Watch(request, stream)
}

// ListMachineDeployments returns the deployments of one page of shoots.
func (s *Service) ListMachineDeployments(ctx context.Context, request *workerv1.ListMachinesRequest) (*workerv1.MachineDeploymentList, error) {
	workers, err := s.ListUnder(ctx, request.GetPage(), request.GetShoot())
	list := &workerv1.MachineDeploymentList{NextPageToken: workers.GetNextPageToken()}
	for _, worker := range workers.GetItems() {
		list.Items = append(list.Items, worker.GetDeployments()...)
	}
	return list, err
}

// ListMachineClasses returns the classes of one page of shoots.
func (s *Service) ListMachineClasses(ctx context.Context, request *workerv1.ListMachinesRequest) (*workerv1.MachineClassList, error) {
	workers, err := s.ListUnder(ctx, request.GetPage(), request.GetShoot())
	list := &workerv1.MachineClassList{NextPageToken: workers.GetNextPageToken()}
	for _, worker := range workers.GetItems() {
		list.Items = append(list.Items, worker.GetClasses()...)
	}
	return list, err
}
