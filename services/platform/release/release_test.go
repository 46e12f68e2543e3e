package release_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/coppice-dev/coppice/services/platform/fault"
	"github.com/coppice-dev/coppice/services/platform/release"
	. "github.com/coppice-dev/coppice/test/harness"
)

// mirror serves Kubernetes 1.34.3 and CoreDNS as their makers lay them out. A program's content is its name.
type mirror struct {
	requests atomic.Int32
	corrupt  atomic.Bool
}

func (m *mirror) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.requests.Add(1)
	file, wantsSum := strings.CutSuffix(r.URL.Path, ".sha256")
	content, sumSuffix := []byte(path.Base(file)), ""
	switch path.Dir(file) {
	case "/kubernetes/v1.34.3/bin/linux/" + runtime.GOARCH:
	case "/coredns/v1.12.1":
		content, sumSuffix = tgz("coredns"), "  "+path.Base(file)+"\n"
	default:
		http.NotFound(w, r)
		return
	}
	if wantsSum {
		content = fmt.Appendf(nil, "%x%s", sha256.Sum256(content), sumSuffix)
	} else if m.corrupt.Load() && path.Base(file) == "kubelet" {
		content = []byte("something else")
	}
	_, _ = w.Write(content)
}

func tgz(name string) []byte {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	_ = archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(name))})
	_, _ = archive.Write([]byte(name))
	_ = errors.Join(archive.Close(), zipped.Close())
	return packed.Bytes()
}

func open(t *testing.T) (*release.Cache, *mirror) {
	t.Helper()
	m := &mirror{}
	server := httptest.NewServer(m)
	t.Cleanup(server.Close)
	t.Setenv("COPPICE_CACHE", t.TempDir())
	t.Setenv("COPPICE_MIRROR", server.URL)
	return Try(release.Open()).Must(t), m
}

func TestAVersionIsFetchedOnce(t *testing.T) {
	cache, m := open(t)
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() { _, _ = cache.Kubernetes(t.Context(), "1.34.3") })
	}
	callers.Wait()
	Equal(t, Read(t, filepath.Join(Try(cache.Kubernetes(t.Context(), "1.34.3")).Must(t), "kubelet")), "kubelet")
	Equal(t, m.requests.Load(), 12)
	Equal(t, Read(t, filepath.Join(Try(cache.CoreDNS(t.Context())).Must(t), "coredns")), "coredns")
}

func TestAWrongChecksumLeavesNothing(t *testing.T) {
	cache, m := open(t)
	m.corrupt.Store(true)
	Try(cache.Kubernetes(t.Context(), "1.34.3")).Fails(t, codes.FailedPrecondition, "kubelet does not match its published checksum")
	Equal(t, Try(filepath.Glob(filepath.Join(cache.Dir, "*", "*"))).Must(t), nil)
	m.corrupt.Store(false)
	Try(cache.Kubernetes(t.Context(), "1.34.3")).Must(t)
}

func TestAVersionThatDoesNotExistIsTheUsersToMend(t *testing.T) {
	cache, _ := open(t)
	for _, version := range []string{"1.99.0", "../1.34.3"} {
		Equal(t, Try(cache.Kubernetes(t.Context(), version)).Fails(t, codes.FailedPrecondition, version).Reason, fault.ConfigurationProblem)
	}
}
