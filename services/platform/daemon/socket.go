package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

// ErrNotRunning says that a directory has no live daemon.
var ErrNotRunning = errors.New("the process is not running")

// atShortPath calls use with a path to a file in dir that fits the 108 bytes of a socket address.
func atShortPath[T any](dir, name string, use func(path string) (T, error)) (result T, err error) {
	handle, err := os.Open(dir)
	if err != nil {
		return result, err
	}
	defer handle.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", handle.Fd(), name))
}

// Dial connects to a socket in a daemon's directory.
func Dial(ctx context.Context, dir, name string) (net.Conn, error) {
	return atShortPath(dir, name, func(path string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", path) })
}

// Listen makes a socket in a daemon's directory, in place of any that a dead process left.
func Listen(dir, name string) (*net.UnixListener, error) {
	if err := os.Remove(filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := atShortPath(dir, name, func(path string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
	})
	if err == nil {
		listener.SetUnlinkOnClose(false)
	}
	return listener, err
}

// Observe shows done each status of the daemon in dir until it returns true. If the daemon
// is not there or ends first, the result is ErrNotRunning.
func Observe(ctx context.Context, dir string, done func(Status) bool) error {
	conn, err := Dial(ctx, dir, socketFile)
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist) {
		return ErrNotRunning
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	for decoder := json.NewDecoder(conn); ; {
		var status Status
		if err := decoder.Decode(&status); err != nil {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return ErrNotRunning
		}
		if done(status) {
			return nil
		}
	}
}

// AwaitReady returns the status of the daemon in dir once it is ready.
func AwaitReady(ctx context.Context, dir string) (ready Status, err error) {
	err = Observe(ctx, dir, func(status Status) bool {
		ready = status
		return status.Ready
	})
	return ready, err
}

// AwaitEnd returns once one instance of the daemon in dir has ended, or ctx has.
func AwaitEnd(ctx context.Context, dir, instance string) {
	_ = Observe(ctx, dir, func(status Status) bool { return status.Instance != instance })
}
