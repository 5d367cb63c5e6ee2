package behaviour

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

var reusePort = net.ListenConfig{Control: setsockopt(setInt(syscall.SOL_SOCKET, soReusePort, 1))}

func TestMain(m *testing.M) {
	if name := os.Getenv("WORKER"); name != "" {
		work(name, os.Args[1])
		return
	}
	m.Run()
}

// work is a server that answers each client with its name. It listens with SO_REUSEPORT, or on
// descriptor 3 if address is empty. When its input ends, it closes that and finishes its clients.
func work(name, address string) {
	var l net.Listener
	if address == "" {
		file := os.NewFile(3, "listener")
		l = must(net.FileListener(file))
		check(file.Close())
	} else {
		var err error
		if l, err = reusePort.Listen(context.Background(), "tcp", address); err != nil {
			fmt.Println(err)
			return
		}
	}
	fmt.Println("ready")
	go func() {
		must(io.Copy(io.Discard, os.Stdin))
		check(l.Close())
	}()
	serve(l, name)
}

func serve(l net.Listener, name string) {
	var clients sync.WaitGroup
	defer clients.Wait()
	for {
		c, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		check(err)
		clients.Add(1)
		go func() {
			defer clients.Done()
			defer c.Close()
			if _, err := c.Read(make([]byte, 1)); err == nil {
				io.WriteString(c, name)
			}
		}()
	}
}

type worker struct {
	*exec.Cmd
	input io.Closer
	said  string
}

func spawn(t *testing.T, name, address string, listener *os.File) worker {
	w := worker{Cmd: exec.Command(os.Args[0], address)}
	w.Env, w.Stderr, w.ExtraFiles = append(w.Environ(), "WORKER="+name), os.Stderr, []*os.File{listener}
	w.input = must(w.StdinPipe())
	output := bufio.NewReader(must(w.StdoutPipe()))
	check(w.Start())
	t.Cleanup(func() { w.Process.Kill(); w.Wait() })
	w.said = must(output.ReadString('\n'))
	return w
}

func (w worker) stop() {
	check(w.input.Close())
	check(w.Wait())
}

// ask returns the name of the server that answers, and what has carried that.
func ask(address string) (name, network string, err error) {
	c, err := net.DialTimeout("tcp", address, patience)
	if err != nil {
		return "", "", err
	}
	defer c.Close()
	check(c.SetDeadline(time.Now().Add(patience)))
	network, _, _ = c.(interface {
		RDMANetInfo() (string, string, int64)
	}).RDMANetInfo()
	_, writeErr := c.Write([]byte("?"))
	answer, err := io.ReadAll(c)
	if err == nil && len(answer) == 0 {
		err = io.ErrUnexpectedEOF
	}
	return string(answer), network, errors.Join(writeErr, err)
}

// wantServers asks until each of the named servers has answered over RDMA, and no other may.
func wantServers(t *testing.T, address string, names ...string) {
	t.Helper()
	for left, limit := slices.Clone(names), time.Now().Add(patience); len(left) > 0; {
		name, network, err := ask(address)
		switch {
		case err != nil || !slices.Contains(names, name):
			t.Fatalf("got %q and %v, want one of %s", name, err, names)
		case time.Now().After(limit):
			t.Fatalf("%s has not answered over RDMA", left)
		case network == "rdma":
			left = slices.DeleteFunc(left, func(other string) bool { return other == name })
		}
	}
}

// Programs get a listener's descriptor in two ways.
var filesOf = map[string]func(*net.TCPListener) (*os.File, error){
	"File": (*net.TCPListener).File,
	"dup": func(l *net.TCPListener) (file *os.File, err error) {
		err = must(l.SyscallConn()).Control(func(fd uintptr) { file = os.NewFile(uintptr(must(syscall.Dup(int(fd)))), "listener") })
		return file, err
	},
}

func TestCaseHandover(t *testing.T) {
	for name, fileOf := range filesOf {
		t.Run(name, func(t *testing.T) {
			l := listen(t, "127.0.0.1:0")
			address := l.Addr().String()
			old, server := connect(t, l, net.Dial)
			file := must(fileOf(l))
			defer file.Close()
			spawn(t, "A", "", file)
			wantServers(t, address, "A") // this process never accepts again, and so must take no client
			go serve(l, "P")
			wantServers(t, address, "A", "P")
			check(l.Close())
			wantServers(t, address, "A")

			go sendPayload(server)
			wantPayload(t, old)
		})
	}
}

func TestCaseCloseOfAListenerInBlockingMode(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	file := must(l.File())
	defer file.Close()
	check(syscall.SetNonblock(int(file.Fd()), false))
	time.AfterFunc(10*time.Millisecond, func() { check(l.Close()) })
	_, err := l.Accept()
	wantOpError(t, err, "accept", net.ErrClosed)
}

func TestCaseSocketActivation(t *testing.T) {
	l := kernelListener(t)
	file := must(l.(*net.TCPListener).File())
	defer file.Close()
	for _, name := range []string{"A", "B"} {
		w := spawn(t, name, "", file)
		wantServers(t, l.Addr().String(), name)
		w.stop()
	}
}

func TestCaseWorkers(t *testing.T) {
	address := "127.0.0.1" + os.Getenv("ADDRESSES")
	first := spawn(t, "A", address, nil)
	spawn(t, "B", address, nil)
	spawn(t, "C", address, nil)
	wantServers(t, address, "A", "B", "C")

	pairs := map[string]bool{}
	for range 500 { // enough for a collision, if each process chose the ports by itself
		c := must(net.Dial("tcp", address))
		defer c.Close()
		if pair := fmt.Sprint(c.LocalAddr(), c.RemoteAddr()); pairs[pair] || c.RemoteAddr().String() != address {
			t.Fatalf("the addresses %s are wrong, or those of another connection", pair)
		} else {
			pairs[pair] = true
		}
	}

	check(first.Process.Kill())
	first.Wait()
	wantServers(t, address, "B", "C")
}

func TestCaseUpgradesUnderLoad(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	address, file := l.Addr().String(), must(l.File())
	defer file.Close()
	current := spawn(t, "0", "", file)
	wantServers(t, address, "0")
	check(l.Close())

	var clients sync.WaitGroup
	var done atomic.Bool
	var all, overRDMA atomic.Int64
	for range 4 {
		clients.Add(1)
		go func() {
			defer clients.Done()
			for !done.Load() {
				_, network, err := ask(address)
				if all.Add(1); err != nil {
					t.Errorf("a request on %q has failed: %v", network, err)
				} else if network == "rdma" {
					overRDMA.Add(1)
				}
			}
		}()
	}
	for generation := range 20 {
		next := spawn(t, strconv.Itoa(generation+1), "", file)
		for served := all.Load(); all.Load() < served+50; {
			time.Sleep(time.Millisecond)
		}
		current.stop()
		current = next
	}
	done.Store(true)
	clients.Wait()
	t.Logf("%d of %d requests used RDMA", overRDMA.Load(), all.Load())
	wantServers(t, address, "20")
}

// Without a TCP port there is nothing to share, and the parent must find that out in time.
func TestCaseNoSharing(t *testing.T) {
	l := must(reusePort.Listen(context.Background(), "tcp", "127.0.0.1:0")).(*net.TCPListener)
	defer l.Close()
	for _, fileOf := range filesOf {
		_, err := fileOf(l)
		wantRefusal(t, err, "over RDMA")
	}
	if w := spawn(t, "A", l.Addr().String(), nil); !strings.Contains(w.said, "between processes only on auto") {
		t.Errorf("a second process said %q", w.said)
	}
	connect(t, l, net.Dial)
}
