package rdmanet_test

import (
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// freshProcessVariable is set in a test binary that runs one test alone.
const freshProcessVariable = "RDMANET_TEST_FRESH_PROCESS"

func TestAShortageOfDescriptorsIsNotRemembered(t *testing.T) {
	if rdmaAddr == "" {
		t.Skip("this test needs a device")
	}
	if os.Getenv(freshProcessVariable) == "" {
		runAlone(t, nil, freshProcessVariable+"=1")
		return
	}
	tcp.listen(t, rdmanet.ListenConfig{}) // Go itself cannot start its netpoller without descriptors
	var ln net.Listener
	withEverMoreDescriptors(t, func() (err error) {
		ln, err = rdmanet.Listen(rdma.network, net.JoinHostPort(rdma.host, "0"))
		return err
	})
	defer ln.Close()
	var client net.Conn
	withEverMoreDescriptors(t, func() (err error) {
		client, err = rdmanet.Dial(rdma.network, ln.Addr().String())
		return err
	})
	exchange(t, keep(t, client, nil), accept(t, ln))
}

// withEverMoreDescriptors calls f with no free descriptor, and then with more each time,
// until it succeeds. In the lab that is one more, so that each step of f fails once. The
// model NIC aborts if it lacks descriptors of its own, so there the second try has plenty.
func withEverMoreDescriptors(t *testing.T, f func() error) {
	t.Helper()
	const plenty = 256
	step := uint64(plenty)
	if inLab {
		step = 1
	}
	var old syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &old))
	defer func() { must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &old)) }()
	lowestFree, err := syscall.Dup(0)
	must(t, err)
	must(t, syscall.Close(lowestFree))
	for free := uint64(0); free <= plenty; free += step {
		must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: uint64(lowestFree) + free, Max: old.Max}))
		if err = f(); err == nil {
			return
		}
	}
	t.Fatalf("it still fails with %d free descriptors: %v", plenty, err)
}
