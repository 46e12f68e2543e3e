package flow_test

import (
	"context"
	"errors"
	"testing"

	"github.com/coppice-dev/coppice/services/platform/flow"
	. "github.com/coppice-dev/coppice/test/harness"
)

func step(name string, run func(context.Context) error, needs ...string) flow.Step {
	return flow.Step{Name: name, Needs: needs, Run: func(ctx context.Context, _ func(string)) error { return run(ctx) }}
}

func run(t *testing.T, steps ...flow.Step) []string {
	t.Helper()
	return Map(flow.Run(t.Context(), steps, func([]flow.State) {}), func(s flow.State) string { return s.State })
}

func TestAStepWaitsOnlyForWhatItNeeds(t *testing.T) {
	meeting := make(chan string)
	var order []string
	Equal(t, run(t,
		step("slow", func(context.Context) error { order = append(order, <-meeting); return nil }),
		step("quick", func(context.Context) error { return nil }),
		step("after quick", func(context.Context) error { meeting <- "met"; return nil }, "quick"),
		step("last", func(context.Context) error { order = append(order, "last"); return nil }, "slow"),
	), []string{"Succeeded", "Succeeded", "Succeeded", "Succeeded"})
	Equal(t, order, []string{"met", "last"})
}

func TestAFailureInterruptsTheOthers(t *testing.T) {
	Equal(t, run(t,
		step("waiting", func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }),
		step("failing", func(context.Context) error { return errors.New("no") }),
		step("dependent", func(context.Context) error { return nil }, "failing"),
	), []string{"Aborted", "Error", "Pending"})
}
