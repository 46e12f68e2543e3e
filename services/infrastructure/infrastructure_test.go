package infrastructure_test

import (
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	corev1 "github.com/coppice-dev/coppice/gen/coppice/core/v1"
	v1 "github.com/coppice-dev/coppice/gen/coppice/infrastructure/v1"
	simv1 "github.com/coppice-dev/coppice/gen/coppice/sim/v1"
	"github.com/coppice-dev/coppice/services/platform/fault"
	"github.com/coppice-dev/coppice/services/platform/home"
	. "github.com/coppice-dev/coppice/test/harness"
)

func start(t *testing.T) (*System, *v1.ReconcileRequest) {
	t.Helper()
	return New(t, home.Registry, home.Infrastructure), &v1.ReconcileRequest{
		Shoot:       Ref("a"),
		Spec:        &v1.InfrastructureSpec{Type: "sim", Networks: &corev1.Networks{Nodes: "10.0.0.0/16", Pods: "10.1.0.0/16", Services: "10.2.0.0/16"}},
		Credentials: &corev1.Credentials{Data: map[string][]byte{"password": []byte("planted-password")}},
	}
}

func TestReconcilingAgainWritesNothing(t *testing.T) {
	s, request := start(t)
	built := Last(s.Infrastructure.Reconcile(t.Context(), request)).Must(t)
	Equal(t, built.GetOutputs()["network"], s.InCloud(0)[0].GetId())
	Equal(t, built.GetCredentials(), nil)

	before := s.Writes()
	Equal(t, Last(s.Infrastructure.Reconcile(t.Context(), request)).Must(t), built)
	Equal(t, s.Writes(), before)
	Lacks(t, s.Stored()+s.Logged(), "planted-password")
}

func TestReconcilingRepairsDrift(t *testing.T) {
	s, request := start(t)
	Last(s.Infrastructure.Reconcile(t.Context(), request)).Must(t)
	Try(s.Cloud.Delete(t.Context(), &simv1.Filter{})).Must(t)
	Equal(t, Last(s.Infrastructure.Reconcile(t.Context(), request)).Must(t).GetOutputs()["network"], s.InCloud(0)[0].GetId())
}

func TestALostReplyMakesNoTwinAndIsRetriedUnasked(t *testing.T) {
	s, request := start(t)
	s.SetFaults(&simv1.Fault{Call: "Create", Count: 1, Effect: simv1.Effect_EFFECT_LOSE_REPLY, Code: string(fault.ResourcesDepleted)})
	failure := Last(s.Infrastructure.Reconcile(t.Context(), request)).Fails(t, codes.Unavailable)
	Equal(t, failure.Reason, fault.ResourcesDepleted)
	Eventually(t, "the service tries again", func() (*v1.Infrastructure, bool) {
		part := Try(s.Infrastructure.Get(t.Context(), Named("a"))).Must(t)
		return part, part.GetStatus().GetState() == "Succeeded"
	})
	Equal(t, len(s.InCloud(0)), 1)
}

func TestStaleRequestsAreRefused(t *testing.T) {
	s, request := start(t)
	request.Shoot.Generation = 5
	Last(s.Infrastructure.Reconcile(t.Context(), request)).Must(t)

	older, namesake := proto.CloneOf(request), proto.CloneOf(request)
	older.Shoot.Generation, namesake.Shoot = 4, Ref("a")
	Last(s.Infrastructure.Reconcile(t.Context(), older)).Fails(t, codes.Aborted, "stale")
	Last(s.Infrastructure.Delete(t.Context(), &v1.DeleteRequest{Shoot: older.GetShoot()})).Fails(t, codes.Aborted, "stale")
	Last(s.Infrastructure.Reconcile(t.Context(), namesake)).Fails(t, codes.FailedPrecondition, request.GetShoot().GetUid())
	Last(s.Infrastructure.Delete(t.Context(), &v1.DeleteRequest{Shoot: namesake.GetShoot()})).Must(t)
	Equal(t, len(s.InCloud(0)), 1)

	Last(s.Infrastructure.Delete(t.Context(), &v1.DeleteRequest{Shoot: request.GetShoot()})).Must(t)
	Last(s.Infrastructure.Reconcile(t.Context(), request)).Fails(t, codes.Aborted, "deleted")
	Equal(t, len(s.InCloud(0)), 0)
	request.Shoot.Generation++
	Last(s.Infrastructure.Reconcile(t.Context(), request)).Must(t)
}

func TestADeletionGoesOnAfterARestart(t *testing.T) {
	s, request := start(t)
	Last(s.Infrastructure.Reconcile(t.Context(), request)).Must(t)
	s.SetFaults(&simv1.Fault{Call: "Delete", Effect: simv1.Effect_EFFECT_REFUSE})
	Last(s.Infrastructure.Delete(t.Context(), &v1.DeleteRequest{Shoot: request.GetShoot()})).Fails(t, codes.Unavailable)
	s.Stop(home.Infrastructure)
	s.SetFaults()
	s.Start(home.Infrastructure)
	Eventually(t, "the record goes", func() (*v1.Infrastructure, bool) {
		part, err := s.Infrastructure.Get(t.Context(), Named("a"))
		return part, fault.Is(err, codes.NotFound)
	})
	Equal(t, len(s.InCloud(0)), 0)
}

func TestABadRequestNamesEveryField(t *testing.T) {
	s, request := start(t)
	request.Spec.Networks = &corev1.Networks{Nodes: "banana"}
	Last(s.Infrastructure.Reconcile(t.Context(), request)).Fails(t, codes.InvalidArgument, `spec.networks.nodes: "banana"`, "spec.networks.pods")
	Lacks(t, s.Stored(), "/dev/a/")
	Last(s.Infrastructure.Reconcile(t.Context(), &v1.ReconcileRequest{Shoot: &corev1.ShootRef{Uid: "../x"}, Spec: &v1.InfrastructureSpec{}})).
		Fails(t, codes.InvalidArgument, "shoot.uid", "shoot.name", "spec.type", "spec.networks")
}
