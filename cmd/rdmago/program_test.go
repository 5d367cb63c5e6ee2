//go:build linux && cgo && !race

package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestPackageNet(t *testing.T) { testPackageNet(t) }

func TestPackageNetWithRaceDetector(t *testing.T) {
	slow(t)
	testPackageNet(t, "-race")
}

// testPackageNet runs the tests in testdata/behaviour.
func testPackageNet(t *testing.T, flags ...string) {
	program := filepath.Join(t.TempDir(), "behaviour")
	shell{T: t}.run("rdmago", append([]string{"test", "-c", "-o", program, "./testdata/behaviour"}, flags...)...)

	type run struct{ rdmanet, want, test, addresses string }
	port := freePort(t)
	runs := []run{
		{"network=tcp", "tcp", "", ""},
		{" Network = SOFT, ", "soft", "", ""},
		{"network=soft,only=192.0.2.200", "tcp", "", ""},
		{"network=soft,only=127.0.0.2", "soft", "Only", "127.0.0.2:0 127.0.0.1:0"},
		{"network=soft,only=192.0.2.200,only=" + port, "soft", "Only", "127.0.0.1" + port + " 127.0.0.1:0"},
		{"", "", "Fallback", ""},
		{"network=soft", "", "NoSharing", ""},
		{"network=fast", "", "BadSetting", ""},
		{"transport=tcp", "", "BadSetting", ""},
	}
	if onDevice {
		runs = []run{
			{"", "rdma", "", ""},
			{"network=rdma", "rdma", "", ""},
			{"network=verbs", "verbs", "", ""},
			{"network=verbs,only=127.0.0.2", "verbs", "Only", "127.0.0.2:0 127.0.0.1:0"},
			{"only=" + port, "rdma", "Only", "127.0.0.1" + port + " 127.0.0.1:0"},
			{"network=rdma,only=192.0.2.0/24", "", "WildcardServesTCP", ""},
			{"", "", "MD5Key", ""},
			{"", "", "DeferredAccept", ""},
			{"", "", "Fallback", ""},
			{"", "", "Handover", ""},
			{"", "", "CloseOfAListenerInBlockingMode", ""},
			{"", "", "SocketActivation", ""},
			{"network=rdma", "", "SocketActivation", ""},
			{"", "", "Workers", port},
			{"", "", "UpgradesUnderLoad", ""},
			{"network=rdma", "", "NoSharing", ""},
		}
	}
	for _, r := range runs {
		t.Run(r.rdmanet+" "+r.test, func(t *testing.T) {
			choice := "-test.skip=^TestCase"
			if r.test != "" {
				choice = "-test.run=^TestCase" + r.test + "$"
			}
			out := shell{T: t}.with("RDMANET="+r.rdmanet, "WANT="+r.want, "ADDRESSES="+r.addresses).run(program, choice)
			if out != "PASS" {
				t.Error(out)
			}
		})
	}
	t.Run("log", func(t *testing.T) { testLog(t, program) })
	if onDevice && os.Getenv("MODELNIC_CARD") == "" && modelnic() != "" {
		t.Run("iWARP", func(t *testing.T) {
			shell{T: t}.with("RDMANET=network=rdma,only=192.0.2.0/24", "ADDRESSES="+port, "MODELNIC_CARD=erdma").
				prints("PASS", modelnic(), "-n", program, "-test.run=^TestCaseSharedPort$")
		})
	}
}

// modelnic returns the script that runs the model NIC, if this test is running on that.
func modelnic() string {
	if _, err := os.Stat("/dev/infiniband/fabric"); err != nil {
		return ""
	}
	return "../../scripts/modelnic/run"
}

// testLog checks how many lines of the log match each pattern, for some tests of program.
func testLog(t *testing.T, program string) {
	type run struct {
		rdmanet, want, test string
		lines               map[string]int
	}
	runs := []run{
		{"log=info,network=soft,only=127.0.0.2", "soft", "Only", map[string]int{
			"dialling TCP, since only=.*127.0.0.1:": 1, "listening on TCP alone, since only=.*127.0.0.1:": 1,
		}},
		{"log=info", "", "Fallback", map[string]int{"dialling TCP, since the socket has SO_BINDTODEVICE": 1}},
		{"log=info", "", "PortOfAnotherServer", map[string]int{"listening": 0}},
	}
	for _, r := range runs {
		sh := shell{T: t}.with("RDMANET="+r.rdmanet, "WANT="+r.want, "ADDRESSES=127.0.0.2:0 127.0.0.1:0")
		out := sh.run(program, "-test.run=^TestCase"+r.test+"$")
		for pattern, want := range r.lines {
			if got := len(regexp.MustCompile(pattern).FindAllString(out, -1)); got != want {
				t.Errorf("with %s, %s logged %q %d times, want %d:\n%s", r.rdmanet, r.test, pattern, got, want, out)
			}
		}
	}
}

// freePort returns a port such as ":4222" that is below those which the kernel hands out.
func freePort(t *testing.T) string {
	for port := 20000 + os.Getpid()%10000; port < 32000; port++ {
		address := fmt.Sprint(":", port)
		if l, err := net.Listen("tcp", "127.0.0.1"+address); err == nil {
			l.Close()
			return address
		}
	}
	t.Fatal("no port is free")
	return ""
}

func TestProgramThatImportsRDMANet(t *testing.T) {
	program := filepath.Join(t.TempDir(), "importer")
	sh := shell{T: t}
	sh.run("rdmago", "build", "-o", program, "./testdata/importer")
	const own = "*net.TCPConn tcp tcp\n*rdmanet.Conn soft soft\n"
	sh.with("RDMANET=network=soft").prints(own+"*net.TCPConn soft soft", program, "tcp", "soft")
	if onDevice {
		sh.with("RDMANET=").prints(own+strings.Repeat("*rdmanet.Conn rdma rdma\n", 2)+"*net.TCPConn rdma rdma", program, "tcp", "soft", "auto", "rdma")
	}
}
