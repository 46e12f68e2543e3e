// Command testapp runs in the end-to-end tests' pods: as a server, a webhook, an aggregated API, or a tireless client.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptrace"
	"os"
	"sync/atomic"
	"time"
)

func main() {
	switch os.Args[1] {
	case "serve":
		name, _ := os.Hostname()
		log.Fatal(http.ListenAndServe(":8080", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, name) })))
	case "extend":
		http.HandleFunc("/admit", refuse)
		http.HandleFunc("/apis/test.coppice.dev/v1", func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, `{"kind": "APIResourceList", "groupVersion": "test.coppice.dev/v1", "resources": [], "user": %q}`, r.Header.Get("X-Remote-User"))
		})
		log.Fatal(http.ListenAndServeTLS(":8443", "/tls/tls.crt", "/tls/tls.key", nil))
	case "call":
		call(os.Args[2])
	}
}

func refuse(w http.ResponseWriter, r *http.Request) {
	var review struct{ Request struct{ UID string } }
	_ = json.NewDecoder(r.Body).Decode(&review)
	fmt.Fprintf(w, `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
		"response": {"uid": %q, "allowed": false, "status": {"message": "the webhook says no"}}}`, review.Request.UID)
}

// call prints a line for each call: who answered, or why nobody did. Each call resolves the name and connects anew.
func call(url string) {
	client := &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	for range time.Tick(20 * time.Millisecond) {
		var resolved atomic.Bool
		trace := &httptrace.ClientTrace{DNSDone: func(info httptrace.DNSDoneInfo) { resolved.Store(info.Err == nil) }}
		request, _ := http.NewRequestWithContext(httptrace.WithClientTrace(context.Background(), trace), http.MethodGet, url, nil)
		response, err := client.Do(request)
		if err == nil {
			_, err = io.Copy(os.Stdout, response.Body)
			_ = response.Body.Close()
		}
		if err != nil {
			fmt.Println("FAILED", time.Now().Format(time.StampMilli), "resolved:", resolved.Load(), err)
		}
	}
}
