package rdmanet_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
	"weak"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// These tests are for what only the network "verbs" does.

func needVerbs(t *testing.T) {
	if rdmaAddr == "" || rdmaNetwork != "verbs" {
		t.Skip("set RDMANET_TEST_NETWORK=verbs and RDMANET_TEST_ADDR")
	}
}

// needModelInfiniBand is for tests of the model's three ports. The second has a smaller
// MTU than the first, and the third is on another switch.
func needModelInfiniBand(t *testing.T) {
	if needVerbs(t); os.Getenv("MODELNIC_LINK") == "" {
		t.Skip("this test needs the model NIC's InfiniBand mode; scripts/test runs it there")
	}
}

func onDevice(device string) rdmanet.Config {
	return rdmanet.Config{Device: device, AckTimeout: 10 * time.Millisecond}
}

func wantParts(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("%v lacks %q", err, part)
		}
	}
}

func TestVerbsIsRefusedOnIWARP(t *testing.T) {
	if rdmaAddr == "" || !rdma.isIWARP(t) {
		t.Skip("RDMANET_TEST_ADDR does not name an iWARP device")
	}
	_, listenErr := rdmanet.Listen("verbs", "127.0.0.1:0")
	_, dialErr := rdmanet.Dial("verbs", "127.0.0.1:1")
	for _, err := range []error{listenErr, dialErr} {
		wantErr(t, err, rdmanet.ErrUnavailable)
		wantParts(t, err, "iWARP", "rdma://")
	}
}

func TestVerbsDeviceThatIsMalformed(t *testing.T) {
	_, listenErr := (&rdmanet.ListenConfig{Config: onDevice("mlx5_0:one")}).Listen(t.Context(), "verbs", "127.0.0.1:0")
	_, dialErr := (&rdmanet.Dialer{Config: onDevice("mlx5_0:one")}).Dial("verbs", "127.0.0.1:1")
	wantParts(t, listenErr, `Config.Device is "mlx5_0:one"`, "mlx5_1:1")
	wantParts(t, dialErr, `Config.Device is "mlx5_0:one"`, "mlx5_1:1")
}

func TestVerbsDeviceFromTheEnvironment(t *testing.T) {
	needVerbs(t)
	client, _ := rdma.pair(t)
	device := rdmanet.InfoOf(client).Device
	defer rdmanet.SetEnvironment("device=absent0:2")()
	_, err := rdmanet.Listen("verbs", "127.0.0.1:0")
	wantErr(t, err, rdmanet.ErrUnavailable)
	wantParts(t, err, "absent0:2", device+"/1")
	a, b := rdma.pairWith(t, rdmanet.Config{Device: strings.ToUpper(device) + "/1"})
	exchange(t, a, b)
}

func TestVerbsBetweenPortsOfDifferentMTUs(t *testing.T) {
	needModelInfiniBand(t)
	for _, ports := range [][2]string{{"model0:1", "model0:2"}, {"model0:2", "model0:1"}} {
		ln := rdma.listen(t, rdmanet.ListenConfig{Config: onDevice(ports[0])})
		exchange(t, dial(t, rdmanet.Dialer{Config: onDevice(ports[1])}, "verbs", ln.Addr().String()), accept(t, ln))
	}
}

