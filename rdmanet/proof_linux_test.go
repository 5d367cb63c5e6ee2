package rdmanet_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
	"github.com/rdmanet/rdmanet/rdmanet"
)

// These tests show that "auto" serves only whom TCP would, and reaches only whom TCP would.

// oneSimulatedFabric puts "auto" and "rdma" on one simulated fabric.
func oneSimulatedFabric(t *testing.T) *sim.Network {
	network := sim.New(sim.Config{})
	autoOver(t, network)
	t.Cleanup(rdmanet.SetTransport("rdma", network))
	t.Cleanup(rdmanet.SetHeadStart(patience))
	return network
}

func addrPortOf(addr net.Addr) netip.AddrPort { return addr.(*net.TCPAddr).AddrPort() }

// expectNothingAccepted checks that ln has no connection waiting.
func expectNothingAccepted(t *testing.T, ln net.Listener) {
	t.Helper()
	setDeadline := ln.(interface{ SetDeadline(time.Time) error }).SetDeadline
	must(t, setDeadline(time.Now().Add(20*time.Millisecond)))
	_, err := ln.Accept()
	wantErr(t, err, os.ErrDeadlineExceeded)
	must(t, setDeadline(time.Time{}))
}

func TestAutoPrefersTheHolderOfTheTCPPortToAnRDMAListener(t *testing.T) {
	oneSimulatedFabric(t)
	address := "127.0.0.1:" + reservePort(t)
	service := listen(t, rdmanet.ListenConfig{}, "tcp", address)
	other := listen(t, rdmanet.ListenConfig{}, "rdma", address)
	for range 2 {
		client, reason := dialAuto(t, rdmanet.Dialer{}, address)
		if reason == nil || !strings.Contains(reason.Error(), "may be another program") {
			t.Fatalf("the reason for TCP is %v", reason)
		}
		exchange(t, accept(t, service), client)
		rdmanet.AgeFailures()
	}
	expectNoMore(t, service)
	expectNothingAccepted(t, other)

	must(t, service.Close())
	client, reason := dialAuto(t, rdmanet.Dialer{}, address)
	must(t, reason)
	exchange(t, client, accept(t, other))
}

