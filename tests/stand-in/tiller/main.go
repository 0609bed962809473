// A stand-in for Tiller: the same flags on the same flag and crypto/tls packages, and no Helm.
// With REPORT_ONLY set it prints its effective settings and exits. Otherwise it serves gRPC to a client that asks for
// HTTP/2, with releases in memory, and greets any other that it accepts.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
)

type settings struct {
	Storage     string `json:"storage"`
	Listen      string `json:"listen"`
	Loopback    bool   `json:"loopback"`
	TLS         bool   `json:"tls"`
	Verify      bool   `json:"verify"`
	Key         string `json:"key"`
	Cert        string `json:"cert"`
	CA          string `json:"ca"`
	Trace       bool   `json:"trace"`
	Probe       bool   `json:"probe"`
	ProbeListen string `json:"probeListen"`
}

var started, handled atomic.Int64

func main() {
	s := parse()
	if os.Getenv("REPORT_ONLY") != "" {
		must(json.NewEncoder(os.Stdout).Encode(s))
		return
	}
	log.Printf("settings: %+v", s)
	listener, err := net.Listen("tcp", s.Listen)
	must(err)
	if s.TLS || s.Verify {
		listener = tls.NewListener(listener, tlsConfig(s))
	}
	if s.Probe {
		go serveProbes(s.ProbeListen)
	}
	calls := grpcConnections{listener, make(chan net.Conn)}
	go serveGRPC(calls)
	for {
		connection, err := listener.Accept()
		must(err)
		go greet(connection, calls)
	}
}

func parse() (s settings) {
	folder := os.Getenv("TILLER_TLS_CERTS")
	flag.StringVar(&s.Storage, "storage", "configmap", "")
	flag.StringVar(&s.Listen, "listen", ":44134", "")
	flag.BoolVar(&s.TLS, "tls", os.Getenv("TILLER_TLS_ENABLE") != "", "")
	flag.BoolVar(&s.Verify, "tls-verify", os.Getenv("TILLER_TLS_VERIFY") != "", "")
	flag.StringVar(&s.Key, "tls-key", filepath.Join(folder, "tls.key"), "")
	flag.StringVar(&s.Cert, "tls-cert", filepath.Join(folder, "tls.crt"), "")
	flag.StringVar(&s.CA, "tls-ca-cert", filepath.Join(folder, "ca.crt"), "")
	flag.BoolVar(&s.Trace, "trace", false, "")
	flag.BoolVar(&s.Probe, "probe", true, "")
	flag.StringVar(&s.ProbeListen, "probe-listen", ":44135", "")
	for _, name := range []string{"version", "experimental-release", "logtostderr", "alsologtostderr", "skip_headers", "skip_log_headers", "add_dir_header"} {
		flag.Bool(name, false, "")
	}
	for _, name := range []string{"history-max", "sql-dialect", "sql-connection-string", "v", "vmodule", "stderrthreshold", "log_dir", "log_file", "log_file_max_size", "log_backtrace_at"} {
		flag.String(name, "", "")
	}
	flag.Parse()
	if host, _, err := net.SplitHostPort(s.Listen); err == nil {
		s.Loopback = host == "localhost" || net.ParseIP(host).IsLoopback()
	}
	return s
}

// Like Tiller, it reads its files once.
func tlsConfig(s settings) *tls.Config {
	pair, err := tls.LoadX509KeyPair(s.Cert, s.Key)
	must(err)
	config := &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2"}}
	if s.Verify {
		trusted, err := os.ReadFile(s.CA)
		must(err)
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		if !config.ClientCAs.AppendCertsFromPEM(trusted) {
			log.Fatal("no certificate in ", s.CA)
		}
	}
	return config
}

// An open connection counts as a call in flight.
func greet(connection net.Conn, calls grpcConnections) {
	name := "anyone"
	if secured, ok := connection.(*tls.Conn); ok {
		if err := secured.Handshake(); err != nil {
			log.Print("refused: ", err)
			connection.Close()
			return
		}
		if secured.ConnectionState().NegotiatedProtocol == "h2" {
			calls.queue <- connection
			return
		}
		if peers := secured.ConnectionState().PeerCertificates; len(peers) > 0 {
			name = peers[0].Subject.CommonName
		}
	}
	defer connection.Close()
	started.Add(1)
	defer handled.Add(1)
	fmt.Fprintln(connection, "hello", name)
	io.Copy(io.Discard, connection)
}

func serveProbes(address string) {
	ok := func(http.ResponseWriter, *http.Request) {}
	http.HandleFunc("/liveness", ok)
	http.HandleFunc("/readiness", ok)
	http.HandleFunc("/metrics", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "grpc_server_started_total{grpc_method=\"Greet\"} %d\n", started.Load())
		fmt.Fprintf(w, "grpc_server_handled_total{grpc_code=\"OK\",grpc_method=\"Greet\"} %d\n", handled.Load())
	})
	log.Print(http.ListenAndServe(address, nil))
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
