package e2e

import (
	"regexp"
	"strings"
	"syscall"
	"testing"

	workerv1 "github.com/coppice-dev/coppice/gen/coppice/worker/v1"
	"github.com/coppice-dev/coppice/services/platform/home"
	. "github.com/coppice-dev/coppice/test/harness"
	"github.com/coppice-dev/coppice/test/sandbox"
)

// documented returns the commands under some of a page's headings.
func documented(t *testing.T, page string, headings ...string) (script string) {
	t.Helper()
	for _, heading := range headings {
		block := regexp.MustCompile("(?s)\n## " + heading + "\n.*?```bash\n(.*?)```").FindStringSubmatch(Read(t, Path("docs/"+page)))
		if block == nil {
			t.Fatalf("%s has no commands under %q", page, heading)
		}
		script += block[1]
	}
	return script
}

// background runs a program until the test ends, or stop is called.
func background(t *testing.T, c *sandbox.Coppice, program string) (stop func()) {
	t.Helper()
	process := c.Command(t.Context(), "exec "+program)
	process.Cancel = func() error { return process.Process.Signal(syscall.SIGTERM) }
	NoError(t, process.Start())
	stop = func() {
		_ = process.Cancel() // it may have been stopped before
		_ = process.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func checkShootCalls(t *testing.T, c *sandbox.Coppice) {
	t.Helper()
	Contains(t, c.Shell(documented(t, "api.md", "Connect", "Create, watch and delete a shoot")),
		"coppice.coordinator.v1.ShootService", "grpc.health.v1.Health", "coppice.registry.v1.RegistryService", `"progress": 100`, "EVENT_TYPE_DELETED")
}

func TestGrpcurlWithOneProcess(t *testing.T) { checkShootCalls(t, sandbox.Up(t)) }

func TestGrpcurlWithFiveProcesses(t *testing.T) {
	c := sandbox.NewCoppice(t)
	stops := map[string]func(){}
	for _, service := range home.Services {
		stops[service] = background(t, c, "coppice serve "+service)
	}
	c.Until(`test $(cat "$COPPICE_HOME"/*.pid | sort -u | wc -l) = 5 && coppice get projects`)
	c.Refused("", "coppice serve all", "already runs")
	checkShootCalls(t, c)

	c.Ready("demo", Read(t, Path("deploy/examples/demo.yaml")))
	stops[home.Coordinator]()
	c.Refused("", "coppice get shoots", "not all running")
	output := c.Shell(documented(t, "api.md", "Connect", "Call the other services"))
	Contains(t, output, `"missing"`, `"directory"`, `"deleting": true`)
	Equal(t, strings.Count(output, `"phase": "Running"`), 3)
	Equal(t, strings.Count(c.Shell("kubectl get nodes"), " Ready "), 3)

	t.Log("a flow makes a deleted part again, and the old nodes go")
	workers := c.Clients().Worker
	Last(workers.Delete(t.Context(), &workerv1.DeleteRequest{Shoot: Try(workers.Get(t.Context(), Named("demo"))).Must(t).GetShoot()})).Must(t)
	c.Shell("coppice up; sed 's/imum: 2/imum: 1/' deploy/examples/demo.yaml | coppice apply -f -")
	c.Until("test $(kubectl get nodes -o name | wc -l) = 1 && kubectl get nodes", " Ready ")
}

func TestAnOutsideBackEnd(t *testing.T) {
	c := sandbox.Up(t, "--sim")
	const address = "127.0.0.1:9443"
	c.Shell(`coppice identity example "$HOME/identity"; coppice apply -f test/outside/shoot.yaml`)
	c.Until("coppice get shoot example", "Pending", "Worker/sim-example")
	stop := background(t, c, `env $(coppice env | sed -n "s/^export \(COPPICE_REGISTRY\)='\(.*\)'/\1=\2/p") `+
		`outside -identity "$HOME/identity" -cloud "$COPPICE_HOME/state/sim-cloud" -listen `+address)
	Contains(t, c.Shell("coppice apply -f test/outside/shoot.yaml --wait; coppice get shoots"), "is ready (simulated)", "sim-example (simulated)")
	Contains(t, c.Shell("conformance -test.run Outside -test.v -type sim-example -secret token=valid -address "+address+
		" -kinds Infrastructure,Worker,OperatingSystemConfig,ControlPlane,Extension"), "--- PASS: TestOutside/Worker", "--- PASS: TestOutside/Extension")

	t.Log("its extension is installed in a real shoot, and taken out again")
	c.Ready("a", ShootYAML("local", "a", "", "extensions: [{type: greeting}]"))
	Equal(t, c.Shell("kubectl -n kube-public get configmap greeting -o jsonpath='{.data.text}'"), "Hello, a")
	c.Ready("a", ShootYAML("local", "a", ""))
	c.Refused("", "kubectl -n kube-public get configmap greeting", "not found")

	c.Shell("coppice delete -f test/outside/shoot.yaml --yes")
	Equal(t, c.Shell("coppice sim list | wc -l"), "1")
	stop()
	c.Until("coppice get controllerinstallation example.sim", "False")
}

func TestAnExternalStore(t *testing.T) {
	// Another home's embedded etcd stands for the operator's cluster.
	other := sandbox.Up(t)
	other.Shell("coppice down")
	background(t, other, "coppice serve registry")
	c := sandbox.Up(t)
	c.Env = []string{"OTHER=" + other.Home}
	c.Shell(`coppice down; cd "$COPPICE_HOME"; rm -r state/store; cp "$OTHER"/keys/{store*,master.key} keys
		sed -i "s|embedded: .*|endpoints: [https://$(sed -n 's/.*embedded: //p' "$OTHER/config.yaml")]|" config.yaml; coppice up --sim`)
	c.Ready("a", ShootYAML("sim", "a", PoolYAML("sim", 2)))
	c.Shell(`test ! -e "$COPPICE_HOME/state/store"; coppice down --purge --yes`)
}
