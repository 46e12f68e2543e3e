// Package localnet is what the `local` back-ends of the three services agree on.
package localnet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/coppice-dev/coppice/services/platform/fault"
)

// Bridge is the link in a shoot's network namespace that machines attach to.
const Bridge = "br0"

// Egress is the range between a shoot's router and slirp4netns, which answers DNS at Resolver.
const (
	Egress   = "241.0.0.0/24"
	Resolver = "241.0.0.3"
)

// Image is on every local machine. It holds BusyBox, and is also the pods' sandbox.
const Image = "localhost/busybox:local"

// CoreDNSDir is where a local machine has the program coredns.
const CoreDNSDir = "/opt/coppice/coredns"

// Network is a shoot's network.
type Network struct {
	// Directory is that of the router, a daemon whose output is the path of the network namespace.
	Directory   string
	Nodes, Pods netip.Prefix
}

// Gateway is the router's address.
func (n Network) Gateway() netip.Addr { return n.Nodes.Addr().Next() }

// Outputs encodes the network as an infrastructure's outputs.
func (n Network) Outputs() map[string]string {
	return map[string]string{"directory": n.Directory, "nodes": n.Nodes.String(), "pods": n.Pods.String()}
}

// FromOutputs decodes Outputs.
func FromOutputs(outputs map[string]string) (Network, error) {
	nodes, nodesErr := netip.ParsePrefix(outputs["nodes"])
	pods, podsErr := netip.ParsePrefix(outputs["pods"])
	if errors.Join(nodesErr, podsErr) != nil || outputs["directory"] == "" {
		return Network{}, fault.Because(fault.ConfigurationProblem, "the infrastructure outputs must have directory, nodes and pods")
	}
	return Network{outputs["directory"], nodes, pods}, nil
}

// IPNet is an address with the length of its prefix, as netlink takes it.
func IPNet(address netip.Addr, bits int) *net.IPNet {
	return &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(bits, address.BitLen())}
}

// Sysctl makes settings such as `ipv4/ip_forward=1` in the calling thread's network namespace.
func Sysctl(settings ...string) error {
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		if err := os.WriteFile("/proc/sys/net/"+name, []byte(value), 0); err != nil {
			return fmt.Errorf("sysctl: %w", err)
		}
	}
	return nil
}
