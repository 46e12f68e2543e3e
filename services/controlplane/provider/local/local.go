// Package local holds the system components of a shoot on local machines: cluster DNS.
package local

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"text/template"

	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	providerv1 "github.com/coppice-dev/coppice/gen/coppice/provider/v1"
	"github.com/coppice-dev/coppice/services/platform/backend"
	"github.com/coppice-dev/coppice/services/platform/kube"
	"github.com/coppice-dev/coppice/services/platform/localnet"
)

//go:embed coredns.yaml
var coreDNS string

var manifests = template.Must(template.New("coredns").Parse(coreDNS))

type provider struct{}

// New returns the back-end.
func New() backend.Builtin {
	return backend.Builtin{Kind: backend.ControlPlane, Type: "local", Register: func(server grpc.ServiceRegistrar) {
		providerv1.RegisterAddonProviderServiceServer(server, provider{})
	}}
}

func (provider) Render(_ context.Context, request *providerv1.RenderAddonRequest) (*providerv1.RenderAddonResponse, error) {
	address, err := kube.DNSAddress(request.GetNetworks().GetServices())
	if err != nil {
		return nil, err
	}
	tolerations := []v1.Toleration{{Key: "CriticalAddonsOnly", Operator: v1.TolerationOpExists}}
	for _, taint := range request.GetSystemTaints() {
		tolerations = append(tolerations, v1.Toleration{Key: taint.GetKey(), Value: taint.GetValue(), Effect: v1.TaintEffect(taint.GetEffect())})
	}
	tolerated, err := json.Marshal(tolerations)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	if err := manifests.Execute(&text, struct{ Address, Image, ProgramDir, NodeLabel, Tolerations string }{
		address, localnet.Image, localnet.CoreDNSDir, kube.SystemComponentsLabel, string(tolerated),
	}); err != nil {
		return nil, err
	}
	response := &providerv1.RenderAddonResponse{}
	for document := range bytes.SplitSeq(text.Bytes(), []byte("\n---\n")) {
		object, err := yaml.YAMLToJSON(document)
		if err != nil {
			return nil, err
		}
		response.Objects = append(response.Objects, object)
	}
	return response, nil
}
