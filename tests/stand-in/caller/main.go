// A stand-in for the Helm client's calls: caller [FLAG...] ADDRESS COMMAND [RELEASE]. It makes one gRPC call on a
// connection of its own, and prints each message of the answer as text.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	"../hapi"
	"github.com/golang/protobuf/proto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

func main() {
	log.SetFlags(0)
	home := flag.String("home", "", "the folder of ca.pem, cert.pem and key.pem; empty for no TLS")
	tls12 := flag.Bool("tls12", false, "as a Helm that was built before Go 1.13")
	values := flag.String("values", "", "")
	chartVersion := flag.String("version", "1.0.0", "of the chart")
	size := flag.Int("size", 0, "of one file in the chart, in bytes")
	dryRun := flag.Bool("dry-run", false, "")
	force := flag.Bool("force", false, "")
	limit := flag.Int64("max", 0, "of a list")
	revision := flag.Int("revision", 0, "")
	quiet := flag.Bool("quiet", false, "print only the call's duration, in milliseconds")
	flag.Parse()

	name, config := flag.Arg(2), &hapi.Config{Raw: *values}
	chart := &hapi.Chart{
		Metadata:  &hapi.Metadata{Name: "shop", Version: *chartVersion},
		Templates: []*hapi.File{{Name: "large", Data: make([]byte, *size)}},
	}
	named := &hapi.NameRequest{Name: name, Version: int32(*revision)}
	call, isKnown := map[string]struct {
		path           string
		request, reply proto.Message
	}{
		"install":  {hapi.Service + "InstallRelease", &hapi.InstallRequest{Name: name, Chart: chart, Values: config, DryRun: *dryRun}, &hapi.ReleaseReply{}},
		"upgrade":  {hapi.Service + "UpdateRelease", &hapi.UpdateRequest{Name: name, Chart: chart, Values: config, DryRun: *dryRun, Force: *force}, &hapi.ReleaseReply{}},
		"rollback": {hapi.Service + "RollbackRelease", &hapi.RollbackRequest{Name: name, DryRun: *dryRun}, &hapi.ReleaseReply{}},
		"delete":   {hapi.Service + "UninstallRelease", named, &hapi.ReleaseReply{}},
		"test":     {hapi.Service + "RunReleaseTest", named, &hapi.TestReply{}},
		"get":      {hapi.Service + "GetReleaseContent", named, &hapi.ReleaseReply{}},
		"history":  {hapi.Service + "GetHistory", named, &hapi.HistoryReply{}},
		"list":     {hapi.Service + "ListReleases", &hapi.ListRequest{Limit: *limit}, &hapi.ListReply{}},
		"status":   {hapi.Service + "GetReleaseStatus", named, &hapi.StatusReply{}},
		"version":  {hapi.Service + "GetVersion", &hapi.Empty{}, &hapi.VersionReply{}},
		"ping":     {"/grpc.health.v1.Health/Check", &hapi.Empty{}, &grpc_health_v1.HealthCheckResponse{}},
	}[flag.Arg(1)]
	if !isKnown {
		log.Fatal("no such command: ", flag.Arg(1))
	}

	security, start := transport(*home, *tls12), time.Now()
	connection, err := grpc.Dial(flag.Arg(0), security, grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(hapi.MaxMessage)))
	must(err)
	headers := metadata.AppendToOutgoingContext(context.Background(), hapi.VersionHeader, "v2.17.0")
	stream, err := connection.NewStream(headers, &grpc.StreamDesc{ServerStreams: true}, call.path)
	must(err)
	// After an early refusal this returns EOF, and the refusal comes with the answer.
	if err = stream.SendMsg(call.request); err != io.EOF {
		must(err)
	}
	for err = stream.RecvMsg(call.reply); err != io.EOF; err = stream.RecvMsg(call.reply) {
		must(err)
		if !*quiet {
			fmt.Println(call.reply)
		}
	}
	if *quiet {
		fmt.Println(time.Since(start).Seconds() * 1000)
	}
}

// With no cert.pem it offers no certificate.
func transport(home string, tls12 bool) grpc.DialOption {
	if home == "" {
		return grpc.WithInsecure()
	}
	trusted, err := os.ReadFile(filepath.Join(home, "ca.pem"))
	must(err)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(trusted)
	if tls12 {
		config.MaxVersion = tls.VersionTLS12
	}
	if pair, err := tls.LoadX509KeyPair(filepath.Join(home, "cert.pem"), filepath.Join(home, "key.pem")); !os.IsNotExist(err) {
		must(err)
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return grpc.WithTransportCredentials(credentials.NewTLS(config))
}

func must(err error) {
	if err != nil {
		log.Fatal("Error: ", status.Convert(err).Message())
	}
}
