package release

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coppice-dev/coppice/services/platform/fault"
)

const (
	coreDNSVersion  = "1.12.1"
	maxProgramBytes = 1 << 30
)

// official fetches from the projects' own releases, or a mirror of them. Each file has a .sha256 beside it.
type official struct{ kubernetesURL, coreDNSURL string }

func newOfficial(mirror string) official {
	if mirror == "" || mirror == "official" {
		return official{"https://dl.k8s.io/release", "https://github.com/coredns/coredns/releases/download"}
	}
	mirror = strings.TrimSuffix(mirror, "/")
	return official{mirror + "/kubernetes", mirror + "/coredns"}
}

func (o official) kubernetes(ctx context.Context, version, dir, _ string) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, program := range kubernetesPrograms {
		url := fmt.Sprintf("%s/v%s/bin/linux/%s/%s", o.kubernetesURL, version, runtime.GOARCH, program)
		group.Go(func() error { return download(ctx, url, filepath.Join(dir, program)) })
	}
	return group.Wait()
}

func (o official) coreDNS(ctx context.Context, dir, scratch string) error {
	path := filepath.Join(scratch, "coredns.tgz")
	url := fmt.Sprintf("%s/v%s/coredns_%[2]s_linux_%s.tgz", o.coreDNSURL, coreDNSVersion, runtime.GOARCH)
	if err := download(ctx, url, path); err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	for archive := tar.NewReader(unzipped); ; {
		entry, err := archive.Next()
		if err != nil {
			return fmt.Errorf("%s has no coredns: %w", url, err)
		}
		if filepath.Base(entry.Name) == "coredns" {
			return save(filepath.Join(dir, "coredns"), archive)
		}
	}
}

func download(ctx context.Context, url, path string) error {
	var published bytes.Buffer
	if err := get(ctx, url+".sha256", func(body io.Reader) error {
		_, err := published.ReadFrom(io.LimitReader(body, 1024))
		return err
	}); err != nil {
		return err
	}
	hash := sha256.New()
	if err := get(ctx, url, func(body io.Reader) error { return save(path, io.TeeReader(body, hash)) }); err != nil {
		return err
	}
	if words := strings.Fields(published.String()); len(words) == 0 || !strings.EqualFold(words[0], hex.EncodeToString(hash.Sum(nil))) {
		return fault.Because(fault.RetryableDependencies, "%s does not match its published checksum", filepath.Base(url))
	}
	return nil
}

func get(ctx context.Context, url string, read func(io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return fault.Because(fault.ConfigurationProblem, "COPPICE_MIRROR is not a URL")
	}
	response, err := (&http.Client{Timeout: 30 * time.Minute}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		return read(response.Body)
	case http.StatusNotFound:
		return fault.Because(fault.ConfigurationProblem, "%s does not exist: choose a version that has been released", request.URL.Redacted())
	default:
		return fmt.Errorf("%s: %s", request.URL.Redacted(), response.Status)
	}
}

func save(path string, content io.Reader) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, io.LimitReader(content, maxProgramBytes))
	return errors.Join(err, file.Close())
}
