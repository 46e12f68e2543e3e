package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/coppice-dev/coppice/services/platform/resource"
)

// maxDetailed is the most shoots whose steps are shown.
const maxDetailed = 3

// display shows the progress of goals: redrawn in place on a terminal, and elsewhere as a line for each change.
type display struct {
	out     io.Writer
	goals   []*goal
	started time.Time
	// terminal is the descriptor of the terminal, or -1.
	terminal int
	stop     func()

	mu sync.Mutex // guards the goals' state, and the fields below
	// drawn is how many lines the live block has.
	drawn int
	// said holds the last plain line about each step and shoot.
	said map[string]string
}

func newDisplay(out io.Writer, goals []*goal) *display {
	d := &display{out: out, goals: goals, started: time.Now(), terminal: -1, stop: func() {}, said: map[string]string{}}
	file, ok := out.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) || os.Getenv("TERM") == "dumb" {
		return d
	}
	d.terminal = int(file.Fd())
	closed := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for ticks := time.Tick(100 * time.Millisecond); ; {
			select {
			case <-ticks:
				d.draw()
			case <-closed:
				d.draw()
				return
			}
		}
	})
	d.stop = func() {
		close(closed)
		drawing.Wait()
	}
	return d
}

func (d *display) close() { d.stop() }

// update runs a change of a goal, and shows it.
func (d *display) update(g *goal, change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if change(); d.terminal >= 0 {
		return
	}
	say := func(topic, text string) {
		if key := g.uid + topic; d.said[key] != text {
			d.said[key] = text
			fmt.Fprintln(d.out, printable(fmt.Sprintf("%s%s %s", g, topic, text)))
		}
	}
	if g.current() && len(d.goals) <= maxDetailed {
		for _, step := range g.shoot.GetStatus().GetSteps() {
			switch topic := ": " + step.GetName(); step.GetState() {
			case resource.Succeeded:
				say(topic, "done in "+stepTime(step))
			case resource.Processing:
				say(topic, strings.TrimSuffix("running: "+step.GetDescription(), ": "))
			}
		}
	}
	switch state := g.shoot.GetStatus().GetLastOperation().GetState(); {
	case g.failed: // the command's error tells of it
	case g.outcome != "":
		say("", fmt.Sprintf("%s after %.1fs", g.outcome, time.Since(d.started).Seconds()))
	case g.current() && state == resource.Pending:
		say(":", g.state())
	case g.current() && state == resource.Error:
		say(":", "will try again: "+g.state())
	}
}

var stepMarks = map[string]string{resource.Pending: "·", resource.Succeeded: "✓", resource.Error: "✗", resource.Aborted: "-"}

func (d *display) lines() (lines []string) {
	spinner := string([]rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")[time.Since(d.started)/(100*time.Millisecond)%10])
	if len(d.goals) > maxDetailed {
		done, example := 0, ""
		for _, g := range d.goals {
			if g.outcome != "" {
				done++
			} else if example == "" {
				example = fmt.Sprintf("; %s: %s", g, g.state())
			}
		}
		return []string{fmt.Sprintf("%d of %d shoots done in %.1fs%s", done, len(d.goals), time.Since(d.started).Seconds(), example)}
	}
	for _, g := range d.goals {
		headline := g.outcome
		if state := g.shoot.GetStatus().GetLastOperation().GetState(); headline == "" && state != resource.Processing {
			headline = g.state()
		}
		lines = append(lines, fmt.Sprintf("%s %s", g, headline))
		for _, step := range g.shoot.GetStatus().GetSteps() {
			if g.current() && g.outcome != "deleted" {
				mark := cmp.Or(stepMarks[step.GetState()], spinner)
				lines = append(lines, fmt.Sprintf("  %s %-18s %8s  %s", mark, step.GetName(), stepTime(step), step.GetDescription()))
			}
		}
	}
	return lines
}

func (d *display) draw() {
	d.mu.Lock()
	defer d.mu.Unlock()
	width, _, err := term.GetSize(d.terminal)
	if err != nil || width == 0 {
		width = 80
	}
	lines := d.lines()
	// A line that wrapped would throw off the count of lines to go back.
	frame := strings.Repeat("\x1b[A", d.drawn) + "\r"
	for _, line := range lines {
		frame += shorten(printable(line), width-1) + "\x1b[K\n"
	}
	fmt.Fprint(d.out, frame+"\x1b[J")
	d.drawn = len(lines)
}
