package rdmanet_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// These tests break the model NIC under connections that must carry on. This process
// listens, and another dials and echoes.

// An outage is a fault of the first card, and what it should do to a connection.
type outage struct {
	network       string
	fault, repair string // events; without repair, the fault passes by itself or lasts
	at            string // "dialer", "listener" or "both"
	meanwhile     string // the path until the repair, or empty if there is none
}

var outages = []outage{
	{"rdma", "port-down", "port-up", "both", ""},
	{"rdma", "port-down", "port-up", "listener", ""},
	{"rdma", "path-down", "path-up", "dialer", ""},
	{"rdma", "overrun", "", "both", "model0"},
	{"rdma", "overrun", "", "listener", "model0"},
	{"rdma", "qp-error", "", "dialer", "model0"},
	{"rdma", "remove", "", "both", "model1"},
	{"rdma", "remove", "", "listener", "model1"},
	{"rdma", "port-down", "", "dialer", "model1"},
	{"rdma", "path-down", "", "both", "model1"},
	{"auto", "qp-error", "", "listener", "model0"},
	{"auto", "remove", "add", "both", "tcp"},
	{"auto", "remove", "add", "listener", "tcp"},
	{"auto", "port-down", "port-up", "listener", "tcp"},
	{"auto", "path-down", "path-up", "dialer", "tcp"},
	{"auto", "port-down", "", "listener", "model1"},
	{"verbs", "overrun", "", "dialer", "model0"},
	{"verbs", "remove", "add", "both", "tcp"},
	{"verbs", "port-down", "port-up", "listener", "tcp"},
	{"verbs", "path-down", "path-up", "both", "tcp"},
	{"verbs", "remove", "", "both", "model1"},
	{"verbs", "path-down", "", "both", "model1"},
}

func (o outage) String() string {
	return strings.Join([]string{o.network, o.fault, o.at, o.meanwhile}, "_")
}

// environment returns the variables of the fabric that o needs.
func (o outage) environment() []string {
	if o.meanwhile == "model1" {
		return []string{"MODELNIC_CARDS=2"}
	}
	return []string{"MODELNIC_CARDS=1"}
}

// suitsThisRun spreads the outages over the runs of the suite. One without a profile has them all.
func (o outage) suitsThisRun() bool {
	if os.Getenv("MODELNIC_LINK") != "" {
		return o.network == rdmaNetwork && o.meanwhile != "model1"
	}
	return os.Getenv(ownFabricVariable) != "" || os.Getenv("MODELNIC_CARD") == "" || o.network == rdmaNetwork
}

// connect returns a connection on the first card to a process that plays a role. The
// listener is closed, since its trunks must recover without it.
func (o outage) connect(t testing.TB, cfg rdmanet.Config, role string, arg int) (*rdmanet.Conn, *exec.Cmd) {
	t.Helper()
	ln := listen(t, rdmanet.ListenConfig{Config: cfg}, o.network, rdmaAddr+":0")
	defer ln.Close()
	for { // verbs spreads its trunks over the cards
		peer := spawn(t, o.network+"://"+ln.Addr().String(), role, arg)
		c := accept(t, ln).(*rdmanet.Conn)
		if c.Stats().Path == "model0" {
			return c, peer
		}
		must(t, peer.Process.Kill())
	}
}

func (o outage) raise(t testing.TB, event string, dialer *exec.Cmd) {
	t.Helper()
	args := []string{event}
	switch o.at {
	case "dialer":
		args = append(args, strconv.Itoa(dialer.Process.Pid))
	case "listener":
		args = append(args, strconv.Itoa(os.Getpid()))
	}
	must(t, raiseCardEvent(args...))
}

// inflict takes c through o. After each step it calls flows, if traffic should.
func (o outage) inflict(t testing.TB, c *rdmanet.Conn, dialer *exec.Cmd, flows func()) {
	t.Helper()
	before := c.Stats()
	o.raise(t, o.fault, dialer)
	awaitPath(t, c, o.meanwhile, before.LinkLosses+1)
	if o.meanwhile != "" {
		flows()
	}
	if o.repair != "" {
		o.raise(t, o.repair, dialer)
		awaitPath(t, c, "model0", before.LinkLosses+1)
		flows()
	}
}

