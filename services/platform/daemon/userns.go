package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"

	"github.com/coppice-dev/coppice/services/platform/fault"
)

// Rootless reports whether namespaces need a user namespace around them.
func Rootless() bool { return os.Geteuid() != 0 }

// AsRoot wraps a command, if need be, in a user namespace in which the user is root.
// It has the user's subordinate IDs, without which no pod starts.
func AsRoot(command ...string) []string {
	if !Rootless() {
		return command
	}
	return append([]string{Find("unshare"), "--map-root-user", "--map-auto", "--"}, command...)
}

// CheckRoot says what keeps AsRoot from working.
func CheckRoot(ctx context.Context) error {
	if !Rootless() {
		return nil
	}
	if err := Require(Tool{"unshare", "util-linux"}, Tool{"newuidmap", "uidmap"}); err != nil {
		return err
	}
	if err := runAsRoot(ctx, Find("unshare"), "--net", "true"); err != nil {
		return fault.Because(fault.RetryableDependencies, "cannot make a user namespace (%v): run Coppice as root, or get subordinate IDs with "+
			"`sudo usermod --add-subuids 200000-265535 --add-subgids 200000-265535 $USER`", err)
	}
	return nil
}

// RemoveAll also removes files that belong to subordinate IDs.
func RemoveAll(ctx context.Context, dir string) error {
	err := os.RemoveAll(dir)
	if errors.Is(err, fs.ErrPermission) && Rootless() {
		return runAsRoot(ctx, Find("rm"), "-rf", "--", dir)
	}
	return err
}

func runAsRoot(ctx context.Context, command ...string) error {
	command = AsRoot(command...)
	if output, err := exec.CommandContext(ctx, command[0], command[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, strings.TrimSpace(string(output)))
	}
	return nil
}