func TestVerbsDialFailsIfNothingCrosses(t *testing.T) {
	needModelInfiniBand(t)
	ln := rdma.listen(t, rdmanet.ListenConfig{Config: onDevice("model0:3")})
	d := rdmanet.Dialer{Config: onDevice("model0:1,model0:2")}
	_, err := d.Dial("verbs", ln.Addr().String())
	wantOpError(t, err, "dial", syscall.EHOSTUNREACH)
	wantErr(t, err, rdmanet.ErrUnavailable)
	wantParts(t, err, "this host's model0/1 (InfiniBand, LID 7", "this host's model0/2 (InfiniBand, LID 9", "the peer's model0/3 (InfiniBand, LID 11")

	// A dial that is cut short while it waits for the fabric ends as any other does.
	d.AckTimeout, d.Timeout = time.Minute, 200*time.Millisecond
	_, err = d.Dial("verbs", ln.Addr().String())
	if wantOpError(t, err, "dial", context.DeadlineExceeded); !os.IsTimeout(err) {
		t.Errorf("%v is no timeout", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer time.AfterFunc(200*time.Millisecond, cancel).Stop()
	d.Timeout = 0
	_, err = d.DialContext(ctx, "verbs", ln.Addr().String())
	wantOpError(t, err, "dial", context.Canceled)

	// Accept has seen none of those.
	exchange(t, dial(t, rdmanet.Dialer{}, "verbs", ln.Addr().String()), accept(t, ln))
}

// Spreading leads one of the dials to the port that cannot reach the listener.
func TestVerbsDialTriesAnotherPort(t *testing.T) {
	needModelInfiniBand(t)
	ln := rdma.listen(t, rdmanet.ListenConfig{Config: onDevice("model0:2")})
	before := rdmanet.ReadMetrics().Refused
	for range 4 {
		exchange(t, dial(t, rdmanet.Dialer{Config: onDevice("model0:1,model0:3")}, "verbs", ln.Addr().String()), accept(t, ln))
	}
	if failed := rdmanet.ReadMetrics().Refused - before; failed > 1 {
		t.Errorf("%d attempts took a path that had failed", failed-1)
	}
}

func TestVerbsStrangersPinNothingAndHoldUpNobody(t *testing.T) {
	needVerbs(t)
	ln := rdma.listen(t, rdmanet.ListenConfig{Backlog: 1})
	before := rdmanet.ReadMetrics()
	for _, says := range []string{"", "RDM", "RDMV\x01\x01\x00\x00", "RDMV\x01\x01\x00\x00RDMV\x01\x03\x01\x00"} {
		for range 25 {
			write(t, dial(t, rdmanet.Dialer{}, "tcp", ln.Addr().String()), []byte(says))
		}
	}
	foreign := dial(t, rdmanet.Dialer{}, "tcp", ln.Addr().String())
	write(t, foreign, []byte("PING\n"))
	expectEOF(t, foreign)
	if after := rdmanet.ReadMetrics(); after.PinnedBytes > before.PinnedBytes || after.Open > before.Open {
		t.Errorf("%+v before, and %+v after", before, after)
	}
	exchange(t, dial(t, rdmanet.Dialer{}, "verbs", ln.Addr().String()), accept(t, ln))
}

func TestVerbsAndOtherNetworksTellEachOtherApart(t *testing.T) {
	needVerbs(t)
	web := tcp.listen(t, rdmanet.ListenConfig{})
	go serve(web, func(c net.Conn) {
		_, _ = io.WriteString(c, "\x1b[2JHTTP/1.1 400\r\n")
		_, _ = io.Copy(io.Discard, c)
	})
	for _, ln := range []net.Listener{web, soft.listen(t, rdmanet.ListenConfig{})} {
		_, err := rdmanet.DialTimeout("verbs", ln.Addr().String(), patience)
		wantOpError(t, err, "dial", syscall.EPROTO, syscall.ECONNREFUSED)
		wantParts(t, err, "not rdmanet on the network verbs")
	}
}

// The dialer asks for a loopback address, and the listener sees another.
func TestVerbsThroughAPortForward(t *testing.T) {
	needVerbs(t)
	ln, front := rdma.listen(t, rdmanet.ListenConfig{}), tcp.listen(t, rdmanet.ListenConfig{})
	legs := make(chan [2]net.Conn, 1)
	go serve(front, func(c net.Conn) {
		if back, err := net.Dial("tcp", ln.Addr().String()); err == nil {
			legs <- [2]net.Conn{c, back}
			go func() { _, _ = io.Copy(c, back) }()
			_, _ = io.Copy(back, c)
		}
	})
	client, server := dial(t, rdmanet.Dialer{}, "verbs", front.Addr().String()), accept(t, ln)
	exchange(t, client, server)
	write(t, client, pattern(1000))
	expect(t, server, pattern(500))

	// The end of the meeting ends the connection, after the bytes that have arrived.
	both := <-legs
	must(t, errors.Join(both[0].Close(), both[1].Close()))
	rest, err := io.ReadAll(server)
	wantOpError(t, err, "read", syscall.ECONNRESET)
	expect(t, bytes.NewReader(rest), pattern(1000)[500:])
	wantOpError(t, startRead(t, client)(), "read", syscall.ECONNRESET)
}

// In a program built by rdmago, a value of the context refers to the connection.
func TestVerbsConnectionLetsGoOfItsContext(t *testing.T) {
	needVerbs(t)
	type key struct{}
	ln, value := rdma.listen(t, rdmanet.ListenConfig{}), new([64]byte)
	held := weak.Make(value)
	c, err := new(rdmanet.Dialer).DialContext(context.WithValue(context.Background(), key{}, value), "verbs", ln.Addr().String())
	keep(t, c, err)
	eventually(t, func() error {
		if runtime.GC(); held.Value() != nil {
			return errors.New("the context is still reachable")
		}
		return nil
	})
}
