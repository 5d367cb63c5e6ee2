package wire

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"slices"
	"testing"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

var goldenKey = Key(unhex("0102030405060708090a0b0c0d0e"))

// macOf is the MAC as docs/protocol.md defines it.
func macOf(label string, message []byte) []byte {
	h := hmac.New(sha256.New, goldenKey[:])
	h.Write(append([]byte(label), message...))
	return h.Sum(nil)[:16]
}

func TestGoldenRedial(t *testing.T) {
	redial := Redial{Token: goldenKey.Name(), Epoch: 5, Link: Hello{
		Soft: true, Features: Atomics, ReadDepth: 16, Slots: 14, SlotSize: 2048, Beacon: fabric.ProbeTarget{Key: 0xa0b, Addr: 0x1000},
	}}
	want := slices.Concat(unhex("52444d52 02 38 01 10"), macOf("N", nil)[:8], unhex("00000005 000e 0800"), make([]byte, 16), unhex("00000a0b 0000000000001000 0002 0000"))
	copy(want[24:], macOf("D", want))
	if got := redial.Marshal(goldenKey, Dialer); !bytes.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
	if got, err := ParseRedial(want, goldenKey, Dialer); got != redial || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	for i := len(redialMagic); i < len(want); i++ {
		damaged := slices.Clone(want)
		damaged[i]++
		if _, err := ParseRedial(damaged, goldenKey, Dialer); !errors.Is(err, ErrBadMAC) {
			t.Errorf("a change of byte %d gives %v", i, err)
		}
	}
}

func TestGoldenResume(t *testing.T) {
	resumption, nonce := Resumption{Received: 0x0102, Link: 3}, Nonce(unhex("1112131415161718"))
	fields := unhex("0000000000000102 00000003")
	f := Frame{Type: Resume, Body: slices.Concat(fields, macOf("A", slices.Concat(nonce[:], fields)))}
	if got, err := f.Resumption(goldenKey, Acceptor, nonce); got != resumption || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := f.Resumption(goldenKey, Dialer, nonce); !errors.Is(err, ErrBadMAC) {
		t.Errorf("the wrong role gives %v", err)
	}
}
