package rdmanet_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/rdmanet"
)

func needLab(t *testing.T) {
	if !inLab {
		t.Skip("this test breaks its host; scripts/test runs it in a lab guest")
	}
}

func shell(t testing.TB, line string) string {
	t.Helper()
	out, err := exec.Command("bash", "-ec", line).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, out)
	}
	return string(out)
}

func TestLabDeviceRemoval(t *testing.T) {
	needLab(t)
	t.Cleanup(rdmanet.SetEnvironment("outage=off"))
	ln := rdma.listen(t, rdmanet.ListenConfig{})
	a, _ := rdma.pair(t)
	b, _ := rdma.pair(t)
	rdma.share(t, newRegion(t, 4096), allRights)
	dial(t, rdmanet.Dialer{}, rdmaNetwork, rdma.listen(t, rdmanet.ListenConfig{}).Addr().String()) // never accepted
	waits := map[string]func() error{
		"read":  startRead(t, a),
		"write": startWrite(t, b, make([]byte, 64<<20)),
	}
	if onRDMACM { // a listener on verbs holds no device
		waits["accept"] = start(t, func() error { _, err := ln.Accept(); return err })
	}

	// Close must not return nil if these bytes are lost on the way. Whether they are depends
	// on the driver: rxe may hand its own host's packets over without the network.
	c, peer := rdma.pair(t)
	shell(t, "for link in lo eth0; do tc qdisc replace dev $link root netem loss 100%; done")
	write(t, c, pattern(4000))
	letBlock()
	device := rdmanet.InfoOf(a).Device
	shell(t, "timeout 30 rdma link delete "+device)
	shell(t, "for link in lo eth0; do tc qdisc delete dev $link root; done")
	for op, wait := range waits {
		wantOpError(t, wait(), op, syscall.ENODEV)
	}
	arrived, err := io.ReadAll(peer)
	wantOpError(t, err, "read", syscall.ENODEV)
	if err = c.Close(); len(arrived) < 4000 {
		wantErr(t, err, engine.ErrUnconfirmed)
		wantOpError(t, err, "close", syscall.ENODEV)
	}
	_, err = rdmanet.Dial(rdmaNetwork, ln.Addr().String())
	wantErr(t, err, rdmanet.ErrUnavailable)

	shell(t, fmt.Sprintf("rdma link add %s type %s netdev eth0", device, device[:3]))
	eventually(t, func() error {
		if onRDMACM {
			return rdmanet.Available()
		}
		_, err := cm.DevicesForVerbs()
		return err
	})
	a, b = rdma.pair(t)
	exchange(t, a, b)
}

// asUser runs the calling test again, as an ordinary user with a limit on
// locked memory. It reports whether this is that run.
func asUser(t *testing.T, limitKiB int) bool {
	needLab(t)
	if os.Getuid() != 0 {
		return true
	}
	self, err := os.Executable()
	must(t, err)
	t.Log(shell(t, fmt.Sprintf(`chmod a+rw /dev/infiniband/*; cp %q %[2]q; cd /; ulimit -l %d
		setpriv --reuid 1000 --regid 1000 --clear-groups %[2]q -test.v -test.run '^%[4]s$'; rm %[2]q`,
		self, filepath.Join(os.TempDir(), "user.test"), limitKiB, t.Name())))
	return false
}

func TestLabUsualMemlockLimit(t *testing.T) {
	if !asUser(t, 8192) {
		return
	}
	ln := rdma.listen(t, rdmanet.ListenConfig{})
	served := start(t, func() error {
		return http.Serve(ln, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(pattern(1 << 20)) }))
	})
	get := func(c net.Conn) {
		use := func(context.Context, string, string) (net.Conn, error) { return c, nil }
		client := http.Client{Transport: &http.Transport{DialContext: use}}
		resp, err := client.Get("http://lab/")
		must(t, err)
		expect(t, resp.Body, pattern(1<<20))
		must(t, resp.Body.Close())
	}

	// Busy connections take all that growth may have, and keep it.
	for range 3 {
		a, b := rdma.pair(t)
		go func() { _, _ = io.Copy(io.Discard, b) }()
		go func() {
			for data := make([]byte, 256<<10); ; time.Sleep(50 * time.Millisecond) {
				if _, err := a.Write(data); err != nil {
					return
				}
			}
		}()
	}
	var conns []net.Conn
	unshared := rdmanet.Dialer{Config: rdmanet.Config{DisableSharing: true}}
	c, err := unshared.Dial(rdmaNetwork, ln.Addr().String())
	for ; err == nil; c, err = unshared.Dial(rdmaNetwork, ln.Addr().String()) {
		conns = append(conns, c)
	}
	t.Logf("%d connection ends, and then: %v", 2*(3+len(conns)), err)
	if 2*(3+len(conns)) < 100 || !strings.Contains(err.Error(), "locked memory") {
		t.Error("that is too few, or the wrong reason")
	}
	get(conns[0])
	for _, c := range conns[1:10] {
		must(t, c.Close())
	}
	eventually(t, func() error { c, err = unshared.Dial(rdmaNetwork, ln.Addr().String()); return err })
	get(c)
	must(t, ln.Close())
	wantErr(t, served(), net.ErrClosed)
}

func TestLabTinyMemlockLimit(t *testing.T) {
	if !asUser(t, 64) {
		return
	}
	// One end fits, so a process can talk to another.
	ln := rdma.listen(t, rdmanet.ListenConfig{})
	rdma.spawn(t, ln, "echo", 0)
	c := accept(t, ln)
	wait := startWrite(t, c, pattern(1<<20))
	expect(t, c, pattern(1<<20))
	must(t, wait())

	_, err := rdmanet.Dial(rdmaNetwork, ln.Addr().String())
	for _, want := range []string{"locked memory", "64 KiB", "ulimit -l"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v does not mention %q", err, want)
		}
	}
}
