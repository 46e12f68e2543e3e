package process

import (
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"sigs.k8s.io/apiserver-network-proxy/konnectivity-client/proto/client"
	"sigs.k8s.io/apiserver-network-proxy/pkg/server"
	"sigs.k8s.io/apiserver-network-proxy/pkg/server/proxystrategies"
	"sigs.k8s.io/apiserver-network-proxy/proto/agent"

	"github.com/coppice-dev/coppice/services/platform/daemon"
	"github.com/coppice-dev/coppice/services/platform/pki"
)

const tunnelSocket = "tunnel.sock"

const egressConfig = `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
  - name: cluster
    connection: {proxyProtocol: GRPC, transport: {uds: {udsName: ` + tunnelSocket + `}}}
`

// serveTunnel runs Konnectivity's server. Nodes dial in with their kubelets' certificates, and the
// API server reaches a kubelet through that node's own connection and anything else through any.
func serveTunnel(config HostConfig) error {
	identity, err := pki.Pair{Certificate: config.Files["apiserver.crt"], Key: config.Files["apiserver.key"]}.TLS(config.Files["ca.crt"])
	if err != nil {
		return err
	}
	identity.ClientAuth = tls.RequireAndVerifyClientCert
	identity.VerifyConnection = func(state tls.ConnectionState) error {
		if !slices.Contains(state.PeerCertificates[0].Subject.Organization, "system:nodes") {
			return errors.New("only nodes may open a tunnel")
		}
		return nil
	}
	fromAPIServer, err := daemon.Listen(".", tunnelSocket)
	if err != nil {
		return err
	}
	fromNodes, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(config.Addresses.Tunnel))
	if err != nil {
		return err
	}
	strategies := []proxystrategies.ProxyStrategy{proxystrategies.ProxyStrategyDestHost, proxystrategies.ProxyStrategyDefault}
	proxy := server.NewProxyServer(uuid.NewString(), strategies, 1, &server.AgentTokenAuthenticationOptions{}, 150)

	front := grpc.NewServer()
	client.RegisterProxyServiceServer(front, proxy)
	back := grpc.NewServer(grpc.Creds(credentials.NewTLS(identity)),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 10 * time.Second, Timeout: 10 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 10 * time.Second}))
	agent.RegisterAgentServiceServer(back, proxy)
	go front.Serve(fromAPIServer) //nolint:errcheck // serves until the process ends
	go back.Serve(fromNodes)      //nolint:errcheck // serves until the process ends
	return nil
}