func awaitPath(t testing.TB, c *rdmanet.Conn, path string, losses uint64) {
	t.Helper()
	eventually(t, func() error {
		if state, err := c.PeerState(); state == rdmanet.PeerFailed {
			t.Fatal(err)
		}
		if s := c.Stats(); s.Path != path || s.LinkLosses < losses {
			return fmt.Errorf("the path is %q after %d losses, want %q after %d", s.Path, s.LinkLosses, path, losses)
		}
		return nil
	})
}

// A conversation sends pieces of many sizes to a peer that echoes, and checks each echo.
type conversation struct {
	t       testing.TB
	rounds  atomic.Int64
	stopped atomic.Bool
	failure atomic.Pointer[error]
	wait    func() error
}

func converse(t testing.TB, c net.Conn) *conversation {
	v := &conversation{t: t}
	v.wait = start(t, func() error {
		source, rng := patternReader(), rand.New(rand.NewPCG(1, 2))
		sent, got := make([]byte, 256<<10), make([]byte, 256<<10)
		for ; !v.stopped.Load(); time.Sleep(time.Millisecond) {
			n := 1 + rng.IntN(1<<rng.IntN(19))
			_, _ = source.Read(sent[:n])
			_, err := c.Write(sent[:n])
			if err == nil {
				_, err = io.ReadFull(c, got[:n])
			}
			if err == nil && !bytes.Equal(sent[:n], got[:n]) {
				err = errors.New("the echo is not what was sent")
			}
			if err != nil {
				v.failure.Store(&err)
				return err
			}
			v.rounds.Add(1)
		}
		return nil
	})
	v.flows()
	return v
}

// flows waits for some more rounds.
func (v *conversation) flows() {
	v.t.Helper()
	want := v.rounds.Load() + 20
	eventually(v.t, func() error {
		if err := v.failure.Load(); err != nil {
			v.t.Fatal(*err)
		}
		if v.rounds.Load() < want {
			return errors.New("no traffic flows")
		}
		return nil
	})
}

func (v *conversation) end() {
	v.t.Helper()
	v.stopped.Store(true)
	must(v.t, v.wait())
}

// duringEach runs test on a fabric of its own for each outage that suits this run.
func duringEach(t *testing.T, list []outage, test func(*testing.T, outage)) {
	t.Parallel()
	for _, o := range list {
		if o.suitsThisRun() {
			t.Run(o.String(), func(t *testing.T) {
				onOwnFabric(t, func() { test(t, o) }, append(o.environment(), "RDMANET=acktimeout=20ms")...)
			})
		}
	}
}

func TestConnectionOutlivesAnOutage(t *testing.T) {
	duringEach(t, outages, func(t *testing.T, o outage) {
		c, dialer := o.connect(t, rdmanet.Config{}, "echo", 0)
		talk := converse(t, c)
		if o.inflict(t, c, dialer, talk.flows); o.meanwhile != "model1" { // which leaves the first card
			o.inflict(t, c, dialer, talk.flows)
		}
		talk.end()
		must(t, c.Shutdown(testContext(t)))
		must(t, dialer.Wait())
		eventually(t, func() error {
			if m := rdmanet.ReadMetrics(); m.Trunks > 0 || m.PinnedBytes > 0 {
				return fmt.Errorf("%d trunks and %d pinned bytes are left", m.Trunks, m.PinnedBytes)
			}
			return nil
		})
	})
}

