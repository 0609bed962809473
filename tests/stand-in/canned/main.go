// A webhook that decides nothing: the floor for the benchmark. /mutate returns a fixed patch to a Tiller.
package main

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
)

func main() {
	address, cert, key := flag.String("addr", "", ""), flag.String("cert", "", ""), flag.String("key", "", "")
	patch := flag.String("patch", "", "in base64")
	flag.Parse()
	reply := func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, rest, _ := bytes.Cut(body, []byte(`"uid":"`))
		uid, _, _ := bytes.Cut(rest, []byte(`"`))
		more := ""
		if r.URL.Path == "/mutate" && bytes.Contains(body, []byte("/tiller:")) {
			more = fmt.Sprintf(`,"patchType":"JSONPatch","patch":%q`, *patch)
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":%q,"allowed":true%s}}`, uid, more)
	}
	log.Fatal(http.ListenAndServeTLS(*address, *cert, *key, http.HandlerFunc(reply)))
}
