// A stand-in for the Helm client: one handshake on Go's crypto/tls, then it prints the greeting.
package main

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"time"
)

func main() {
	log.SetFlags(0)
	ca := flag.String("ca", os.Getenv("HELM_TLS_CA_CERT"), "verifies Tiller")
	cert := flag.String("cert", os.Getenv("HELM_TLS_CERT"), "empty for none")
	key := flag.String("key", os.Getenv("HELM_TLS_KEY"), "")
	force := flag.Bool("force", false, "offer the certificate even if Tiller does not ask for its issuer")
	hold := flag.Duration("hold", 0, "keep the call in flight for this long")
	flag.Parse()

	trusted, err := os.ReadFile(*ca)
	must(err)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(trusted)
	if *cert != "" {
		pair, err := tls.LoadX509KeyPair(*cert, *key)
		must(err)
		config.Certificates = []tls.Certificate{pair}
		if *force {
			config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
		}
	}
	connection, err := tls.DialWithDialer(&net.Dialer{Timeout: 10 * time.Second}, "tcp", flag.Arg(0), config)
	must(err)
	defer connection.Close()
	// With TLS 1.3 the server's refusal arrives only at the first read.
	must(connection.SetDeadline(time.Now().Add(10 * time.Second)))
	greeting, err := bufio.NewReader(connection).ReadString('\n')
	must(err)
	fmt.Print(greeting)
	time.Sleep(*hold)
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
