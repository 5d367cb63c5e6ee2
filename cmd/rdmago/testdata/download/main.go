// Download serves the present folder over HTTP, or copies a URL to standard output. It knows
// nothing of RDMA. scripts/lab/cases/download runs it.
package main

import (
	"io"
	"log"
	"net/http"
	"os"
)

func main() {
	if os.Args[1] == "serve" {
		log.Fatal(http.ListenAndServe(os.Args[2], http.FileServer(http.Dir("."))))
	}
	response, err := http.Get(os.Args[2])
	if err == nil {
		_, err = io.Copy(os.Stdout, response.Body)
	}
	if err != nil {
		log.Fatal(err)
	}
}
