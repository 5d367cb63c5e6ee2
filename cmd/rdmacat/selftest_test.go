package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math/bits"
	"os"
	"slices"
	"strings"
	"testing"
)

func (p *process) selftestReport() (report selftestReport) {
	p.t.Helper()
	must(p.t, json.Unmarshal([]byte(p.out.String()), &report))
	return report
}

func TestSelftest(t *testing.T) {
	on(t, confirming(), func(t *testing.T, n network) {
		l := rdmacat(t, "selftest", "-l", n.anyPort())
		url := l.listening()

		// A stranger neither uses up the listener nor fails the run.
		stranger := connect(t, url)
		say(t, stranger, "GET /")
		hearReset(t, stranger)

		p := rdmacat(t, "selftest", "--json", "--duration", "20ms", url).start().exits(0)
		l.exits(0, "not rdmacat selftest", "selftest passed").printed("")
		report := p.selftestReport()
		if !report.OK || report.Remote == nil || len(report.Checks) != len(trials)+3 || len(report.Speeds) != 2 {
			t.Fatalf("report:\n%s", &p.out)
		}
		for _, c := range report.Checks {
			if c.Status != "ok" && (c.Name != "atomics" || n == soft) { // not every device has them
				t.Errorf("%+v", c)
			}
		}
		if text := report.String(); !strings.Contains(text, n.name+"://") || !strings.Contains(text, "tcp://") {
			t.Errorf("as text:\n%s", text)
		}
	})
}

func TestSelftestAlone(t *testing.T) {
	on(t, confirming(), func(t *testing.T, n network) {
		p := rdmacat(t, "selftest", "--duration", "20ms", n.name+"://").start().exits(0)
		if !strings.HasSuffix(p.out.String(), "selftest passed\n") || p.errOut.String() != "" {
			t.Errorf("stdout:\n%s\nstderr:\n%s", &p.out, &p.errOut)
		}
	})
}

func TestSelftestFailsWhereTheModelCorruptsAByte(t *testing.T) {
	host := os.Getenv("RDMANET_TEST_ADDR")
	if _, err := os.Stat("/dev/infiniband/fabric"); err != nil || host == "" {
		t.Skip("only the model NIC corrupts a byte on request")
	}
	for _, c := range []struct {
		fault, step, says string
		atListener        bool
	}{
		{"send:1000000", "sizes", "at the listener: question: 1 of", false},
		{"send:1000000", "sizes", "answer: 1 of", true},
		{"write:1000", "memory", "the region after WriteAt: 1 of", false},
		{"read:700000", "memory", "ReadInto: 1 of", false},
		{"atomic:1", "atomics", "the result of FetchAdd", false},
	} {
		t.Run(c.fault, func(t *testing.T) {
			if card := os.Getenv("MODELNIC_CARD"); c.step == "atomics" && card != "" && card != "mlx5" {
				t.Skipf("the model of %s has no atomics", card)
			}
			l := rdmacat(t, "selftest", "-l", network{"rdma", host}.anyPort())
			p := rdmacat(t, "selftest", "--json", "--duration", "1ms")
			faulty := p
			if c.atListener {
				faulty = l
			}
			faulty.Env = append(faulty.Env, "MODELNIC_CORRUPT="+c.fault)
			p.Args = append(p.Args, l.listening())
			p.start().exits(exitFailure, "selftest failed: "+c.step+"\n")
			l.exits(exitFailure, "selftest failed: "+c.step+"\n")
			if report := p.selftestReport(); report.OK || !strings.Contains(report.String(), c.says) {
				t.Errorf("the report lacks %q:\n%s", c.says, &report)
			}
		})
	}
}

func TestSelftestWithoutItsListener(t *testing.T) {
	s := newServer(t, soft)
	must(t, s.Close())
	if got := rdmacat(t, "selftest", s.url).start().exits(exitFailure, "hello").out.String(); !strings.Contains(got, "refused") {
		t.Errorf("report:\n%s", got)
	}
	for _, answer := range []string{"", "\x1b[2J and much more besides"} {
		url := rdmacat(t, "-l", soft.anyPort()).reading(answer).listening()
		if got := rdmacat(t, "selftest", url).start().exits(exitFailure).out.String(); !strings.Contains(got, errNotSelftest.Error()) {
			t.Errorf("report:\n%s", got)
		}
	}
}

func TestSelftestReportKeepsThePeersTextHarmless(t *testing.T) {
	const hostile = "\x1b[2J\nok"
	report := selftestReport{Remote: &hostReport{Version: hostile, Kernel: hostile, Details: []string{hostile}},
		Checks: []check{{Name: "sizes", Status: "failed", Detail: hostile}}}
	if text := report.String(); strings.Contains(text, "\x1b") || strings.Contains(text, "\nok") {
		t.Errorf("report:\n%q", text)
	}
}

func TestSelftestNamesTheWrongByteOrder(t *testing.T) {
	if err := compareWord("it", bits.ReverseBytes64(wordAtFirst), wordAtFirst); err == nil || !strings.Contains(err.Error(), "byte order") {
		t.Errorf("got %v", err)
	}
	if swapped := bits.ReverseBytes64(bits.ReverseBytes64(wordAtFirst) + bits.ReverseBytes64(wordAddend)); swapped == wordAtFirst+wordAddend {
		t.Error("the sum is the same in either byte order")
	}
}

func TestSelftestChecksTheBytesThatItTimes(t *testing.T) {
	good := slices.Concat([]byte{1}, make([]byte, 63), make([]byte, 64))
	for damaged := -1; damaged < len(good); damaged++ {
		stream, want := slices.Clone(good), error(nil)
		if damaged >= 0 {
			stream[damaged], want = ^stream[damaged], errDamagedMessage
		}
		in := bufio.NewReaderSize(bytes.NewReader(stream), 20)
		if _, err := serveTest(in, io.Discard, benchRequest{Size: 64}, true); !errors.Is(err, want) {
			t.Errorf("with byte %d damaged: got %v, want %v", damaged, err, want)
		}
	}
}
