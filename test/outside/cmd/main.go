// Command cmd serves the example back-end, and announces it to the registry.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"log"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	registryv1 "github.com/coppice-dev/coppice/gen/coppice/registry/v1"
	"github.com/coppice-dev/coppice/test/outside"
)

var (
	identityDir = flag.String("identity", "", "the directory that `coppice identity example DIR` has written")
	registry    = flag.String("registry", os.Getenv("COPPICE_REGISTRY"), "the registry's address")
	seeds       = flag.String("seeds", "sim,local", "the seeds to serve")
	listen      = flag.String("listen", "127.0.0.1:0", "where to listen")
	cloudDir    = flag.String("cloud", "", "the simulated cloud's directory, $COPPICE_HOME/state/sim-cloud")
)

func main() {
	flag.Parse()
	log.Fatal(run(context.Background()))
}

func run(ctx context.Context) error {
	identity, err := loadIdentity(*identityDir)
	if err != nil {
		return err
	}
	cloud, err := grpc.NewClient("unix:"+filepath.Join(*cloudDir, "cloud.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	conn, err := grpc.NewClient(*registry, grpc.WithTransportCredentials(credentials.NewTLS(identity)), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", *listen)
	if err != nil {
		return err
	}
	log.Println("listening on", listener.Addr())
	for seed := range strings.SplitSeq(*seeds, ",") {
		go announce(ctx, registryv1.NewRegistryServiceClient(conn),
			&registryv1.AnnounceRequest{Registration: "example", Seed: seed, Resources: outside.Resources, Address: listener.Addr().String()})
	}
	callers := identity.Clone()
	callers.ClientAuth, callers.VerifyConnection = tls.RequireAndVerifyClientCert, func(state tls.ConnectionState) error {
		if !slices.Contains(state.PeerCertificates[0].Subject.Organization, "coppice:service") {
			return errors.New("only Coppice's services may call a back-end")
		}
		return nil
	}
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(callers)))
	outside.Register(server, cloud)
	return server.Serve(listener)
}

func loadIdentity(dir string) (*tls.Config, error) {
	pair, pairErr := tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
	authority, authorityErr := os.ReadFile(filepath.Join(dir, "ca.crt"))
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(authority)
	return &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{pair}, RootCAs: trusted, ClientCAs: trusted}, errors.Join(pairErr, authorityErr)
}

// announce holds a stream open, which is what makes the back-end count as healthy.
func announce(ctx context.Context, registry registryv1.RegistryServiceClient, request *registryv1.AnnounceRequest) {
	for {
		stream, err := registry.Announce(ctx, request, grpc.WaitForReady(true))
		for err == nil {
			_, err = stream.Recv()
		}
		log.Println("announcing again:", err)
		time.Sleep(time.Second)
	}
}
