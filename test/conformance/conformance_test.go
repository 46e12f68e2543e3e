package conformance_test

import (
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"
	"google.golang.org/grpc"

	corev1 "github.com/coppice-dev/coppice/gen/coppice/core/v1"
	providerv1 "github.com/coppice-dev/coppice/gen/coppice/provider/v1"
	simv1 "github.com/coppice-dev/coppice/gen/coppice/sim/v1"
	"github.com/coppice-dev/coppice/services/cmd/coppice/wiring"
	"github.com/coppice-dev/coppice/services/platform/home"
	"github.com/coppice-dev/coppice/services/platform/release"
	"github.com/coppice-dev/coppice/services/platform/rpc"
	"github.com/coppice-dev/coppice/test/conformance"
	. "github.com/coppice-dev/coppice/test/harness"
	"github.com/coppice-dev/coppice/test/sandbox"
)

var (
	address     = flag.String("address", "", "where an outside back-end listens; it is called with a service's identity from COPPICE_HOME")
	kinds       = flag.String("kinds", "Infrastructure,Worker,OperatingSystemConfig,ControlPlane", "the kinds that it serves")
	backendType = flag.String("type", "", "its type, and the name of its image")
	secret      = flag.String("secret", "", "its credentials, as key=value,...")
	region      = flag.String("region", "", "the region to use")
	zone        = flag.String("zone", "", "the zone to use")
	machineType = flag.String("machine-type", "", "the machine type to use")
	image       = flag.String("image-version", "", "the image version to use")
)

func TestMain(m *testing.M) {
	if flag.Parse(); *address == "" {
		sandbox.Main(m)
	}
	m.Run()
}

func TestOutside(t *testing.T) {
	if *address == "" {
		t.Skip("needs -address")
	}
	identity := Try(Try(home.Open(Try(home.Dir()).Must(t))).Must(t).Identity(home.Worker)).Must(t)
	subject := conformance.Subject{
		Conns: map[string]grpc.ClientConnInterface{}, Type: *backendType, Region: *region, Credentials: &corev1.Credentials{Data: map[string][]byte{}},
		Machine: &providerv1.CreateMachineRequest{Zone: *zone, MachineType: *machineType, ImageName: *backendType, ImageVersion: *image},
	}
	for kind := range strings.SplitSeq(*kinds, ",") {
		subject.Conns[kind] = Try(rpc.Dial(*address, identity)).Must(t)
	}
	for pair := range strings.SplitSeq(*secret, ",") {
		key, value, _ := strings.Cut(pair, "=")
		subject.Credentials.Data[key] = []byte(value)
	}
	conformance.Run(t, subject)
}

// builtins groups every built-in back-end by its type, so that a new one cannot be left out.
func builtins(t *testing.T, environment wiring.Environment) map[string]map[string]grpc.ClientConnInterface {
	t.Helper()
	byType := map[string]map[string]grpc.ClientConnInterface{}
	for _, service := range home.Services {
		for _, builtin := range Try(environment.Builtins(t.Context(), service)).Must(t) {
			conn, stop, err := rpc.InProcess(zap.NewNop(), builtin.Register)
			NoError(t, err)
			t.Cleanup(stop)
			if byType[builtin.Type] == nil {
				byType[builtin.Type] = map[string]grpc.ClientConnInterface{}
			}
			byType[builtin.Type][builtin.Kind] = conn
		}
	}
	return byType
}

func TestBuiltIn(t *testing.T) {
	if *address != "" {
		t.Skip("-address names another")
	}
	s := New(t, home.Registry)
	s.Releases = Try(release.Open()).Must(t)
	leftovers := func() []string {
		files := Try(filepath.Glob(s.Home.Path(home.StateDir, "*", "*-*"))).Must(t)
		return slices.Concat(files, Map(s.InCloud(0), (*simv1.Resource).String), Map(sandbox.ProcessesOf(t, s.Home.Dir), func(p sandbox.Process) string { return fmt.Sprint(p) }))
	}
	for name, conns := range builtins(t, s.Environment) {
		t.Run(name, func(t *testing.T) {
			conformance.Run(t, conformance.Subject{Conns: conns, Type: name, Machine: &providerv1.CreateMachineRequest{}, Leftovers: leftovers})
		})
	}
}
