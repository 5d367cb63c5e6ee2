package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"net/netip"
	"strings"
	"testing"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// The bytes in this file are protocol version 2. They may never change.

func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

const noLoopback, noBeacon = " 00000000000000000000000000000000 ", " 00000000 0000000000000000 "

var goldenHellos = map[string]Hello{
	"52444d4e 02 38 08 00 0001 0004 0008 0000 00000040 00000400 0102030405060708090a0b0c0d0e 8002" + noBeacon + "00000000": {
		Version: 2, Windows: 1, Features: Recovery, Slots: MinSlots, SlotSize: MinSlotSize, Window: MinWindow, Ticket: Ticket{goldenKey, 0x8002},
	},
	"52444d4e 02 38 02 10 0400 0000 000e 0000 00000800 00080000" + noLoopback + noBeacon + "01020304": {
		Version: 2, Shares: true, ReadDepth: 16, Windows: 1024, Slots: 14, SlotSize: 2048, Window: 512 << 10, Addresses: 0x01020304,
	},
	"52444d4e 02 38 01 00 0001 0003 0008 8001 00000040 00000400 00000000000000000000ffff7f000001" + noBeacon + "00000000": {
		Version: 2, Soft: true, Windows: 1, Features: RemoteMemory | Atomics, Slots: MinSlots, Port: 0x8001, SlotSize: MinSlotSize,
		Window: MinWindow, Loopback: netip.MustParseAddr("127.0.0.1"),
	},
	"52444d4e 02 38 04 00 ffff 0001 0400 0000 000ffff0 04000000 00000000000000000000000000000001 00000a0b 00007f0000001000 00000000": {
		Version: 2, Guarded: true, Windows: 0xffff, Features: RemoteMemory, Slots: MaxSlots, SlotSize: 0xffff0, Window: MaxWindow,
		Loopback: netip.IPv6Loopback(), Beacon: fabric.ProbeTarget{Key: 0xa0b, Addr: 0x7f0000001000},
	},
}

func TestGoldenSumOfAddresses(t *testing.T) {
	want := crc32.ChecksumIEEE(unhex("00000000000000000000ffffc0000201 8001 fe800000000000000000000000000001 0050"))
	if got := SumAddresses(netip.MustParseAddrPort("192.0.2.1:32769"), netip.MustParseAddrPort("[fe80::1%eth0]:80")); got != want {
		t.Errorf("got %#x, want %#x", got, want)
	}
}

func TestVersion1IsNamed(t *testing.T) {
	hello := unhex("52444d4e 01 34 00 00 00000000 0010 0000 00000800 00080000 00000000000000000000ffff7f000001" + noBeacon)
	_, helloErr := ParseHello(hello)
	_, refusalErr := ParseRefusal(unhex("52444d4e 01 08 00 04"))
	for _, err := range []error{helloErr, refusalErr} {
		if !errors.Is(err, VersionError(1)) || !strings.Contains(err.Error(), "version 1 of rdmanet's protocol, and this program version 2") {
			t.Errorf("got %v", err)
		}
	}
	if got := LoopbackOf(hello); got != netip.MustParseAddr("127.0.0.1") {
		t.Errorf("the hello names %v", got)
	}
}

func TestGoldenHello(t *testing.T) {
	for text, want := range goldenHellos {
		if got := want.Marshal(); !bytes.Equal(got, unhex(text)) {
			t.Errorf("%+v is %x, want %s", want, got, text)
		}
		if got, err := ParseHello(append(unhex(text), make([]byte, 156)...)); got != want || err != nil {
			t.Errorf("%s is %+v, %v", text, got, err)
		}
	}
}

func TestGoldenRefusal(t *testing.T) {
	for i, want := range []Refusal{RefusedHello, RefusedBacklog, RefusedResources, RefusedAddress, RefusedMTU} {
		golden := append(unhex("52444d4e 02 08 00"), byte(i+1))
		if got, err := ParseRefusal(golden); err != nil || got != want || !bytes.Equal(want.Marshal(), golden) {
			t.Errorf("%x is %v, and %v is %x", golden, got, want, want.Marshal())
		}
	}
	if _, err := ParseRefusal(make([]byte, 148)); !errors.Is(err, ErrForeign) {
		t.Errorf("zeros give %v", err)
	}
}

const goldenToken = "000102030405060708090a0b0c0d0e0f"

var goldenHeaders = map[string]Header{
	"00 00 0000 00000000": {},
	"01 08 1001 01020304": {Starved, 8, 65552, 0x01020304},
	"02 ff 0004 ffffffff": {Recall, 255, 64, 1<<32 - 1},
}

