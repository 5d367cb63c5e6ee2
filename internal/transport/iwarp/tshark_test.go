package iwarp

import (
	"encoding/binary"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/fabrictest"
)

// A capture is a pcap file of one TCP connection, made up from relayed bytes.
type capture struct {
	mu   sync.Mutex // guards the rest
	file []byte
	seq  [2]uint32 // of the dialer and the acceptor
}

const tcpSYN, tcpACK = 0x02, 0x10

func newCapture() *capture {
	c := &capture{file: unhex("a1b2c3d4 0002 0004 00000000 00000000 00040000 00000065")} // raw IP
	c.packet(0, tcpSYN, nil)
	c.seq[0]++
	c.packet(1, tcpSYN|tcpACK, nil)
	c.seq[1]++
	return c
}

func (c *capture) packet(from int, flags uint8, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ports, size := [2]uint16{50001, 50002}, 40+len(data)
	for _, field := range []any{
		uint64(0), uint32(size), uint32(size),
		uint16(0x4500), uint16(size), unhex("0000 4000 40 06 0000 7f000001 7f000001"),
		ports[from], ports[1-from], c.seq[from], c.seq[1-from], uint8(0x50), flags, uint16(0xffff), uint32(0), data,
	} {
		c.file, _ = binary.Append(c.file, be, field)
	}
	c.seq[from] += uint32(len(data))
}

// relay passes on what src sends, and records the greeting and each frame as a
// packet. It returns the number of frames.
func (c *capture) relay(from int, dst, src net.Conn) (frames int) {
	defer dst.Close()
	var pending []byte
	greeted := false
	for buf := make([]byte, 1<<16); ; {
		n, err := src.Read(buf)
		pending = append(pending, buf[:n]...)
		for len(pending) >= greetingSize { // no frame is shorter
			size := header(pending).frameSize()
			if !greeted {
				size = greetingSize + int(be.Uint16(pending[greetingSize-2:]))
			}
			if len(pending) < size {
				break
			}
			if greeted {
				frames++
			}
			c.packet(from, tcpACK, pending[:size])
			pending, greeted = pending[size:], true
		}
		if _, werr := dst.Write(buf[:n]); err != nil || werr != nil {
			return frames
		}
	}
}

// record uses every kind of frame, and returns a pcap file and their number.
func record(t *testing.T, p Provider) (path string, frames int) {
	l := fabrictest.Listen(t, p, loopback, options)
	a, front := dialed(t, p)
	back := dialWire(t, l)
	c, counts := newCapture(), make(chan int, 2)
	go func() { counts <- c.relay(0, back, front) }()
	go func() { counts <- c.relay(1, front, back) }()
	done := a.StartHandshake(t.Context(), "hello")
	b := accept(t, l)
	check(t, await(t, done).Err)

	transfer(t, a, b, 200_000)
	m := b.Memory(4096, fabric.RemoteAtomic)
	for _, op := range []fabric.Op{fabric.OpFetchAdd, fabric.OpCompareSwap} {
		a.Do(fabric.Send{Op: op, Buf: make([]byte, 8), RemoteKey: m.RemoteKey, Addr: m.Addr, Operand: 1})
	}
	a.Send(fabric.Send{Op: fabric.OpRead, Signaled: true, Buf: make([]byte, 8), RemoteKey: m.RemoteKey, Addr: m.Addr})
	frames = await(t, counts) + await(t, counts)
	path = filepath.Join(t.TempDir(), "iwarp.pcap")
	check(t, os.WriteFile(path, c.file, 0o600))
	return path, frames
}

func TestTsharkDecodes(t *testing.T) {
	if os.Getenv("RDMANET_TEST_TSHARK") != "1" {
		t.Skip("set RDMANET_TEST_TSHARK=1 to check the frames with tshark")
	}
	for _, p := range []Provider{{CRC: true, RTR: RTRRead}, {RTR: RTRWrite}} {
		path, frames := record(t, p)
		// The payloads are random, which the protocols above iWARP must not judge.
		out, err := exec.CommandContext(t.Context(), "tshark", "-n", "-V", "-r", path,
			"--disable-protocol", "rpcordma", "--disable-protocol", "smb_direct").Output()
		check(t, err)
		text := string(out)

		opcodes, decoded := map[string]bool{}, 0
		for line := range strings.Lines(text) {
			if _, name, ok := strings.Cut(strings.TrimSpace(line), "= OpCode: "); ok && strings.Contains(name, "(0x") {
				opcodes[name] = true
				decoded++
			}
		}
		want := []string{
			"Atomic Request (0xa)", "Atomic Response (0xb)", "Read Request (0x1)", "Read Response (0x2)",
			"Send (0x3)", "Terminate (0x7)", "Write (0x0)",
		}
		if got := slices.Sorted(maps.Keys(opcodes)); decoded != frames || !slices.Equal(got, want) {
			t.Errorf("%+v: decoded %d frames of %d, as %q", p, decoded, frames, got)
		}
		if good := strings.Count(text, "Good CRC32"); p.CRC && good != frames {
			t.Errorf("%+v: %d good CRCs in %d frames", p, good, frames)
		}
		for _, needed := range []string{"Request frame header", "Reply frame header", "Access rights violation"} {
			if !strings.Contains(text, needed) {
				t.Errorf("%+v: tshark does not show %q", p, needed)
			}
		}
		if i := strings.Index(text, "Malformed"); i >= 0 {
			t.Errorf("%+v:\n%s", p, text[max(0, i-2000):min(len(text), i+500)])
		}
		t.Logf("%+v: %d frames", p, frames)
	}
}
