package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/coppice-dev/coppice/services/platform/fault"
)

// Path is where daemons look for programs. They get no other environment, so none of a caller's secrets.
const Path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Command returns the arguments that run one of this program's own daemons.
func Command(role string) ([]string, error) {
	program, err := os.Executable()
	return []string{program, "internal", role}, err
}

// Tool is a program of the host, and the Debian package that has it.
type Tool struct{ Program, Package string }

// Find returns the path of a program, or empty.
func Find(program string) string {
	if filepath.IsAbs(program) {
		path, _ := exec.LookPath(program)
		return path
	}
	for _, dir := range filepath.SplitList(Path) {
		if path, err := exec.LookPath(filepath.Join(dir, program)); err == nil {
			return path
		}
	}
	return ""
}

// Require names all missing tools at once, with the command that installs them.
func Require(tools ...Tool) error {
	var programs, packages []string
	for _, tool := range tools {
		if Find(tool.Program) == "" {
			programs, packages = append(programs, tool.Program), append(packages, tool.Package)
		}
	}
	if len(programs) == 0 {
		return nil
	}
	return fault.Because(fault.RetryableDependencies, "this machine lacks %s: run `sudo apt-get install %s`",
		strings.Join(programs, ", "), strings.Join(packages, " "))
}

// spawn starts a daemon in a session of its own.
func spawn(dir string, command []string) error {
	listener, err := Listen(dir, socketFile)
	if err != nil {
		return err
	}
	defer listener.Close()
	socket, err := listener.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	output, err := os.OpenFile(filepath.Join(dir, outputFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer output.Close()
	process := &exec.Cmd{
		// The directory is an argument only so that `ps` tells daemons apart.
		Path: command[0], Args: append(command, dir), Dir: dir, Env: []string{"PATH=" + Path},
		Stdout: output, Stderr: output, ExtraFiles: []*os.File{socket}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := process.Start(); err != nil {
		return err
	}
	go process.Wait() //nolint:errcheck // only reaps; the socket tells of the end
	return nil
}

// Terminate asks a process to end, kills it after grace, and returns once it has gone.
func Terminate(ctx context.Context, pid int, grace time.Duration) error {
	// A pidfd keeps meaning this process, even if its number is given to another.
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("open process %d: %w", pid, err)
	}
	process := os.NewFile(uintptr(fd), "process")
	defer process.Close()
	raw, err := process.SyscallConn()
	if err != nil {
		return err
	}
	send := func(signal unix.Signal) {
		_ = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), signal, nil, 0) })
	}
	send(unix.SIGTERM)
	defer time.AfterFunc(grace, func() { send(unix.SIGKILL) }).Stop()
	defer context.AfterFunc(ctx, func() { _ = process.SetReadDeadline(time.Now()) })()
	return raw.Read(func(fd uintptr) bool {
		ended, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0) //nolint:gosec // descriptors are small
		return ended > 0
	})
}

// Stop ends the daemon in dir, if there is one.
func Stop(ctx context.Context, dir string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var pid int
	err := Observe(ctx, dir, func(status Status) bool {
		pid = status.PID
		return true
	})
	if errors.Is(err, ErrNotRunning) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("the process in %s does not answer: %w", dir, err)
	}
	return Terminate(ctx, pid, 10*time.Second)
}