func TestRemoteMemoryOutlivesAnOutage(t *testing.T) {
	const size = 1 << 20
	duringEach(t, []outage{
		{"rdma", "overrun", "", "both", "model0"},
		{"rdma", "remove", "", "both", "model1"},
		{"verbs", "remove", "add", "both", "tcp"},
	}, func(t *testing.T, o outage) {
		c, dialer := o.connect(t, peerConfig, "export", size)
		remote := importNext(t, c)
		readAll := func() { expect(t, io.NewSectionReader(remote, 0, size), pattern(size)) }
		var stopped atomic.Bool
		reading := start(t, func() (err error) {
			for buf := make([]byte, size); err == nil && !stopped.Load(); time.Sleep(time.Millisecond) {
				_, err = remote.ReadAt(buf, 0)
			}
			return err
		})
		o.inflict(t, c, dialer, readAll)
		stopped.Store(true)
		must(t, reading())
		must(t, c.Close())
		must(t, dialer.Wait())
	})
}

func TestAutoListenerOutlivesItsCard(t *testing.T) {
	duringEach(t, []outage{{"auto", "remove", "add", "both", "tcp"}}, func(t *testing.T, o outage) {
		t.Cleanup(rdmanet.SetHeadStart(patience))
		ln := listen(t, rdmanet.ListenConfig{}, "auto", rdmaAddr+":0")
		waiting := dial(t, rdmanet.Dialer{}, "auto", ln.Addr().String()).(*rdmanet.Conn)
		o.inflict(t, waiting, nil, func() {})
		exchange(t, waiting, accept(t, ln))
		var client net.Conn
		eventually(t, func() (err error) {
			client, err = (&rdmanet.Dialer{Config: rdmanet.Config{DisableSharing: true}}).Dial("rdma", ln.Addr().String())
			return err
		})
		exchange(t, keep(t, client, nil), accept(t, ln))
	})
}

func TestPeerThatDiesWhileOnTCPIsAReset(t *testing.T) {
	duringEach(t, []outage{{"auto", "remove", "", "both", "tcp"}, {"verbs", "remove", "", "both", "tcp"}}, func(t *testing.T, o outage) {
		c, dialer := o.connect(t, rdmanet.Config{}, "write-and-die", 200_000)
		o.inflict(t, c, dialer, func() {})
		write(t, c, []byte{1})
		got, err := io.ReadAll(c)
		wantOpError(t, err, "read", syscall.ECONNRESET)
		expect(t, bytes.NewReader(got), pattern(200_000))
	})
}

func init() {
	roles["write-and-die"] = func(c *rdmanet.Conn, size int) error {
		_, err := c.Read(make([]byte, 1))
		if err == nil {
			_, err = c.Write(pattern(size))
		}
		return err
	}
}

// BenchmarkRecovery measures, with the default settings, how long an echo waits after each outage's
// fault, or after its repair if no path is left. Each needs a new fabric, which
// scripts/bench-recovery makes. Outside one, this only lists their names.
func BenchmarkRecovery(b *testing.B) {
	for _, o := range outages {
		if _, err := os.Stat(modelEventScript); err != nil {
			fmt.Println(o)
			continue
		}
		b.Run(o.String(), func(b *testing.B) {
			c, dialer := o.connect(b, rdmanet.Config{}, "echo", 0)
			var last, longest atomic.Int64 // as times since began
			began := time.Now()
			go func() {
				for buf := []byte{0}; ; time.Sleep(time.Millisecond) {
					if _, err := c.Write(buf); err != nil {
						return
					}
					if _, err := c.Read(buf); err != nil {
						return
					}
					now := int64(time.Since(began))
					longest.Store(max(longest.Load(), now-last.Swap(now)))
				}
			}()
			letBlock()
			o.raise(b, o.fault, dialer)
			awaitPath(b, c, o.meanwhile, 1)
			if o.meanwhile != "" {
				letBlock()
				b.ReportMetric(float64(longest.Load())/1e6, "ms-without-echo")
			}
			if o.repair != "" {
				time.Sleep(5 * time.Second)
				o.raise(b, o.repair, dialer)
				repaired := time.Now()
				awaitPath(b, c, "model0", 1)
				b.ReportMetric(float64(time.Since(repaired))/1e6, "ms-back-on-card")
			}
			b.ReportMetric(0, "ns/op")
			must(b, dialer.Process.Kill())
		})
	}
}