func TestGoldenHeaders(t *testing.T) {
	for text, want := range goldenHeaders {
		var got Header
		frames, err := got.Parse(unhex(text + "6869"))
		message := make([]byte, HeaderSize)
		if want.Put(message); got != want || err != nil || string(frames) != "hi" || !bytes.Equal(message, unhex(text)) {
			t.Errorf("%s is %+v, %v; and %+v is %x", text, got, err, want, message)
		}
	}
}

var goldenAnnouncement = Announcement{2, 0x8001, [HashSize]byte(unhex(goldenToken + goldenToken))}

var goldenFrames = map[string][]byte{
	"01 000000 01020304":                                           AppendFrame(nil, Open, 0x01020304, nil),
	"02 000002 00000002 8001":                                      AppendAccept(nil, 2, 0x8001),
	"03 000000 00000002":                                           AppendFrame(nil, Confirm, 2, nil),
	"04 000002 00000002 6869":                                      AppendFrame(nil, Data, 2, []byte("hi")),
	"05 00000c 00000002 0000000000000102 00080000":                 AppendWindow(nil, 2, 258, 512<<10),
	"06 000000 00000002":                                           AppendFrame(nil, Blocked, 2, nil),
	"07 000000 00000002":                                           AppendFrame(nil, Fin, 2, nil),
	"08 000008 00000002 0000000000000102":                          AppendCount(nil, Shutdown, 2, 258),
	"09 000008 00000002 0000000000000102":                          AppendCount(nil, Close, 2, 258),
	"0a 000008 00000002 0000000000000102":                          AppendCount(nil, Reset, 2, 258),
	"0b 000028 00000001" + goldenGrant:                             AppendFrame(nil, Export, 1, unhex(goldenGrant)),
	"0c 000010 00000001" + goldenToken:                             AppendFrame(nil, Revoke, 1, unhex(goldenToken)),
	"0d 000010 00000001" + goldenToken:                             AppendFrame(nil, Release, 1, unhex(goldenToken)),
	"0e 000010 00000001" + goldenToken:                             AppendFrame(nil, Noted, 1, unhex(goldenToken)),
	"0f 000008 00000000 0000000000000102":                          AppendCount(nil, Limit, 0, 258),
	"10 000000 00000000":                                           AppendFrame(nil, Goaway, 0, nil),
	"11 000000 00000000":                                           AppendFrame(nil, Bye, 0, nil),
	"12 000026 00000000 00000002 8001" + goldenToken + goldenToken: AppendFrame(nil, Announce, 0, goldenAnnouncement.Marshal()),
	"13 000004 00000000 00000002":                                  AppendFrame(nil, Expecting, 0, ProofBody(2)),
	"14 000004 00000000 00000002":                                  AppendFrame(nil, Holding, 0, ProofBody(2)),
	"15 000014 00000000 00000002" + goldenToken:                    AppendFrame(nil, Proved, 0, ProofBody(2, unhex(goldenToken)...)),
	"16 000004 00000000 00000002":                                  AppendFrame(nil, Taken, 0, ProofBody(2)),
	"17 000006 00000000 00000002 8001":                             AppendFrame(nil, Elsewhere, 0, ElsewhereBody(2, 0x8001)),
	"18 000000 00000000":                                           AppendFrame(nil, Shared, 0, nil),
}

func TestGoldenFrames(t *testing.T) {
	for text, encoded := range goldenFrames {
		var f Frame
		rest, err := f.Parse(unhex(text + "ff"))
		if err != nil || len(rest) != 1 || !bytes.Equal(encoded, unhex(text)) || !bytes.Equal(AppendFrame(nil, f.Type, f.Stream, f.Body), encoded) {
			t.Fatalf("%s is %+v, %v; and is encoded as %x", text, f, err, encoded)
		}
		hasCount := f.Type == Window || f.Type == Limit || f.Type >= Shutdown && f.Type <= Reset
		if hasCount && f.Count() != 258 || f.Type == Accept && f.Port() != 0x8001 || f.Type == Window && f.WindowSize() != 512<<10 ||
			f.Type == Announce && f.Announcement() != goldenAnnouncement {
			t.Errorf("the body of %s is misread", text)
		}
	}
}

const goldenGrant = goldenToken + "00007f0000001000 0000000060000000 00000a0b 00000005"

