package main

import (
	"context"
	"io"
	"net"
	"net/http"
)

func serveHTTP(w *worker, ln net.Listener) error {
	body := make([]byte, w.Size)
	return http.Serve(ln, http.HandlerFunc(func(answer http.ResponseWriter, _ *http.Request) {
		_, _ = answer.Write(body) // the near end reports what went wrong
	}))
}

// httpClient has a transport of its own, so that it keeps to one connection.
func httpClient(w *worker) (operation, error) {
	c := http.Client{Transport: &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) { return w.connect() },
	}}
	return func() error {
		answer, err := c.Get("http://server/") // the transport ignores the host's name
		if err != nil {
			return err
		}
		defer answer.Body.Close()
		n, err := io.Copy(io.Discard, answer.Body)
		if err != nil {
			return err
		}
		return w.checkAnswer(int(n))
	}, nil
}
