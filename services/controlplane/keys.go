package controlplane

import (
	"context"
	"crypto/rand"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	controlplanev1 "github.com/coppice-dev/coppice/gen/coppice/controlplane/v1"
	corev1 "github.com/coppice-dev/coppice/gen/coppice/core/v1"
	"github.com/coppice-dev/coppice/services/platform/fault"
	"github.com/coppice-dev/coppice/services/platform/kube"
	"github.com/coppice-dev/coppice/services/platform/pki"
)

// The names of keys, which are those of their files. A pair is NAME.crt and NAME.key.
const (
	clusterCA    = "ca"
	etcdCA       = "etcd-ca"
	frontProxyCA = "front-proxy-ca"

	apiServer        = "apiserver"
	kubeletClient    = "kubelet-client"
	frontProxyClient = "front-proxy-client"
	etcdServer       = "etcd"
	etcdClient       = "etcd-client"
	managerClient    = "kube-controller-manager"
	schedulerClient  = "kube-scheduler"
	ownClient        = "coppice"
	workerClient     = "worker"

	serviceAccountKey = "service-account.key"
	encryptionKey     = "encryption.key"
)

const (
	// adminGroup is bound by RBAC, so that its rights can be withdrawn; those of system:masters cannot.
	adminGroup      = "coppice:admins"
	kubeletClientCN = "coppice:apiserver"
)

// NewKeys returns all of a new control plane's certificates and keys, by file name.
func NewKeys(endpoint *corev1.Endpoint, networks *corev1.Networks) (map[string][]byte, error) {
	serviceAddress, err := kube.ServiceAddress(networks.GetServices(), 1)
	if err != nil {
		return nil, err
	}
	masters := []string{"system:masters"}
	keys := map[string][]byte{encryptionKey: make([]byte, 32)}
	rand.Read(keys[encryptionKey])
	for name, leaves := range map[string]map[string]pki.Request{
		clusterCA: {
			apiServer: {Name: "kube-apiserver", Hosts: []string{
				endpoint.GetHost(), endpoint.GetNodeHost(), serviceAddress,
				"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local",
			}},
			kubeletClient:   {Name: kubeletClientCN},
			managerClient:   {Name: "system:kube-controller-manager"},
			schedulerClient: {Name: "system:kube-scheduler"},
			ownClient:       {Name: "coppice:controlplane", Groups: masters},
			workerClient:    {Name: "coppice:worker", Groups: masters},
		},
		etcdCA: {
			etcdServer: {Name: "etcd", Hosts: []string{endpoint.GetHost()}},
			etcdClient: {Name: "kube-apiserver"},
		},
		frontProxyCA: {frontProxyClient: {Name: frontProxyClient}},
	} {
		authority, err := pki.NewAuthority(name)
		if err != nil {
			return nil, err
		}
		keys[name+".crt"], keys[name+".key"] = authority.Certificate, authority.Key
		for leaf, request := range leaves {
			pair, err := authority.Issue(request)
			if err != nil {
				return nil, err
			}
			keys[leaf+".crt"], keys[leaf+".key"] = pair.Certificate, pair.Key
		}
	}
	_, keys[serviceAccountKey], err = pki.NewKey()
	return keys, err
}

func pairOf(r *record, name string) pki.Pair {
	return pki.Pair{Certificate: r.GetKeys()[name+".crt"], Key: r.GetKeys()[name+".key"]}
}

func kubeconfigFor(r *record, client pki.Pair) ([]byte, error) {
	return kube.Kubeconfig(r.GetShoot().GetProject()+"--"+r.GetShoot().GetName(),
		kube.URL(r.GetEndpoint().GetHost(), r.GetEndpoint().GetApiPort()), pairOf(r, clusterCA).Certificate,
		&clientcmdapi.AuthInfo{ClientCertificateData: client.Certificate, ClientKeyData: client.Key})
}

// CreateKubeconfig issues an admin certificate, and stores nothing.
func (s *Service) CreateKubeconfig(_ context.Context, request *controlplanev1.KubeconfigRequest) (*controlplanev1.Kubeconfig, error) {
	watch, err := s.keeper.Watch(request.GetShoot())
	if err != nil {
		return nil, err
	}
	if watch.Record.GetEndpoint() == nil {
		return nil, fault.New(codes.FailedPrecondition, "shoot %s has no keys yet", request.GetShoot().GetName())
	}
	expiry := time.Now().Add(request.GetLifetime().AsDuration()).Truncate(time.Second)
	client, err := pairOf(watch.Record, clusterCA).Issue(pki.Request{Name: request.GetUser(), Groups: []string{adminGroup}, NotAfter: expiry})
	if err != nil {
		return nil, err
	}
	kubeconfig, err := kubeconfigFor(watch.Record, client)
	return &controlplanev1.Kubeconfig{Kubeconfig: string(kubeconfig), ExpirationTimestamp: timestamppb.New(expiry)}, err
}
