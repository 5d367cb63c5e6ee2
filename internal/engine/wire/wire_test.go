package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// The bytes in this file are protocol version 1. They may never change.

func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

var goldenHellos = map[string]Hello{
	"52444d4e 01 34 00 00 00000000 0010 0000 00000800 00080000 00000000000000000000000000000000 00000000 0000000000000000": {
		Version: 1, Slots: 16, SlotSize: 2048, Limit: 512 << 10,
	},
	"52444d4e 01 34 01 00 00000003 0004 0000 00000040 00000000 00000000000000000000ffff7f000001 00000000 0000000000000000": {
		Version: 1, Soft: true, Features: RemoteMemory | Atomics, Slots: 4, SlotSize: 64, Loopback: netip.MustParseAddr("127.0.0.1"),
	},
	"52444d4e 01 34 00 00 00000001 0400 0000 01000000 04000000 00000000000000000000000000000001 00000a0b 00007f0000001000": {
		Version: 1, Features: RemoteMemory, Slots: MaxSlots, SlotSize: MaxSlotSize, Limit: MaxWindow, Loopback: netip.IPv6Loopback(),
		Beacon: fabric.ProbeTarget{Key: 0xa0b, Addr: 0x7f0000001000},
	},
	"52444d4e 01 34 00 10 00000000 0010 0000 00000800 00080000 00000000000000000000000000000000 00000000 0000000000000000": {
		Version: 1, ReadDepth: 16, Slots: 16, SlotSize: 2048, Limit: 512 << 10,
	},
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
		golden := append(unhex("52444d4e 01 08 00"), byte(i+1))
		if got, ok := ParseRefusal(golden); !ok || got != want || !bytes.Equal(want.Marshal(), golden) {
			t.Errorf("%x is %v, and %v is %x", golden, got, want, want.Marshal())
		}
	}
	if _, ok := ParseRefusal(make([]byte, 148)); ok {
		t.Error("zeros are a refusal")
	}
}

const goldenToken = "000102030405060708090a0b0c0d0e0f"

var goldenFrames = map[string]Header{
	"01 00 0000 00000000 0000000000080000":                  {Type: Open, Limit: 512 << 10},
	"02 05 0008 00010010 0102030405060708 6869":             {Data, Ask | Starved, 8, 65552, 0x0102030405060708},
	"02 0a 0000 00000000 0000000000000001":                  {Type: Data, Flags: Answer | Recall, Limit: 1},
	"03 00 0000 00000000 0000000000000001":                  {Type: Fin, Limit: 1},
	"04 10 0000 00000000 0000000000000001 0000000000000102": {Type: Close, Flags: Waiting, Limit: 1},
	"05 00 0000 00000000 0000000000000001 0000000000000102": {Type: Reset, Limit: 1},
	"06 00 0000 00000000 0000000000000001" + goldenWindow:   {Type: Export, Limit: 1},
	"07 00 0000 00000000 0000000000000001" + goldenToken:    {Type: Revoke, Limit: 1},
	"08 00 0000 00000000 0000000000000001" + goldenToken:    {Type: Release, Limit: 1},
	"09 00 0000 00000000 0000000000000001" + goldenToken:    {Type: Noted, Limit: 1},
}

func TestGoldenFrames(t *testing.T) {
	for text, want := range goldenFrames {
		got, body, err := parseFrame(unhex(text))
		if got != want || err != nil {
			t.Fatalf("%s is %+v, %v", text, got, err)
		}
		frame := append(make([]byte, HeaderSize), body...)
		if want.Put(frame); want.Type == Close {
			PutCount(frame[HeaderSize:], 258)
		}
		if !bytes.Equal(frame, unhex(text)) || want.Type == Reset && Count(body) != 258 {
			t.Errorf("%+v is %x, want %s", want, frame, text)
		}
	}
}

const goldenWindow = goldenToken + "00007f0000001000 0000000060000000 00000a0b 00000005"

func TestGoldenWindow(t *testing.T) {
	want := Window{Token(unhex(goldenToken)), 0x7f0000001000, 3 << 29, 0xa0b, fabric.RemoteRead | fabric.RemoteAtomic}
	body := make([]byte, WindowSize)
	want.Put(body)
	if got, err := ParseWindow(unhex(goldenWindow)); got != want || err != nil || !bytes.Equal(body, unhex(goldenWindow)) {
		t.Errorf("parsed %+v, %v; encoded %x", got, err, body)
	}
}

func TestBadMessages(t *testing.T) {
	if _, err := ParseHello(make([]byte, 56)); !errors.Is(err, ErrForeign) {
		t.Errorf("zeros give %v", err)
	}
	for _, text := range []string{
		"52444d4e 01 34 00 00 00000000",
		"52444d4e 01 33 00 00 00000000 0010 0000 00000800 00080000 00000000000000000000000000000000 00000000 0000000000000000",
		"52444d4e 01 34 00 00 00000000 0401 0000 00000800 00080000 00000000000000000000000000000000 00000000 0000000000000000",
		"52444d4e 01 34 00 00 00000000 0010 0000 ffffffff 00080000 00000000000000000000000000000000 00000000 0000000000000000",
		"52444d4e 01 34 00 00 00000000 0010 0000 00000800 04000001 00000000000000000000000000000000 00000000 0000000000000000",
		"52444d4e 01 34 00 00 00000000 0010 0000 00000800 00080000 00000000000000000000ffffc0000201 00000000 0000000000000000",
	} {
		if h, err := ParseHello(unhex(text)); err == nil {
			t.Errorf("%s is %+v", text, h)
		}
	}
	for _, text := range []string{
		"00 00 0000 00000000 0000000000000001",
		"0a 00 0000 00000000 0000000000000001",
		"02 20 0000 00000000 0000000000000001 00",
		"02 10 0000 00000000 0000000000000001 00",
		"02 01 0000 00000000 0000000000000001",
		"02 00 0000 00000800 0000000000000001",
		"02 00 0001 0000003f 0000000000000001",
		"04 00 0000 00000000 0000000000000001",
	} {
		if h, _, err := parseFrame(unhex(text)); err == nil {
			t.Errorf("%s is %+v", text, h)
		}
	}
	for _, text := range []string{
		"0000000000001000 8000000000000000 00000001 00000001",
		"fffffffffffffff8 0000000000000010 00000001 00000001",
		"0000000000001004 0000000000000010 00000001 00000005",
		"0000000000001000 0000000000000010 00000001 00000101",
	} {
		if w, err := ParseWindow(unhex(goldenToken + text)); err == nil {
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
		f.Add(unhex(text))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		if h, err := ParseHello(b); err == nil {
			if again, err := ParseHello(h.Marshal()); again != h || err != nil {
				t.Errorf("%+v comes back as %+v, %v", h, again, err)
			}
		}
		h, body, err := parseFrame(b)
		if err != nil {
			return
		}
		again := append(make([]byte, HeaderSize), body...)
		if h.Put(again); h.Type == Export {
			if w, err := ParseWindow(body); err == nil {
				w.Put(again[HeaderSize:])
			}
		}
		if !bytes.Equal(again, b) {
			t.Errorf("%x comes back as %x", b, again)
		}
	})
}

func parseFrame(frame []byte) (h Header, body []byte, err error) {
	body, err = h.Parse(frame)
	return h, body, err
}
