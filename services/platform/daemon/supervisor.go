package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"github.com/coppice-dev/coppice/services/platform/fault"
	"github.com/coppice-dev/coppice/services/platform/logs"
	"github.com/coppice-dev/coppice/services/platform/notify"
	"github.com/coppice-dev/coppice/services/platform/retry"
)

// crashLimit is how many exits in a row count as crashing.
const crashLimit = 3

// Supervisor keeps a daemon running in every directory that it has configured.
type Supervisor struct {
	ctx context.Context
	// command returns the arguments of the daemon in dir. It may wait until the daemon can start.
	command func(ctx context.Context, dir string) ([]string, error)

	mu      sync.Mutex // guards daemons
	daemons map[string]*supervised
}

type supervised struct {
	status notify.Value[Status]

	mu     sync.Mutex // guards the fields below
	digest string
	halt   func()
}

// NewSupervisor adopts the daemons of the directories under root that match a pattern, and
// starts those that have died. When ctx ends it lets go of them, and they go on.
func NewSupervisor(ctx context.Context, root, pattern string, command func(context.Context, string) ([]string, error)) (*Supervisor, error) {
	s := &Supervisor{ctx: ctx, command: command, daemons: map[string]*supervised{}}
	dirs, err := Configured(root, pattern)
	if err != nil {
		return nil, err
	}
	for _, dir := range dirs {
		content, err := os.ReadFile(filepath.Join(dir, configFile))
		if err != nil {
			return nil, err
		}
		s.supervise(dir, s.daemon(dir), digest(content))
	}
	return s, nil
}

// Configured returns the directories under root that match a pattern and are meant to have a daemon.
func Configured(root, pattern string) ([]string, error) {
	files, err := fs.Glob(os.DirFS(root), pattern+"/"+configFile)
	for i, file := range files {
		files[i] = filepath.Join(root, filepath.Dir(file))
	}
	return files, err
}

func (s *Supervisor) daemon(dir string) *supervised {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.daemons[dir] == nil {
		s.daemons[dir] = &supervised{halt: func() {}}
	}
	return s.daemons[dir]
}

// Ensure has a daemon run in dir with config, restarting one that has another.
func (s *Supervisor) Ensure(ctx context.Context, dir string, config any) error {
	content, err := json.Marshal(config)
	if err != nil {
		return err
	}
	d := s.daemon(dir)
	d.mu.Lock()
	defer d.mu.Unlock()
	// A caller that has given up may have been followed by a Stop.
	if ctx.Err() != nil || d.digest == digest(content) {
		return ctx.Err()
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := renameio.WriteFile(filepath.Join(dir, configFile), content, 0o600); err != nil {
		return err
	}
	d.halt()
	s.supervise(dir, d, digest(content))
	return nil
}

func (s *Supervisor) supervise(dir string, d *supervised, wanted string) {
	ctx, cancel := context.WithCancel(s.ctx)
	ended := make(chan struct{})
	d.status.Set(Status{})
	d.digest, d.halt = wanted, func() {
		cancel()
		<-ended
	}
	go func() {
		defer close(ended)
		exits := 0
		retry.Forever(ctx, retry.Backoff{First: 50 * time.Millisecond, Max: 5 * time.Second}, func() {
			started := time.Now()
			problem := s.runOnce(ctx, dir, wanted, d)
			if exits++; time.Since(started) > time.Minute {
				exits = 1
			}
			if ctx.Err() == nil {
				d.status.Set(Status{Problems: []string{problem}, Crashing: exits >= crashLimit})
			}
		})
	}()
}

// runOnce follows the daemon to its end, starting it if need be, and says why it ended.
func (s *Supervisor) runOnce(ctx context.Context, dir, wanted string, d *supervised) string {
	adopted := false
	follow := func(status Status) (outdated bool) {
		if status.Digest == wanted {
			adopted = true
			d.status.Set(status)
		}
		return status.Digest != wanted
	}
	err := Observe(ctx, dir, follow)
	if !adopted && (err == nil || errors.Is(err, ErrNotRunning)) {
		if err = s.start(ctx, dir); err == nil {
			err = Observe(ctx, dir, follow)
		}
	}
	if err != nil && !errors.Is(err, ErrNotRunning) {
		return err.Error()
	}
	if reason := logs.LastLine(filepath.Join(dir, outputFile)); reason != "" {
		return reason
	}
	return "the process has ended"
}

func (s *Supervisor) start(ctx context.Context, dir string) error {
	if err := Stop(ctx, dir); err != nil {
		return err
	}
	command, err := s.command(ctx, dir)
	if err = errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	return spawn(dir, command)
}

// Watch shows done each status of the daemon in dir, across its restarts.
func (s *Supervisor) Watch(ctx context.Context, dir string, done func(Status) (bool, error)) error {
	return s.daemon(dir).status.Until(ctx, done)
}

// AwaitReady returns the status of the daemon in dir once it is ready, or why it keeps failing.
func (s *Supervisor) AwaitReady(ctx context.Context, dir string) (ready Status, err error) {
	err = s.Watch(ctx, dir, func(status Status) (bool, error) {
		if ready = status; status.Crashing {
			return true, fault.Because(fault.RetryableDependencies, "%s", status.Problems[0])
		}
		return status.Ready, nil
	})
	return ready, err
}

// Stop ends the daemon in dir for good. The directory stays.
func (s *Supervisor) Stop(ctx context.Context, dir string) error {
	d := s.daemon(dir)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.halt()
	d.digest = ""
	if err := os.Remove(filepath.Join(dir, configFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := Stop(ctx, dir); err != nil {
		return err
	}
	d.status.Set(Status{Problems: []string{"the process has been stopped"}, Crashing: true})
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.daemons, dir)
	return nil
}