func TestGoldenGrant(t *testing.T) {
	want := Grant{Token(unhex(goldenToken)), 0x7f0000001000, 3 << 29, 0xa0b, fabric.RemoteRead | fabric.RemoteAtomic}
	body := make([]byte, GrantSize)
	want.Put(body)
	if got, err := ParseGrant(unhex(goldenGrant)); got != want || err != nil || !bytes.Equal(body, unhex(goldenGrant)) {
		t.Errorf("parsed %+v, %v; encoded %x", got, err, body)
	}
}

func TestBadMessages(t *testing.T) {
	if _, err := ParseHello(make([]byte, 56)); !errors.Is(err, ErrForeign) {
		t.Errorf("zeros give %v", err)
	}
	const rest = noLoopback + noBeacon + "00000000"
	for text, want := range map[string]string{
		"52444d4e 02 38 00 00 00000000":                                     "claims 56 bytes",
		"52444d4e 02 37 00 00 0001 0000 0010 0000 00000800 00080000" + rest: "claims 55 bytes",
		"52444d4e 02 38 00 00 0001 0000 0007 0000 00000800 00080000" + rest: "7 slots",
		"52444d4e 02 38 00 00 0001 0000 0401 0000 00000800 00080000" + rest: "1025 slots",
		"52444d4e 02 38 00 00 0001 0000 0010 0000 ffffffff 00080000" + rest: "of 4294967295 bytes",
		"52444d4e 02 38 00 00 0001 0000 0010 0000 00000800 04000001" + rest: "of 67108865 bytes",
		"52444d4e 02 38 00 00 0000 0000 0010 0000 00000800 00080000" + rest: "0 windows",

		"52444d4e 02 38 00 00 0001 0000 0010 0000 00000800 00080000 00000000000000000000ffffc0000201" + noBeacon + "00000000": "loopback",
	} {
		if h, err := ParseHello(unhex(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s is %+v, %v", text, h, err)
		}
	}
	for text, want := range map[string]string{
		"08 00 0000 00000000":                       "flags",
		"00 00 0080 00000000":                       "grant of 0 slots",
		"00 01 0003 00000000":                       "of 48 bytes",
		"00 00 0000 00000000 00 000000 00000001":    "unknown type 0",
		"00 00 0000 00000000 1d 000000 00000000":    "unknown type 29",
		"00 00 0000 00000000 04 000002 00000001 00": "claims 2 bytes",
		"00 00 0000 00000000 04 000000 00000001":    "body of 0 bytes",
		"00 00 0000 00000000 09 000000 00000001":    "body of 0 bytes",
		"00 00 0000 00000000 01 000000 00000000":    "for stream 0",
		"00 00 0000 00000000 11 000000 00000001":    "for stream 1",
		"00 00 0000 00000000 07 000000 00000001 00": "frame of 1 bytes",
	} {
		if _, err := encodeAgain(unhex(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v", text, err)
		}
	}
	for _, text := range []string{
		"0000000000001000 8000000000000000 00000001 00000001",
		"fffffffffffffff8 0000000000000010 00000001 00000001",
		"0000000000001004 0000000000000010 00000001 00000005",
		"0000000000001000 0000000000000010 00000001 00000101",
	} {
		if w, err := ParseGrant(unhex(goldenToken + text)); err == nil {
			t.Errorf("%s is %+v", text, w)
		}
	}
}

// FuzzParse checks that whatever is accepted encodes back to what it was.
func FuzzParse(f *testing.F) {
	for text := range goldenHellos {
		f.Add(unhex(text))
	}
	for text := range goldenFrames {
		f.Add(unhex("01 08 1001 01020304" + text + text))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		if h, err := ParseHello(b); err == nil {
			if again, err := ParseHello(h.Marshal()); again != h || err != nil {
				t.Errorf("%+v comes back as %+v, %v", h, again, err)
			}
		}
		if again, err := encodeAgain(b); err == nil && !bytes.Equal(again, b) {
			t.Errorf("%x comes back as %x", b, again)
		}
	})
}

// encodeAgain parses a message, and encodes what it has found.
func encodeAgain(message []byte) ([]byte, error) {
	var h Header
	frames, err := h.Parse(message)
	again := make([]byte, HeaderSize)
	h.Put(again)
	for err == nil && len(frames) > 0 {
		var f Frame
		if frames, err = f.Parse(frames); err != nil {
			break
		}
		again = AppendFrame(again, f.Type, f.Stream, f.Body)
		if f.Type == Export {
			var g Grant
			g, err = ParseGrant(f.Body)
			g.Put(again[len(again)-GrantSize:])
		}
	}
	return again, err
}
