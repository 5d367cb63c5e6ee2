package handle

import (
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
)

const (
	forever = -time.Millisecond
	brief   = 20 * time.Millisecond
)

func TestMain(m *testing.M) {
	if os.Getenv("RDMANET_TEST_ADDR") != "" { // an open device keeps goroutines for a while
		os.Exit(m.Run())
	}
	goleak.VerifyTestMain(m)
}

// A fixture is a table that closes its handles at the end of the test.
type fixture struct {
	*testing.T
	Table
	listenOn, dialAs string // an address, and a scheme
	background       sync.WaitGroup
}

// onEachNetwork runs test on each kind of connection.
func onEachNetwork(t *testing.T, test func(*fixture)) {
	cases := map[string][2]string{
		"soft":     {"soft://127.0.0.1:0", "soft"},
		"fallback": {"tcp://127.0.0.1:0", "auto"},
		"auto":     {"auto://127.0.0.1:0", "tcp"},
	}
	if host := os.Getenv("RDMANET_TEST_ADDR"); host != "" {
		cases["rdma"] = [2]string{"rdma://" + net.JoinHostPort(host, "0"), "rdma"}
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			f := &fixture{T: t, listenOn: c[0], dialAs: c[1]}
			f.OnBackgroundClose = f.background.Add
			t.Cleanup(func() {
				f.objects.Range(func(id, _ any) bool {
					_ = f.FinishDial(id.(ID), 0) // so that no end waits for the other to close
					_ = f.Close(id.(ID))
					return true
				})
				f.background.Wait()
			})
			test(f)
		})
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errOf[T any](_ T, err error) error { return err }

// expect checks that err has one of the errnos, or is nil if there are none.
func (f *fixture) expect(err error, errnos ...syscall.Errno) {
	f.Helper()
	for _, errno := range errnos {
		if err != nil && Errno(err) == errno {
			return
		}
	}
	if err != nil || len(errnos) > 0 {
		f.Fatalf("got the error %v, want %v", err, errnos)
	}
}

// listen returns a listener, and the address to dial.
func (f *fixture) listen() (ID, string) {
	l := must(f.Listen(f.listenOn, false))
	return l, f.dialAs + "://" + must(f.object(l)).(*listener).inner.Addr().String()
}

func (f *fixture) pair() (client, server ID) {
	l, address := f.listen()
	client = must(f.Dial(address, forever))
	return client, must(f.Accept(l, forever))
}

// fill writes to c until it has taken nothing for a while, and returns how much it took.
func (f *fixture) fill(c ID) (total int) {
	for p := make([]byte, 1<<20); ; {
		n, err := f.Write(c, p, 5*brief)
		if total += n; err != nil {
			f.expect(err, syscall.ETIMEDOUT)
			return total
		}
	}
}

// reset closes c as the death of its process would.
func (f *fixture) reset(c ID) {
	f.expect(must(f.conn(c)).stream.SetLinger(0))
	f.expect(f.Close(c))
}
