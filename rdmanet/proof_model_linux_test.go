package rdmanet_test

import (
	"errors"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// These tests change the host that "auto" runs on, which is a network namespace of their own.

// onOwnAutoHost runs test on a fabric of its own. The card makes no difference, so it runs with one only.
func onOwnAutoHost(t *testing.T, test func()) {
	if os.Getenv(ownFabricVariable) == "" && (os.Getenv("MODELNIC_CARD") != "" || !onRDMACM) {
		t.Skip("this test runs on the model NIC without a profile")
	}
	onOwnFabric(t, func() {
		t.Cleanup(rdmanet.SetHeadStart(patience))
		test()
	})
}

// visit makes one connection to ln, which must use RDMA, and closes it.
func visit(t *testing.T, network string, ln net.Listener) error {
	t.Helper()
	client, err := rdmanet.DialTimeout(network, ln.Addr().String(), patience)
	if err != nil {
		return err
	}
	server := accept(t, ln)
	exchange(t, server, client.(*rdmanet.Conn))
	return errors.Join(client.Close(), server.Close())
}

// With few source ports, a proof often has the port of one that was reset just before.
func TestProofsFromOnePortAreToldApart(t *testing.T) {
	onOwnAutoHost(t, func() {
		const usual = "32768 60999"
		cancelDials(t, func(dialAll func()) {
			shell(t, "echo 50000 50040 >/proc/sys/net/ipv4/ip_local_port_range")
			for range 10 {
				dialAll()
			}
			shell(t, "echo "+usual+" >/proc/sys/net/ipv4/ip_local_port_range")
		})
	})
}

func TestAutoObeysTheFirewall(t *testing.T) {
	onOwnAutoHost(t, func() {
		closing, open := listen(t, rdmanet.ListenConfig{}, "auto", rdmaAddr+":0"), listen(t, rdmanet.ListenConfig{}, "auto", rdmaAddr+":0")
		closePort := func() {
			shell(t, `nft 'add table inet filter; add chain inet filter input { type filter hook input priority 0; };
				add rule inet filter input tcp dport `+portOf(closing)+` tcp flags & (syn | ack) == syn reject with tcp reset'`)
		}
		closePort()
		wantErr(t, visit(t, "auto", closing), syscall.ECONNREFUSED)
		wantErr(t, visit(t, "rdma", closing), syscall.ECONNREFUSED)
		shell(t, "nft flush ruleset")

		// The lasting connections keep their trunks. As on TCP, a later rule does not end them.
		client, server := dial(t, rdmanet.Dialer{}, "auto", closing.Addr().String()).(*rdmanet.Conn), accept(t, closing)
		unvisited := listen(t, rdmanet.ListenConfig{}, "auto", rdmaAddr+":0")
		exchange(t, dial(t, rdmanet.Dialer{}, "auto", unvisited.Addr().String()), accept(t, unvisited))
		closePort()
		for end := time.Now().Add(10 * time.Second); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
			must(t, visit(t, "auto", open))
			if err := visit(t, "auto", closing); err != nil {
				wantErr(t, err, syscall.ECONNREFUSED)
			}
		}
		wantErr(t, visit(t, "auto", closing), syscall.ECONNREFUSED)
		exchange(t, client, server)
		must(t, visit(t, "auto", unvisited))
		for _, ln := range []net.Listener{closing, open, unvisited} {
			expectNothingAccepted(t, ln)
		}
	})
}

func TestAutoGivesNoTwoConnectionsTheSameAddresses(t *testing.T) {
	onOwnAutoHost(t, func() {
		// The second range has all the ports that the listener gives to streams.
		for _, ports := range []string{"32768 33767", "1024 32767"} {
			must(t, os.WriteFile("/proc/sys/net/ipv4/ip_local_port_range", []byte(ports), 0))
			ln, seen := listen(t, rdmanet.ListenConfig{}, "auto", rdmaAddr+":0"), map[string]bool{}
			var stream net.Conn
			for range 200 {
				dial(t, rdmanet.Dialer{}, "tcp", ln.Addr().String())
				stream = dial(t, rdmanet.Dialer{}, "auto", ln.Addr().String()).(*rdmanet.Conn)
				seen[accept(t, ln).RemoteAddr().String()], seen[accept(t, ln).RemoteAddr().String()] = true, true
			}
			if len(seen) != 400 {
				t.Errorf("with the ports %s, 400 connections come from %d addresses", ports, len(seen))
			}
			if free, want := isFreeOnTCP(t, stream.LocalAddr()), ports == "32768 33767"; free != want {
				t.Errorf("with the ports %s, that %v is free is %v", ports, stream.LocalAddr(), free)
			}
			must(t, stream.Close())
			if !isFreeOnTCP(t, stream.LocalAddr()) {
				t.Errorf("%v is not free after Close", stream.LocalAddr())
			}
		}
	})
}

func TestAutoReservesTheSourcePortThatADialNames(t *testing.T) {
	onOwnAutoHost(t, func() {
		ln := listen(t, rdmanet.ListenConfig{}, "auto", rdmaAddr+":0")
		from := &net.TCPAddr{IP: net.ParseIP(rdmaAddr), Port: 7000}
		client := dial(t, rdmanet.Dialer{LocalAddr: from}, "auto", ln.Addr().String()).(*rdmanet.Conn)
		if got := accept(t, ln).RemoteAddr(); got.String() != from.String() || isFreeOnTCP(t, client.LocalAddr()) {
			t.Errorf("the connection comes from %v, or TCP could use that address too", got)
		}
	})
}

func TestAutoListenerGainsRDMAWhenTheLinkComesUp(t *testing.T) {
	onOwnAutoHost(t, func() {
		must(t, raiseCardEvent("port-down"))
		shell(t, "ip address flush dev model0; ip link set model0 down")
		ln := listen(t, rdmanet.ListenConfig{}, "auto", ":0")
		exchange(t, dial(t, rdmanet.Dialer{}, "auto", "127.0.0.1:"+portOf(ln)).(*net.TCPConn), accept(t, ln))
		var server net.Conn
		accepted := start(t, func() (err error) {
			server, err = ln.Accept()
			return err
		})

		shell(t, "ip link set model0 up; ip address add "+rdmaAddr+"/24 dev model0")
		must(t, raiseCardEvent("port-up"))
		var client net.Conn
		eventually(t, func() (err error) {
			client, err = rdmanet.Dial("rdma", rdmaAddr+":"+portOf(ln))
			return err
		})
		err := accepted()
		exchange(t, keep(t, client, nil), keep(t, server, err))
	})
}
