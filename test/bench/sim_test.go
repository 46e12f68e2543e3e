package bench

import (
	"fmt"
	"strings"
	"testing"

	corev1 "github.com/coppice-dev/coppice/gen/coppice/core/v1"
	. "github.com/coppice-dev/coppice/test/harness"
	"github.com/coppice-dev/coppice/test/sandbox"
)

const applyAndWait = "coppice apply -f - --wait"

// BenchmarkRollout replaces every machine of one simulated pool, at 10% surge.
func BenchmarkRollout(b *testing.B) {
	for _, size := range []int{100, 300, 1000, 3000} {
		b.Run(fmt.Sprint(size, "-machines"), func(b *testing.B) {
			c := sandbox.Up(b, "--sim")
			shoot := func(machineType string) string {
				return ShootYAML("sim", "a", PoolYAML(machineType, size, "maxSurge: 10%", "zones: [a, b, c]"))
			}
			create := seconds(func() { c.Feed(shoot("sim"), applyAndWait) })
			roll := seconds(func() { c.Feed(shoot("sim-large"), applyAndWait) })
			Equal(b, strings.Count(c.Shell("coppice sim list"), "sim-large"), size)
			report(b, map[string]float64{"s-create": create, "s-roll": roll, "ms-roll/machine": 1000 * roll / float64(size)})
		})
	}
}

// BenchmarkFleet times each way in, with simulated shoots of three machines.
func BenchmarkFleet(b *testing.B) {
	for _, size := range []int{10, 1000} {
		b.Run(fmt.Sprint(size, "-shoots"), func(b *testing.B) {
			var text strings.Builder
			for i := range size {
				text.WriteString(ShootYAML("sim", fmt.Sprint("s", i), PoolYAML("sim", 3)))
			}
			c := sandbox.NewCoppice(b)
			run := func(script string) func() { return func() { c.Feed(text.String(), script) } }
			figures := map[string]float64{"s-up": seconds(run("coppice up --sim"))}
			figures["s-apply-wait"] = seconds(run(applyAndWait))
			figures["s-apply-again"] = seconds(run(applyAndWait))
			figures["ms-validate"] = milliseconds(run("coppice validate -f -"))
			figures["ms-cli-get"] = milliseconds(run("coppice get shoot s0"))
			figures["ms-cli-list"] = milliseconds(run("coppice get shoots"))
			shoots := c.Clients().Shoots
			figures["ms-grpc-get"] = milliseconds(func() { Try(shoots.Get(b.Context(), Named("s0"))).Must(b) })
			figures["ms-grpc-page"] = milliseconds(func() { Try(shoots.List(b.Context(), &corev1.ListRequest{})).Must(b) })
			figures["s-restart"] = seconds(run("coppice down; coppice up"))
			figures["s-delete-wait"] = seconds(run("coppice delete -f - --yes --wait"))
			report(b, figures)
		})
	}
}