// listenAsAnImpostor claims to be on "auto" at an address whose TCP port it does not hold.
func listenAsAnImpostor(t *testing.T, network *sim.Network, address netip.AddrPort) *engine.Listener {
	ln, err := engine.NewEngine(network, nil).Listen(address, engine.ListenConfig{Guarded: true})
	must(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	return ln
}

func TestAutoUsesTheConnectionOfAProofThatNobodyHolds(t *testing.T) {
	network := oneSimulatedFabric(t)
	service := tcp.listen(t, rdmanet.ListenConfig{})
	listenAsAnImpostor(t, network, addrPortOf(service.Addr()))
	client, reason := dialAuto(t, rdmanet.Dialer{}, service.Addr().String())
	wantErr(t, reason, engine.ErrNoProof)
	server := accept(t, service)
	exchange(t, server, client)
	must(t, client.Close())
	expectEOF(t, server)
	expectNoMore(t, service)
}

func TestAutoStartsAgainOnTCPIfTheSecretDoesNotComeBack(t *testing.T) {
	network := oneSimulatedFabric(t)
	service := tcp.listen(t, rdmanet.ListenConfig{})
	impostor := listenAsAnImpostor(t, network, addrPortOf(service.Addr()))
	var client net.Conn
	dialled := start(t, func() (err error) {
		client, err = rdmanet.Dial("auto", service.Addr().String())
		return err
	})

	// The impostor says that it holds the connection, but can only look at another.
	proof := accept(t, service)
	_, unrelated := tcp.pair(t)
	claim := impostor.ClaimTo(addrPortOf(proof.LocalAddr()), addrPortOf(proof.RemoteAddr()))
	go claim.Check(t.Context(), unrelated.(*net.TCPConn))
	_, err := io.ReadFull(proof, make([]byte, 1))
	must(t, err)
	must(t, impostor.Close())

	err = dialled()
	exchange(t, keep(t, client, err).(*net.TCPConn), accept(t, service))
}

func TestRDMADialerGivesAProofToo(t *testing.T) {
	network := oneSimulatedFabric(t)
	ln := listen(t, rdmanet.ListenConfig{}, "auto", "127.0.0.1:0")
	for _, cfg := range []rdmanet.Config{{}, {DisableSharing: true}} {
		exchange(t, dial(t, rdmanet.Dialer{Config: cfg}, "rdma", ln.Addr().String()), accept(t, ln))
	}
	expectNoMore(t, ln)

	closedOnTCP := netip.MustParseAddrPort("127.0.0.1:" + reservePort(t))
	listenAsAnImpostor(t, network, closedOnTCP)
	_, err := rdmanet.Dial("rdma", closedOnTCP.String())
	wantOpError(t, err, "dial", syscall.ECONNREFUSED)
	wantErr(t, err, engine.ErrNoProof)
}

func TestAProofPassesTCPConnectionsThatWaitForAccept(t *testing.T) {
	oneSimulatedFabric(t)
	ln := listen(t, rdmanet.ListenConfig{}, "auto", "127.0.0.1:0")
	clients := map[string]net.Conn{}
	for _, network := range []string{"tcp", "tcp", "tcp", "rdma", "tcp"} {
		c := dial(t, rdmanet.Dialer{}, network, ln.Addr().String())
		clients[c.LocalAddr().String()] = c
	}
	for range len(clients) {
		server := accept(t, ln)
		exchange(t, server, clients[server.RemoteAddr().String()])
	}
	expectNoMore(t, ln)
}

func TestCancelledDialsLeaveNoProofToAccept(t *testing.T) {
	cancelDials(t, func(dialAll func()) { dialAll() })
}

// cancelDials gives run a function that dials with timeouts which fall on every step of a
// proof. It then checks that the listener has nothing left to accept.
func cancelDials(t *testing.T, run func(dialAll func())) {
	oneSimulatedFabric(t)
	ln := listen(t, rdmanet.ListenConfig{}, "auto", "127.0.0.1:0")
	d := rdmanet.Dialer{Config: rdmanet.Config{DisableSharing: true}}
	run(func() {
		for i := range 200 {
			d.Timeout = time.Duration(1+i) * 5 * time.Microsecond
			client, err := d.Dial("rdma", ln.Addr().String())
			switch {
			case err == nil:
				server := accept(t, ln)
				exchange(t, client, server)
				must(t, errors.Join(client.Close(), server.Close()))
			case !errors.Is(err, syscall.EADDRINUSE): // which says that the host is out of source ports
				wantErr(t, err, context.DeadlineExceeded)
			}
		}
	})
	expectNoMore(t, ln)
}

func TestASlowProofDoesNotMarkTheHostAsSilent(t *testing.T) {
	network := oneSimulatedFabric(t)
	t.Cleanup(rdmanet.SetHeadStart(3 * time.Second))
	t.Cleanup(rdmanet.SetRetryAfter(time.Hour))
	service := tcp.listen(t, rdmanet.ListenConfig{})
	listenAsAnImpostor(t, network, addrPortOf(service.Addr()))
	var dials [8]func() error // all but one wait for the trunk of the first
	for i := range dials {
		dials[i] = start(t, func() error {
			c, err := rdmanet.Dial("auto", service.Addr().String())
			if err != nil {
				return err
			}
			return c.(*net.TCPConn).Close()
		})
	}
	for _, wait := range dials {
		must(t, wait())
		expectEOF(t, accept(t, service))
	}
	expectNoMore(t, service)

	t.Cleanup(rdmanet.SetHeadStart(patience))
	_, reason := dialAuto(t, rdmanet.Dialer{}, listen(t, rdmanet.ListenConfig{}, "auto", "127.0.0.1:0").Addr().String())
	must(t, reason)
}

// isFreeOnTCP reports whether a TCP connection could have addr as its source.
func isFreeOnTCP(t *testing.T, addr net.Addr) bool {
	t.Helper()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(t, err)
	defer syscall.Close(fd)
	from := addrPortOf(addr)
	err = syscall.Bind(fd, &syscall.SockaddrInet4{Addr: from.Addr().As4(), Port: int(from.Port())})
	if !errors.Is(err, syscall.EADDRINUSE) {
		must(t, err)
	}
	return err == nil
}
