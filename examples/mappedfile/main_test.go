//go:build unix

package main

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rdmanet/rdmanet/rdmanet"
)

func listen(t *testing.T) (ln net.Listener, network string) {
	network, host := "soft", "127.0.0.1"
	if device := os.Getenv("RDMANET_TEST_ADDR"); device != "" {
		network, host = cmp.Or(os.Getenv("RDMANET_TEST_NETWORK"), "rdma"), device
	}
	ln, err := rdmanet.Listen(network, net.JoinHostPort(host, "0"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = ln.Close() })
	return ln, network
}

func TestFileArrivesWithoutACopyOnADevice(t *testing.T) {
	data, name := make([]byte, 3_000_001), filepath.Join(t.TempDir(), "file")
	rand.Read(data)
	if err := os.WriteFile(name, data, 0o600); err != nil {
		t.Fatal(err)
	}
	ln, network := listen(t)
	var server, client strings.Builder
	served := make(chan error, 1)
	go func() { served <- serve(ln, name, &server) }()
	if err := fetch(network+"://"+ln.Addr().String(), &client); err != nil {
		t.Fatal(err)
	}
	if err := <-served; err != nil {
		t.Fatal(err)
	}
	copied := map[string]int{"soft": len(data)}[network] // and otherwise none
	want := fmt.Sprintf("sent 3000001 bytes, of which the CPU copied %d\nreceived 3000001 bytes with the right SHA-256, %x\n", copied, sha256.Sum256(data))
	if got := server.String() + client.String(); got != want {
		t.Errorf("printed %q, want %q", got, want)
	}
}

func TestClientNoticesAWrongHash(t *testing.T) {
	ln, network := listen(t)
	go func() {
		if conn, err := ln.Accept(); err == nil {
			_, _ = conn.Write(make([]byte, 100)) // the client reports any failure
			_ = conn.Close()
		}
	}()
	if err := fetch(network+"://"+ln.Addr().String(), io.Discard); err == nil || !strings.Contains(err.Error(), "the server said 0000") {
		t.Errorf("error is %v", err)
	}
}
