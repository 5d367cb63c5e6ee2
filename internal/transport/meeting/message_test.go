package meeting

import (
	"bytes"
	"errors"
	"io"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func ibAddress(device string, lid, pkey uint16) address {
	gid := netip.MustParseAddr("fe80::").As16()
	gid[15] = byte(lid)
	return address{port: port{device, 1}, link: infiniBand, gid: gid, prefixBits: 64, lid: lid, pkey: pkey, megabits: 100_000}
}

func roceAddress(device, prefix string) address {
	p := netip.MustParsePrefix(prefix)
	bits := uint8(128 - p.Addr().BitLen() + p.Bits())
	return address{port: port{device, 1}, link: roceV2, gid: p.Addr().As16(), prefixBits: bits, megabits: 100_000}
}

var (
	listenerAddress = ibAddress("mlx5_0", 7, 0xffff)
	someSide        = side{address: ibAddress("mlx5_1", 9, 0xffff), queuePair: 0x1234, psn: max24, mtu: 2048, readDepth: 16, needsGRH: true}
	someRequest     = message{kind: kindRequest, target: listenerAddress, side: someSide, data: []byte("hello")}

	everyKind = []message{
		{kind: kindGreeting},
		{kind: kindPorts, addrs: []address{listenerAddress, roceAddress("rxe0", "192.0.2.1/24")}},
		{kind: kindPorts, addrs: slices.Repeat([]address{listenerAddress}, maxAddresses)},
		someRequest,
		{kind: kindAccept, side: someSide, data: []byte("hello")},
		{kind: kindReject, data: []byte("no")},
		{kind: kindFailure, text: "the port is down"},
		{kind: kindBye},
		{kind: kindBye, unanswered: true},
	}
)

func TestMessagesSurviveTheWire(t *testing.T) {
	var stream bytes.Buffer
	for _, m := range everyKind {
		stream.Write(m.marshal())
	}
	r := iotest.DataErrReader(iotest.OneByteReader(&stream))
	for _, want := range everyKind {
		if got, err := readMessage(r); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

// The bytes are those that docs/protocol.md specifies.
func TestAcceptOnTheWire(t *testing.T) {
	want := "RDMV\x01\x04\x00\x4d" + "\x01\x01\x40\x00\x00\x09\xff\xff\x00\x01\x86\xa0" +
		"\xfe\x80" + strings.Repeat("\x00", 13) + "\x09" + "mlx5_1" + strings.Repeat("\x00", 30) +
		"\x00\x00\x12\x34\x00\xff\xff\xff\x08\x00\x10\x01" + "h"
	if got := (message{kind: kindAccept, side: someSide, data: []byte("h")}).marshal(); string(got) != want {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestMalformedMessages(t *testing.T) {
	spoilt := func(spoil func(*side)) string {
		m := someRequest
		spoil(&m.side)
		return string(m.marshal())
	}
	gid := func(text string) string {
		return spoilt(func(s *side) { s.address = roceAddress("rxe0", text) })
	}
	for bytes, cause := range map[string]string{
		"G":                                           "not rdmanet",
		"RDMN\x01\x01\x00\x00":                        "not rdmanet",
		"RDMV\x00\x01\x00\x00":                        "version 0",
		"RDMV\x02\x02\x00\x00":                        "version 2",
		"RDMV\x01\x01\x10\x01":                        "4097 bytes",
		"RDMV\x01\x08\x00\x00":                        "no meaning",
		"RDMV\x01\x02\x00\x00":                        "has 0 bytes",
		"RDMV\x01\x02\x00\x01x":                       "has 1 bytes",
		"RDMV\x01\x03\x00\x01x":                       "has 1 bytes",
		"RDMV\x01\x04\x00\x01x":                       "has 1 bytes",
		gid("224.0.0.1/4"):                            "GID 224.0.0.1",
		gid("255.255.255.255/32"):                     "GID 255.255.255.255",
		gid("127.0.0.1/8"):                            "GID 127.0.0.1",
		gid("::/0"):                                   "GID ::",
		spoilt(func(s *side) { s.link = 4 }):          "kind 4",
		spoilt(func(s *side) { s.link = roceV2 }):     "on RoCE",
		spoilt(func(s *side) { s.prefixBits = 129 }):  "129 bits",
		spoilt(func(s *side) { s.lid = 0 }):           "LID 0",
		spoilt(func(s *side) { s.lid = 0xc000 }):      "LID 49152",
		spoilt(func(s *side) { s.pkey = 0x8000 }):     "P_Key 0x8000",
		spoilt(func(s *side) { s.queuePair = 1 }):     "number 1",
		spoilt(func(s *side) { s.queuePair = max24 }): "number 16777215",
		spoilt(func(s *side) { s.psn = max24 + 1 }):   "sequence number",
		spoilt(func(s *side) { s.mtu = 1500 }):        "MTU of 1500",
		spoilt(func(s *side) { s.mtu = 8192 }):        "MTU of 8192",
		spoilt(func(s *side) { s.readDepth = 0 }):     "read depth",
		string(message{kind: kindReject, data: make([]byte, 57)}.marshal()): "57 bytes",
	} {
		if _, err := readMessage(strings.NewReader(bytes)); !isMalformed(err) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want %q", bytes, err, cause)
		}
	}
}

func TestGreetingOfALaterVersionIsUnderstood(t *testing.T) {
	if m, err := readMessage(strings.NewReader("RDMV\x09\x01\x00\x03new")); err != nil || m.kind != kindGreeting {
		t.Errorf("got %+v, %v", m, err)
	}
}

func FuzzMessage(f *testing.F) {
	for _, m := range everyKind {
		if len(m.addrs) < maxAddresses { // the fuzzer would spend its time making that one shorter
			f.Add(m.marshal())
		}
	}
	f.Add(message{kind: kindFailure, text: "\x1b[2J\xc2\x9b"}.marshal())
	f.Add(message{kind: kindPorts, addrs: []address{ibAddress("\x1b[2J", 1, 1)}}.marshal())
	own := []ownAddress{{address: listenerAddress}, {address: roceAddress("rxe0", "192.0.2.1/24")}}
	f.Fuzz(func(t *testing.T, data []byte) {
		r := bytes.NewReader(data)
		m, err := readMessage(r)
		if read := len(data) - r.Len(); read > headerSize+maxBody {
			t.Fatalf("read %d bytes", read)
		}
		shown := m.text + describe(m.addrs) + m.side.String() + m.target.String()
		if err != nil {
			if shown = err.Error(); !isMalformed(err) && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Fatalf("unexpected error %v", err)
			}
		} else if again, err := readMessage(bytes.NewReader(m.marshal())); err != nil || !reflect.DeepEqual(again, m) {
			t.Fatalf("%+v came back as %+v, %v", m, again, err)
		}
		if strings.ContainsFunc(shown, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Fatalf("%q would reach a terminal", shown)
		}
		if candidates := possiblePaths(own, m.addrs, netip.Addr{}); len(candidates) > 0 {
			if p := new(chooser).take(candidates, false); p.local.link != p.remote.link {
				t.Fatalf("took the path between %v", p)
			}
		}
	})
}
