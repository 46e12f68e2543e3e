package daemon_test

import (
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/coppice-dev/coppice/services/platform/daemon"
	. "github.com/coppice-dev/coppice/test/harness"
)

func TestMissingToolsComeWithTheCommandThatInstallsThem(t *testing.T) {
	err := daemon.Require(daemon.Tool{Program: "no-such-a", Package: "a"}, daemon.Tool{Program: "sh", Package: "dash"}, daemon.Tool{Program: "/no/b", Package: "b"})
	Try(0, err).Fails(t, codes.FailedPrecondition, "lacks no-such-a, /no/b", "`sudo apt-get install a b`")
}
