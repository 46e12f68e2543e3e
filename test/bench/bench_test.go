// Package bench times the built program. The machine is noisy, so only figures of one run compare.
package bench

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/coppice-dev/coppice/test/sandbox"
)

var (
	baseline = flag.String("baseline", "", "a directory with floor.sh and kubeadm.sh to compare with")
	rounds   = flag.Int("rounds", 5, "how often to repeat what is noisy")
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func seconds(work func()) float64 {
	started := time.Now()
	work()
	return time.Since(started).Seconds()
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// milliseconds is the median time of something quick.
func milliseconds(work func()) float64 {
	var times []float64
	for range 3 * *rounds {
		times = append(times, 1000*seconds(work))
	}
	return median(times)
}

// report replaces the time of the whole benchmark, which says nothing, with named figures.
func report(b *testing.B, figures map[string]float64) {
	b.Helper()
	b.ReportMetric(0, "ns/op")
	for unit, value := range figures {
		b.ReportMetric(value, unit)
	}
}
