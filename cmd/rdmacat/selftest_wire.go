package main

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"strings"
	"unicode"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// The protocol of selftest. The client makes one connection after another, and
// starts each with selftestMagic and a note that names a step. The first is
// stepHello, the last stepVerdict, and those between are the trials. A note is a
// message of rdmanet.MessageConn that holds JSON and then its CRC-32, since the
// fabric is not yet known to carry bytes faithfully.
const (
	selftestMagic = "rdmacat selftest 1\n"
	maxNote       = 1 << 20

	stepHello   = "hello"
	stepVerdict = "verdict"
)

var errNotSelftest = errors.New("the peer is not rdmacat selftest, or not of this version")

// A helloNote is the listener's answer to stepHello, after its own selftestMagic.
type helloNote struct {
	TCPPort  int    `json:"tcp_port"`  // where it serves the speed tests over TCP
	TCPError string `json:"tcp_error"` // or why it cannot
}

// A verdictNote is what the listener has to add to the report. The client answers
// with the names of the steps that failed, at either end.
type verdictNote struct {
	Host     hostReport        `json:"host"`
	Failures map[string]string `json:"failures"` // by step
}

func sendNote(p *peer, note any) error {
	text, err := json.Marshal(note)
	if err != nil {
		return err
	}
	return rdmanet.NewMessageConn(p.conn, maxNote).WriteMessage(binary.BigEndian.AppendUint32(text, crc32.ChecksumIEEE(text)))
}

func receiveNote(p *peer, note any) error {
	message, err := rdmanet.NewMessageConn(p.conn, maxNote).ReadMessage(nil)
	if err != nil {
		return err
	}
	end := len(message) - crc32.Size
	if end < 0 || binary.BigEndian.Uint32(message[end:]) != crc32.ChecksumIEEE(message[:end]) {
		return errDamagedMessage
	}
	return json.Unmarshal(message[:end], note)
}

// signalPeer tells the other end that it may go on, and awaitPeer waits for that.
func signalPeer(p *peer) error { return sendNote(p, true) }
func awaitPeer(p *peer) error  { return receiveNote(p, new(bool)) }

func sendMagic(p *peer) error {
	_, err := io.WriteString(p, selftestMagic)
	return err
}

// receiveMagic reads byte by byte, so that it fails at the first that is wrong.
func receiveMagic(p *peer) error {
	for _, want := range []byte(selftestMagic) {
		var got [1]byte
		if _, err := io.ReadFull(p, got[:]); errors.Is(err, io.EOF) || err == nil && got[0] != want {
			return errNotSelftest
		} else if err != nil {
			return err
		}
	}
	return nil
}

// pattern returns size bytes that look random, and depend only on label and size.
func pattern(label string, size int) []byte {
	var seed [32]byte
	copy(seed[:], fmt.Sprint(size, label))
	b := make([]byte, size)
	_, _ = rand.NewChaCha8(seed).Read(b) // never fails
	return b
}

// compare describes how got differs from want, which is as long, if it does.
func compare(what string, got, want []byte) error {
	if string(got) == string(want) {
		return nil
	}
	first, wrong := 0, 0
	for i := len(want) - 1; i >= 0; i-- {
		if got[i] != want[i] {
			first, wrong = i, wrong+1
		}
	}
	return fmt.Errorf("%s: %d of %d bytes are wrong; the first, at offset %d, is 0x%02x instead of 0x%02x",
		what, wrong, len(want), first, got[first], want[first])
}

func sendPattern(p *peer, label string, size int) error {
	_, err := p.Write(pattern(label, size))
	return err
}

func receivePattern(p *peer, label string, size int) error {
	got := make([]byte, size)
	if n, err := io.ReadFull(p, got); err != nil {
		return fmt.Errorf("%s: after %d of %d bytes: %w", label, n, size, err)
	}
	return compare(label, got, pattern(label, size))
}

func receiveEOF(p *peer) error {
	switch _, err := p.Read(make([]byte, 1)); {
	case err == nil:
		return errors.New("more bytes arrived than were sent")
	case !errors.Is(err, io.EOF):
		return fmt.Errorf("instead of EOF: %w", err)
	}
	return nil
}

// printable makes a line of the peer's safe for a terminal.
func printable(line string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, line)
}
