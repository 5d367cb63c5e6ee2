package echo_test

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheREADMEShowsThesePrograms(t *testing.T) {
	readme, err := os.ReadFile("../../README.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range []string{"server/main.go", "client/main.go"} {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		if !strings.Contains(string(readme), string(source)) {
			t.Errorf("the README does not show %s as it is", file)
		}
	}
}

func TestTheClientGetsItsLineBack(t *testing.T) {
	dir := t.TempDir()
	if out, err := exec.Command("go", "build", "-o", dir, "./server", "./client").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}
	for _, network := range []string{"auto", "soft"} {
		t.Run(network, func(t *testing.T) {
			address := startServer(t, filepath.Join(dir, "server"), network+"://127.0.0.1:0")
			out, err := exec.Command(filepath.Join(dir, "client"), "-dial", network+"://"+address).CombinedOutput()
			if err != nil || string(out) != "hello\n" {
				t.Errorf("the client printed %q, and ended with %v", out, err)
			}
		})
	}
}

// startServer runs the server until the test ends, and returns the address that it got.
func startServer(t *testing.T, program, address string) string {
	t.Helper()
	server := exec.CommandContext(t.Context(), program, "-listen", address)
	stderr, err := server.StderrPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() }) // the end of the context kills it
	line, err := bufio.NewReader(stderr).ReadString('\n')
	_, bound, found := strings.Cut(line, "listening on ")
	if !found {
		t.Fatalf("the server said %q: %v", line, err)
	}
	return strings.TrimSpace(bound)
}
