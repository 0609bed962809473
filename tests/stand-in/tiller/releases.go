package main

import (
	"fmt"
	"log"
	"net"
	"strings"
	"sync"
	"time"

	"../hapi"
	"github.com/golang/protobuf/proto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
)

// Each release's revisions, oldest first. Values that hold "fail" fail a change or a test, and "sleep=3s" slows one.
var (
	releases = map[string][]*hapi.Release{}
	lock     sync.Mutex
)

// The connections that have asked for HTTP/2 in their handshake.
type grpcConnections struct {
	net.Listener
	queue chan net.Conn
}

func (l grpcConnections) Accept() (net.Conn, error) { return <-l.queue, nil }

func serveGRPC(connections grpcConnections) {
	server := grpc.NewServer(grpc.MaxRecvMsgSize(hapi.MaxMessage), grpc.UnknownServiceHandler(handle))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	must(server.Serve(connections))
}

func handle(_ interface{}, stream grpc.ServerStream) error {
	started.Add(1)
	defer handled.Add(1)
	path, _ := grpc.MethodFromServerStream(stream)
	if headers, _ := metadata.FromIncomingContext(stream.Context()); len(headers.Get(hapi.VersionHeader)) == 0 {
		return fmt.Errorf("incompatible versions client[] server[v2.17.0]")
	}
	method := strings.TrimPrefix(path, hapi.Service)
	request, err := receive(method, stream)
	if err != nil {
		return err
	}
	log.Printf("call %s %q dry=%t", method, request.Name, request.DryRun)
	reply, err := answer(method, request)
	if err != nil {
		return err
	}
	return stream.SendMsg(reply)
}

// An upgrade's request has every field that the others have.
func receive(method string, stream grpc.ServerStream) (*hapi.UpdateRequest, error) {
	switch method {
	case "InstallRelease":
		var r hapi.InstallRequest
		err := stream.RecvMsg(&r)
		return &hapi.UpdateRequest{Name: r.Name, Chart: r.Chart, Values: r.Values, DryRun: r.DryRun}, err
	case "UpdateRelease":
		var r hapi.UpdateRequest
		return &r, stream.RecvMsg(&r)
	case "RollbackRelease":
		var r hapi.RollbackRequest
		err := stream.RecvMsg(&r)
		return &hapi.UpdateRequest{Name: r.Name, DryRun: r.DryRun}, err
	default:
		var r hapi.NameRequest
		err := stream.RecvMsg(&r)
		return &hapi.UpdateRequest{Name: r.Name}, err
	}
}

func answer(method string, request *hapi.UpdateRequest) (proto.Message, error) {
	if request.Values != nil {
		if _, text, found := strings.Cut(request.Values.Raw, "sleep="); found {
			duration, _ := time.ParseDuration(text)
			time.Sleep(duration)
		}
	}
	lock.Lock()
	defer lock.Unlock()
	switch method {
	case "GetVersion":
		return &hapi.VersionReply{Version: &hapi.Version{SemVer: "v2.17.0"}}, nil
	case "ListReleases":
		reply := &hapi.ListReply{Count: int64(len(releases))}
		for _, history := range releases {
			reply.Releases = append(reply.Releases, history[len(history)-1])
		}
		return reply, nil
	case "InstallRelease":
		if request.Name == "" {
			request.Name = "chosen-by-tiller"
		}
		return revise(request)
	}
	history := releases[request.Name]
	if len(history) == 0 {
		return nil, fmt.Errorf("release: %q not found", request.Name)
	}
	last := history[len(history)-1]
	switch method {
	case "UpdateRelease":
		return revise(request)
	case "RollbackRelease":
		request.Chart, request.Values = history[0].Chart, history[0].Config
		return revise(request)
	case "UninstallRelease":
		delete(releases, request.Name)
		return &hapi.ReleaseReply{Release: last}, nil
	case "GetReleaseContent":
		return &hapi.ReleaseReply{Release: last}, nil
	case "GetHistory":
		return &hapi.HistoryReply{Releases: history}, nil
	case "GetReleaseStatus":
		if last.Info.Status.Code == failed {
			return nil, fmt.Errorf("could not read the objects of %s", last.Manifest)
		}
		return &hapi.StatusReply{Name: last.Name, Info: last.Info, Namespace: last.Namespace}, nil
	case "RunReleaseTest":
		if last.Info.Status.Code == failed {
			return &hapi.TestReply{Msg: "FAILED", Status: 2}, nil
		}
		return &hapi.TestReply{Msg: "PASSED", Status: 1}, nil
	}
	return nil, fmt.Errorf("unknown method %s", method)
}

const deployed, failed, pendingUpgrade = 1, 4, 7

// The values go into every field where a real release can hold a password.
func revise(request *hapi.UpdateRequest) (proto.Message, error) {
	if request.Chart == nil || request.Chart.Metadata == nil || request.Values == nil {
		return nil, fmt.Errorf("no chart provided")
	}
	values := request.Values.Raw
	request.Chart.Values, request.Chart.Metadata.Description = request.Values, values
	request.Chart.Templates = append(request.Chart.Templates, &hapi.File{Name: "secret.yaml", Data: []byte(values)})
	release := &hapi.Release{
		Name: request.Name, Namespace: "apps", Version: int32(len(releases[request.Name]) + 1), Chart: request.Chart,
		Config: request.Values, Manifest: values, Hooks: []*hapi.Hook{{Manifest: values}},
		Info: &hapi.Info{Description: values, Status: &hapi.Status{Code: deployed, Resources: values, Notes: values}},
	}
	now := time.Now()
	release.Info.FirstDeployed = &hapi.Time{Seconds: now.Unix(), Nanos: int32(now.Nanosecond())}
	// Tiller 2.8.2 to 2.9.1 carries out a forced dry run that it could not prepare.
	if !request.DryRun || (request.Force && strings.Contains(values, "as-2.9")) {
		releases[request.Name] = append(releases[request.Name], release)
	} else {
		release.Info.Status.Code = pendingUpgrade
	}
	if strings.Contains(values, "fail") {
		release.Info.Status.Code = failed
		return nil, fmt.Errorf("the server refused %s", values)
	}
	return &hapi.ReleaseReply{Release: release}, nil
}
