package controlplane_test

import (
	"crypto/x509"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"

	v1 "github.com/coppice-dev/coppice/gen/coppice/controlplane/v1"
	corev1 "github.com/coppice-dev/coppice/gen/coppice/core/v1"
	"github.com/coppice-dev/coppice/services/platform/home"
	"github.com/coppice-dev/coppice/services/platform/resource"
	"github.com/coppice-dev/coppice/services/platform/rpc"
	. "github.com/coppice-dev/coppice/test/harness"
)

func request(name string) *v1.ReconcileRequest {
	return &v1.ReconcileRequest{Shoot: Ref(name), Spec: &v1.ControlPlaneSpec{
		Host: "sim", KubernetesVersion: "1.34.3", Networks: &corev1.Networks{Services: "10.96.0.0/16", Pods: "10.244.0.0/16"},
		Addons: []*v1.Addon{{Extension: &corev1.ExtensionRef{Kind: "Network", Type: "bridge"}}},
	}}
}

func start(t *testing.T) (*System, v1.ControlPlaneServiceClient) {
	t.Helper()
	s := New(t, home.Registry, home.ControlPlane)
	return s, v1.NewControlPlaneServiceClient(s.Dial(home.ControlPlane, s.Identity("coordinator", rpc.Coordinator)))
}

func TestKeysAreEachShootsOwnAndSurviveARestart(t *testing.T) {
	s, asCoordinator := start(t)
	a := request("a")
	access := Try(asCoordinator.Prepare(t.Context(), a)).Must(t)
	Equal(t, len(access.GetNodeFiles()), 1)
	Lacks(t, Try(asCoordinator.Prepare(t.Context(), request("b"))).Must(t).GetCaCertificate(), access.GetCaCertificate())

	Equal(t, Last(s.ControlPlane.Reconcile(t.Context(), a)).Must(t).GetKeys(), nil)
	s.Restart(home.ControlPlane)
	before := s.Writes()
	Equal(t, Try(asCoordinator.Prepare(t.Context(), a)).Must(t), access)
	Last(s.ControlPlane.Reconcile(t.Context(), a)).Must(t)
	Equal(t, s.Writes(), before)
	Lacks(t, s.Stored()+s.Logged(), "PRIVATE KEY")

	Try(s.ControlPlane.Prepare(t.Context(), a)).Fails(t, codes.PermissionDenied)
}

func TestAKubeconfigIsShortLivedAndStoresNothing(t *testing.T) {
	s, asCoordinator := start(t)
	a := request("a")
	authority := Try(asCoordinator.Prepare(t.Context(), a)).Must(t).GetCaCertificate()
	Last(s.ControlPlane.Reconcile(t.Context(), a)).Must(t)

	before := s.Writes()
	issued := Try(s.ControlPlane.CreateKubeconfig(t.Context(), &v1.KubeconfigRequest{Shoot: a.GetShoot(), User: "ada", Lifetime: durationpb.New(time.Hour)})).Must(t)
	Equal(t, s.Writes(), before)
	client := Try(cert.ParseCertsPEM(Try(clientcmd.RESTConfigFromKubeConfig([]byte(issued.GetKubeconfig()))).Must(t).CertData)).Must(t)[0]
	Equal(t, client.Subject.String(), "CN=ada,O=coppice:admins")
	verifyAt := func(at time.Time) error {
		_, err := client.Verify(x509.VerifyOptions{
			Roots: Try(cert.NewPoolFromBytes([]byte(authority))).Must(t), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, CurrentTime: at,
		})
		return err
	}
	expiry := issued.GetExpirationTimestamp().AsTime()
	NoError(t, verifyAt(expiry))
	Equal(t, verifyAt(expiry.Add(time.Second)) != nil, true)
}

func TestHealthFollowsTheHost(t *testing.T) {
	s, _ := start(t)
	a := request("a")
	Last(s.ControlPlane.Reconcile(t.Context(), a)).Must(t)
	for _, down := range []bool{true, false} {
		s.SetDown(s.InCloud(0)[0].GetId(), down)
		Eventually(t, "the condition follows", func() (*corev1.Condition, bool) {
			condition := resource.Condition(Try(s.ControlPlane.Get(t.Context(), Named("a"))).Must(t).GetStatus().GetConditions(), resource.APIServerAvailable)
			return condition, condition.GetStatus() == resource.Truth(!down)
		})
	}
	Last(s.ControlPlane.Delete(t.Context(), &v1.DeleteRequest{Shoot: a.GetShoot()})).Must(t)
	Equal(t, len(s.InCloud(0)), 0)
	Lacks(t, s.Stored(), "/dev/a/")
}
