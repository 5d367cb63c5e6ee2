package bindings

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

const patience = 3 * time.Minute

// built is the directory that scripts/test-lib has put the library and the programs in.
var built = os.Getenv("RDMANET_TEST_LIB")

// A language is a binding's commands, without their arguments.
type language struct {
	client, server []string
	test           []string
	connections    int // that the server must hold at once
}

func TestC(t *testing.T) {
	language{program("client"), program("echo_server"), program("contract"), 1000}.run(t)
}

func TestCXX(t *testing.T) {
	language{program("client++"), program("echo_server++"), nil, 10}.run(t)
}

func TestPython(t *testing.T) {
	echo := []string{"python3", "-B", "python/echo.py"}
	language{echo, echo, []string{"python3", "-B", "python/test_rdmanet.py"}, 100}.run(t)
}

// TestPythonSuites runs other people's code on the binding. That comes from Debian's
// packages, which only Debian's Python finds.
func TestPythonSuites(t *testing.T) {
	network, host := "soft", "127.0.0.1"
	if address := os.Getenv("RDMANET_TEST_ADDR"); address != "" {
		network, host = "rdma", address
	}
	python := []string{"/usr/bin/python3", "-B"}
	needLibrary(t)
	t.Parallel() // CPython's tests mostly sleep, so the others run meanwhile
	t.Run("CPython", func(t *testing.T) { output(t, python, "python/test_cpython.py", "soft") })
	t.Run("frameworks", func(t *testing.T) {
		output(t, python, "python/test_frameworks.py", network+"://"+net.JoinHostPort(host, "0"))
	})
}

func TestRuby(t *testing.T) {
	echo := []string{"ruby", "-w", "ruby/echo.rb"}
	language{echo, echo, []string{"ruby", "-w", "ruby/test_rdmanet.rb"}, 20}.run(t)
}

func TestDotnet(t *testing.T) {
	echo := append([]string{"dotnet"}, program("Echo/Echo.dll")...)
	language{echo, echo, append([]string{"dotnet"}, program("Test/Test.dll")...), 1000}.run(t)
}

func program(name string) []string { return []string{filepath.Join(built, name)} }

func needLibrary(t *testing.T) {
	if built == "" {
		t.Skip("scripts/test-lib builds the library and runs this")
	}
}

func (l language) run(t *testing.T) {
	needLibrary(t)
	t.Parallel()
	hosts := map[string]string{"soft": "127.0.0.1", "tcp": "127.0.0.1"}
	if host := os.Getenv("RDMANET_TEST_ADDR"); host != "" {
		hosts["rdma"] = host
	}
	for network, host := range hosts {
		anyPort := network + "://" + net.JoinHostPort(host, "0")
		t.Run(network+"/client", func(t *testing.T) {
			message := strings.Repeat("héllo", 10000)
			if got := output(t, l.client, echoServer(t, anyPort), message); got != message+"\n" {
				t.Errorf("the client printed %d bytes, which start with %.40q", len(got), got)
			}
		})
		t.Run(network+"/server", func(t *testing.T) { l.testServer(t, network, anyPort) })
		if l.test != nil {
			t.Run(network+"/own", func(t *testing.T) { output(t, l.test, echoServer(t, anyPort), anyPort) })
		}
	}
}

func command(t *testing.T, words []string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, words[0], append(words[1:len(words):len(words)], args...)...)
	cmd.Env = append(os.Environ(), "LD_LIBRARY_PATH="+filepath.Join(built, "lib"))
	cmd.Stderr, cmd.WaitDelay = t.Output(), time.Second
	return cmd
}

func output(t *testing.T, words []string, args ...string) string {
	out, err := command(t, words, args...).Output()
	if err != nil {
		t.Fatalf("%s: %v, after it printed:\n%s", words, err, out)
	}
	return string(out)
}

// echoServer starts one in Go, and returns its address.
func echoServer(t *testing.T, anyPort string) string {
	listener, err := rdmanet.Listen("tcp", anyPort)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn) // the client checks what comes back
			}()
		}
	}()
	network, _, _ := strings.Cut(anyPort, ":")
	return network + "://" + listener.Addr().String()
}

// testServer opens all its connections before it uses any. The first carries more than
// any buffer holds.
func (l language) testServer(t *testing.T, network, anyPort string) {
	server := command(t, l.server, anyPort)
	stdout, err := server.StdoutPipe()
	if err == nil {
		err = server.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() }) // the end of the test's context kills it
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		t.Fatalf("the server printed %q: %v", line, err)
	}
	address := strings.TrimSpace(strings.TrimPrefix(line, "listening on "))

	conns := make([]net.Conn, l.connections)
	for i := range conns {
		if conns[i], err = rdmanet.Dial(network, address); err != nil {
			t.Fatalf("connection %d: %v", i, err)
		}
		defer conns[i].Close()
	}
	var clients sync.WaitGroup
	for i, conn := range conns {
		size := 1 + i*20
		if i == 0 {
			size = 16 << 20
		}
		clients.Go(func() {
			if err := exchange(conn, size); err != nil {
				t.Errorf("connection %d: %v", i, err)
			}
		})
	}
	clients.Wait()
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", server.Process.Pid))
	if err != nil || l.connections >= 1000 && len(threads) > l.connections/4 {
		t.Errorf("the server has %d threads: %v", len(threads), err)
	}
}

func exchange(conn net.Conn, size int) error {
	sent := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8)}).Read(sent) // it never fails
	written := make(chan error, 1)
	go func() {
		_, err := conn.Write(sent)
		if err == nil {
			err = conn.(interface{ CloseWrite() error }).CloseWrite()
		}
		written <- err
	}()
	got, err := io.ReadAll(conn)
	if err != nil || !bytes.Equal(got, sent) {
		return fmt.Errorf("%d bytes came back for %d: %w", len(got), size, err)
	}
	return <-written
}
