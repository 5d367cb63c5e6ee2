package iwarp

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/fabrictest"
)

func TestMain(m *testing.M) {
	startDevices()
	before := goleak.IgnoreCurrent()
	goleak.VerifyTestMain(withDevicesClosed{m, before}, before)
}

// withDevicesClosed runs the tests, and then gives the goroutines of a device time
// to end: hca keeps it open for longer than goleak waits.
type withDevicesClosed struct {
	*testing.M
	before goleak.Option
}

func (m withDevicesClosed) Run() int {
	status := m.M.Run()
	for end := time.Now().Add(fabrictest.Patience); status == 0 && goleak.Find(m.before) != nil && time.Now().Before(end); {
		time.Sleep(100 * time.Millisecond)
	}
	return status
}

const allRights = fabric.RemoteRead | fabric.RemoteWrite | fabric.RemoteAtomic

var (
	loopback = netip.MustParseAddrPort("127.0.0.1:0")
	options  = fabric.Options{SendDepth: 256, RecvDepth: 256, OwnDomain: true, AckTimeout: time.Second, Backlog: 8}
)

// A peer is the owner of an endpoint, of any transport.
type peer = fabrictest.End

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	return fabrictest.Receive(t, c, "answer")
}

// scramble fills b with bytes that depend on seed, and returns it.
func scramble(b []byte, seed int) []byte {
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(b)
	return b
}

func dial(t testing.TB, tr fabric.Transport, addr netip.AddrPort) *peer {
	t.Helper()
	e, err := tr.Dial(t.Context(), netip.AddrPort{}, addr, options)
	check(t, err)
	return fabrictest.NewEnd(t, e)
}

func accept(t testing.TB, l fabric.Listener) *peer {
	t.Helper()
	e, err := fabrictest.NextRequest(t, l).Open()
	check(t, err)
	p := fabrictest.NewEnd(t, e)
	check(t, await(t, p.StartHandshake(t.Context(), "welcome")).Err)
	return p
}

// join connects to l by way of addr.
func join(t testing.TB, tr fabric.Transport, addr netip.AddrPort, l fabric.Listener) (dialer, acceptor *peer) {
	t.Helper()
	dialer = dial(t, tr, addr)
	reply := dialer.StartHandshake(t.Context(), "hello")
	acceptor = accept(t, l)
	got := await(t, reply)
	check(t, got.Err)
	if len(got.Data) < 7 || string(got.Data[:7]) != "welcome" {
		t.Fatalf("the acceptor's private data is %q", got.Data)
	}
	return dialer, acceptor
}

func pair(t testing.TB, tr fabric.Transport) (dialer, acceptor *peer) {
	t.Helper()
	l := fabrictest.Listen(t, tr, loopback, options)
	return join(t, tr, l.Addr(), l)
}

// eachProvider runs test on a fresh pair for each way that frames can travel.
func eachProvider(t *testing.T, test func(t *testing.T, a, b *peer)) {
	for name, p := range map[string]fabric.Transport{
		"default":    Transport,
		"crc":        Provider{CRC: true, RTR: RTRWrite},
		"staged":     Provider{RTR: RTRRead, staged: true},
		"staged crc": Provider{CRC: true, staged: true},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := pair(t, p)
			test(t, a, b)
		})
	}
}
