package rdmanet_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// conns is pair for the methods that only a *rdmanet.Conn has.
func (tr transport) conns(t testing.TB) (client, server *rdmanet.Conn) {
	a, b := tr.pair(t)
	return a.(*rdmanet.Conn), b.(*rdmanet.Conn)
}

func patternRegion(t testing.TB, size int) *rdmanet.Region {
	region := newRegion(t, size)
	copy(region.Bytes(), pattern(size))
	return region
}

func writeRegion(c *rdmanet.Conn, r *rdmanet.Region, off, n int) error {
	written, err := c.WriteRegion(r, off, n)
	if err == nil && written != n {
		return io.ErrShortWrite
	}
	return err
}

// expectFromRegion sends want from off in r, and checks that it arrives.
func expectFromRegion(t *testing.T, c, peer *rdmanet.Conn, r *rdmanet.Region, off int, want []byte) {
	t.Helper()
	written := start(t, func() error {
		err := writeRegion(c, r, off, len(want))
		if err != nil {
			_ = c.Close() // so that the reader does not wait
		}
		return err
	})
	got := make([]byte, len(want))
	_, readErr := io.ReadFull(peer, got)
	must(t, errors.Join(written(), readErr))
	if !bytes.Equal(got, want) {
		t.Fatalf("the %d bytes read are not those at %d in the region", len(want), off)
	}
}

func TestWriteRegionKeepsOrderAndFreesItsMemory(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		c, peer := tr.conns(t)
		region, data := newRegion(t, 1<<20+3), pattern(3<<20)
		sent, fromRegion := 0, 0
		written := start(t, func() error {
			defer c.Close()
			for _, n := range []int{1, 0, 2031, 2032, 2033, 1 << 20, 65535, 65536, 65537, 7, 1 << 20} {
				for range 10 { // the last of these are held back
					if _, err := c.Write(data[sent:][:3]); err != nil {
						return err
					}
					sent += 3
				}
				copy(region.Bytes()[3:], data[sent:][:n])
				if err := writeRegion(c, region, 3, n); err != nil {
					return err
				}
				clear(region.Bytes())
				sent, fromRegion = sent+n, fromRegion+n
			}
			return nil
		})
		got, err := io.ReadAll(peer)
		must(t, errors.Join(written(), err))
		if !bytes.Equal(got, data[:sent]) {
			t.Fatalf("the %d bytes read are not the %d written", len(got), sent)
		}
		if tr.copiesRegions() {
			fromRegion = 0
		}
		if s := c.Stats(); s.BytesWritten != uint64(sent) || s.BytesInPlace != uint64(fromRegion) {
			t.Errorf("counted %+v; want %d bytes, and %d in place", s, sent, fromRegion)
		}
	})
}

func TestWriteRegionStaysInOnePiece(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		const writers, rounds, size = 4, 3, 150_000
		c, peer := tr.conns(t)
		region := newRegion(t, writers*size)
		var wg sync.WaitGroup
		defer wg.Wait()
		for i := range writers {
			piece := bytes.Repeat([]byte{byte(i)}, size)
			copy(region.Bytes()[i*size:], piece)
			wg.Go(func() {
				for range rounds {
					_, err := c.Write(piece)
					if err = errors.Join(err, writeRegion(c, region, i*size, size)); err != nil {
						t.Error(err)
					}
				}
			})
		}
		for range 2 * writers * rounds {
			piece := make([]byte, size)
			_, err := io.ReadFull(peer, piece)
			must(t, err)
			if bytes.Count(piece, piece[:1]) != size {
				t.Error("two writes were mixed")
			}
		}
	})
}

func TestWriteRegionRefusesBadArguments(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		c, peer := tr.conns(t)
		region := newRegion(t, 100)
		const maxInt = int(^uint(0) >> 1)
		for _, r := range [][2]int{{-1, 1}, {0, -1}, {0, 101}, {100, 1}, {101, 0}, {maxInt, maxInt}} {
			wantOpError(t, writeRegion(c, region, r[0], r[1]), "write", syscall.EINVAL)
		}
		must(t, writeRegion(c, region, 100, 0))
		must(t, region.Close())
		wantOpError(t, writeRegion(c, region, 0, 1), "write", net.ErrClosed)
		exchange(t, c, peer)
	})
}

func TestInterruptedWriteRegionCountsExactly(t *testing.T) {
	const size = 6 << 20 // more than a connection buffers
	for name, in := range map[string]struct {
		interrupt func(*rdmanet.Conn, *rdmanet.Region) error
		want      error
	}{
		"deadline":     {func(c *rdmanet.Conn, _ *rdmanet.Region) error { return c.SetWriteDeadline(time.Now()) }, os.ErrDeadlineExceeded},
		"Close":        {func(c *rdmanet.Conn, _ *rdmanet.Region) error { return c.Close() }, net.ErrClosed},
		"Region.Close": {func(_ *rdmanet.Conn, r *rdmanet.Region) error { return r.Close() }, net.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			onOurs(t, func(t *testing.T, tr transport) {
				c, peer := tr.conns(t)
				must(t, c.SetLinger(int(patience.Seconds())))
				region := patternRegion(t, size)
				var n int
				written := start(t, func() (err error) {
					n, err = c.WriteRegion(region, 0, size)
					clear(region.Bytes())
					return err
				})
				expect(t, peer, pattern(1))
				must(t, in.interrupt(c, region))
				wantOpError(t, written(), "write", in.want)
				expect(t, peer, pattern(n)[1:])
				if name == "Close" {
					expectEOF(t, peer)
					return
				}
				must(t, c.SetWriteDeadline(time.Time{}))
				exchange(t, c, peer)
			})
		})
	}
}
