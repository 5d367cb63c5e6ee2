package rdmanet_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/rdmanet"
)

const allRights = rdmanet.RemoteRead | rdmanet.RemoteWrite | rdmanet.RemoteAtomic

// A share is a region that owner has exported and user has imported.
type share struct {
	owner, user *rdmanet.Conn
	region      *rdmanet.Region
	grant       *rdmanet.Grant
	remote      *rdmanet.Remote
}

func newRegion(t testing.TB, size int) *rdmanet.Region {
	t.Helper()
	r, err := rdmanet.NewRegion(size)
	must(t, err)
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func (tr transport) share(t testing.TB, region *rdmanet.Region, access rdmanet.Access) *share {
	t.Helper()
	user, owner := tr.pairWith(t, rdmanet.Config{RemoteMemory: true})
	s := &share{owner: owner.(*rdmanet.Conn), user: user.(*rdmanet.Conn), region: region}
	s.export(t, access)
	return s
}

func (s *share) export(t testing.TB, access rdmanet.Access) {
	t.Helper()
	var err error
	s.grant, err = s.owner.Export(s.region, access)
	must(t, err)
	write(t, s.owner, s.grant.Token())
	s.remote = importNext(t, s.user)
}

// importNext imports the token that comes next on c.
func importNext(t testing.TB, c *rdmanet.Conn) *rdmanet.Remote {
	t.Helper()
	token := make([]byte, 16)
	_, err := io.ReadFull(c, token)
	must(t, err)
	remote, err := c.Import(token)
	must(t, err)
	must(t, remote.SetDeadline(time.Now().Add(patience)))
	return remote
}

// exportPattern is the role of a process that only lends its memory.
func exportPattern(c *rdmanet.Conn, size int) error {
	region, err := rdmanet.NewRegion(size)
	if err != nil {
		return err
	}
	copy(region.Bytes(), pattern(size))
	grant, err := c.Export(region, rdmanet.RemoteRead)
	if err != nil {
		return err
	}
	if _, err := c.Write(grant.Token()); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, c)
	return err
}

// hasAtomics reports whether tr has atomics. No iWARP device has, nor an E810 on RoCE, nor
// MANA. The model's bnxt_re has a provider whose atomics are not used.
func (tr transport) hasAtomics(t testing.TB) bool {
	return !tr.isIWARP(t) && (tr != rdma || !slices.Contains([]string{"e810-roce", "mana", "bnxt_re"}, os.Getenv("MODELNIC_CARD")))
}

// copiesRegions reports whether WriteRegion copies on tr. The model's MANA has a provider that
// gets a send from two buffers wrong.
func (tr transport) copiesRegions() bool {
	return tr == soft || tr == rdma && os.Getenv("MODELNIC_CARD") == "mana"
}

// isIWARP reports whether tr is an iWARP device, which shares TCP's ports.
func (tr transport) isIWARP(t testing.TB) bool {
	if tr.network != "rdma" {
		return false
	}
	devices, err := cm.Devices()
	must(t, err)
	for _, d := range devices {
		for _, port := range d.Ports {
			for _, addr := range port.Addrs {
				if addr.String() == tr.host {
					return d.IWARP
				}
			}
		}
	}
	t.Fatalf("no device has the address %s", tr.host)
	return false
}

func TestRemoteReadAndWrite(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		const size = 3 << 20
		s := tr.share(t, newRegion(t, size), allRights)
		want, rng := make([]byte, size), rand.New(rand.NewPCG(1, 1))
		for _, n := range []int{0, 1, 48, 49, 192, 1024, 1025, 32 << 10, 100_001, size} {
			off := rng.IntN(size - n + 1)
			copy(want[off:], pattern(n))
			if got, err := s.remote.WriteAt(pattern(n), int64(off)); got != n || err != nil {
				t.Fatalf("WriteAt of %d = %d, %v", n, got, err)
			}
			if !bytes.Equal(s.region.Bytes(), want) {
				t.Fatalf("a write of %d at %d was not in place on return", n, off)
			}
			expect(t, io.NewSectionReader(s.remote, int64(off), int64(n)), pattern(n))
		}
		for off, want := range map[int64]int{size - 3: 3, size: 0, math.MaxInt64: 0} {
			if n, err := s.remote.ReadAt(make([]byte, 10), off); n != want || !errors.Is(err, io.EOF) {
				t.Errorf("ReadAt %d = %d, %v", off, n, err)
			}
		}
	})
}

func TestTransfersInPlace(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		const size = 3<<20 + 5
		s, local := tr.share(t, newRegion(t, size+7), allRights), newRegion(t, 2*size)
		copy(local.Bytes(), pattern(size))
		var b rdmanet.Batch
		b.WriteFrom(s.remote, 7, local, 0, size)
		b.Fence()
		b.ReadInto(s.remote, 7, local, size, size)
		b.Start()
		exchange(t, s.user, s.owner)
		must(t, b.Wait(testContext(t)))
		expect(t, bytes.NewReader(s.region.Bytes()[7:]), pattern(size))
		expect(t, bytes.NewReader(local.Bytes()[size:]), pattern(size))

		must(t, local.Close())
		b.WriteFrom(s.remote, 0, local, 0, 1)
		wantErr(t, b.Wait(testContext(t)), net.ErrClosed)
		exchange(t, s.user, s.owner)
	})
}

func TestBatchSpansConnections(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		var shares []*share
		var b rdmanet.Batch
		for range 3 {
			s := tr.share(t, newRegion(t, 4096), rdmanet.RemoteWrite)
			shares = append(shares, s)
			for i := range 100 {
				b.Write(s.remote, pattern(100)[i:i+1], int64(i))
			}
		}
		must(t, shares[0].user.Close())
		wantErr(t, b.Wait(testContext(t)), net.ErrClosed)
		for _, s := range shares[1:] {
			expect(t, bytes.NewReader(s.region.Bytes()), pattern(100))
		}
		must(t, b.Wait(testContext(t)))
	})
}

func TestFenceKeepsOrder(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		s := tr.share(t, newRegion(t, 8), allRights)
		var b rdmanet.Batch
		values, got := pattern(200), make([]byte, 200)
		for i := range values {
			b.Write(s.remote, values[i:i+1], 0)
			b.Fence()
			b.Read(s.remote, got[i:i+1], 0)
			b.Fence()
		}
		must(t, b.Wait(testContext(t)))
		expect(t, bytes.NewReader(got), values)
	})
}

// Workers on two connections count with FetchAdd, and also under a lock that
// they take together with the bytes beside it.
func TestContendedCounterAndLock(t *testing.T) {
	const lock, guarded, counter = 0, 8, 16
	const workers, rounds = 6, 40
	onOurs(t, func(t *testing.T, tr transport) {
		region, ctx := newRegion(t, 24), testContext(t)
		shares := []*share{tr.share(t, region, allRights), tr.share(t, region, allRights)}
		if !tr.hasAtomics(t) {
			_, err := shares[0].remote.FetchAdd(ctx, counter, 1)
			wantErr(t, err, errors.ErrUnsupported)
			_, err = shares[0].remote.CompareAndSwap(ctx, lock, 0, 1)
			wantErr(t, err, errors.ErrUnsupported)
			if tr == rdma && os.Getenv("MODELNIC_CARD") == "bnxt_re" && !strings.Contains(err.Error(), "before rdma-core 47") {
				t.Errorf("%q does not name the release that is needed", err)
			}
			return
		}
		var waits []func() error
		for w := range workers {
			r := shares[w%2].remote
			waits = append(waits, start(t, func() error {
				var b rdmanet.Batch
				value := make([]byte, 8)
				for done := 0; done < rounds; {
					var holder uint64
					b.CompareAndSwap(r, lock, 0, 1, &holder)
					b.Fence()
					b.Read(r, value, guarded)
					if err := b.Wait(ctx); err != nil {
						return err
					}
					if holder != 0 {
						continue
					}
					binary.NativeEndian.PutUint64(value, binary.NativeEndian.Uint64(value)+1)
					b.Write(r, value, guarded)
					b.Fence()
					b.CompareAndSwap(r, lock, 1, 0, nil)
					if err := b.Wait(ctx); err != nil {
						return err
					}
					if _, err := r.FetchAdd(ctx, counter, 3); err != nil {
						return err
					}
					done++
				}
				return nil
			}))
		}
		for _, wait := range waits {
			must(t, wait())
		}
		for off, want := range map[int64]uint64{lock: 0, guarded: workers * rounds, counter: 3 * workers * rounds} {
			if got, err := shares[0].remote.CompareAndSwap(ctx, off, want, want); got != want || err != nil {
				t.Errorf("offset %d holds %d, %v; want %d", off, got, err, want)
			}
		}
	})
}

func TestBadOperationsFailLocally(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		s, ctx, p := tr.share(t, newRegion(t, 100), allRights), testContext(t), []byte{1, 2}
		second := func(_ any, err error) error { return err }
		for _, off := range []int64{-1, 99, 100, math.MaxInt64, math.MinInt64} {
			wantOpError(t, second(s.remote.WriteAt(p, off)), "write", syscall.EINVAL)
		}
		wantErr(t, second(s.remote.ReadAt(p, -1)), syscall.EINVAL)
		wantErr(t, second(s.owner.Export(s.region, 0)), syscall.EINVAL)
		wantErr(t, second(rdmanet.NewRegion(0)), syscall.EINVAL)

		var b rdmanet.Batch
		b.Write(s.remote, p, 0)
		b.Read(s.remote, p, 99)
		wantErr(t, b.Wait(ctx), syscall.EINVAL)
		b.ReadInto(s.remote, 0, newRegion(t, 10), 5, 6)
		wantErr(t, b.Wait(ctx), syscall.EINVAL)

		atomics := tr.hasAtomics(t)
		if atomics {
			wantErr(t, second(s.remote.FetchAdd(ctx, 4, 1)), syscall.EINVAL)
			wantErr(t, second(s.remote.FetchAdd(ctx, 96, 1)), syscall.EINVAL)
		}
		s.export(t, rdmanet.RemoteRead)
		wantErr(t, second(s.remote.WriteAt(p, 0)), syscall.EACCES)
		if atomics {
			wantErr(t, second(s.remote.CompareAndSwap(ctx, 0, 0, 1)), syscall.EACCES)
		}
		expect(t, io.NewSectionReader(s.remote, 0, 100), make([]byte, 100))
		s.export(t, rdmanet.RemoteWrite)
		wantErr(t, second(s.remote.ReadAt(p, 0)), syscall.EACCES)
		exchange(t, s.owner, s.user)
	})
}

func TestBadTokens(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		region := newRegion(t, 100)
		s, other := tr.share(t, region, allRights), tr.share(t, region, allRights)
		forged := s.grant.Token()
		forged[15] ^= 1
		_, err := s.user.Import(forged[:3])
		wantOpError(t, err, "import", syscall.EINVAL)

		must(t, s.grant.Close())
		must(t, s.grant.Close())
		for _, token := range [][]byte{forged, other.grant.Token(), s.grant.Token()} {
			_, err = s.user.Import(token)
			wantOpError(t, err, "import", syscall.EACCES)
		}
		_, err = s.remote.ReadAt(make([]byte, 1), 0)
		wantErr(t, err, syscall.EACCES)
		exchange(t, s.owner, s.user)
		_, err = other.remote.ReadAt(make([]byte, 1), 0)
		must(t, err)
	})
}

func TestRemoteMemoryNeedsBothEnds(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		ln := tr.listen(t, rdmanet.ListenConfig{})
		client := dial(t, rdmanet.Dialer{Config: rdmanet.Config{RemoteMemory: true}}, tr.network, ln.Addr().String())
		server := accept(t, ln)
		for _, c := range []net.Conn{client, server} {
			_, err := c.(*rdmanet.Conn).Export(newRegion(t, 1), allRights)
			wantErr(t, err, errors.ErrUnsupported)
			_, err = c.(*rdmanet.Conn).Import(make([]byte, 16))
			wantErr(t, err, errors.ErrUnsupported)
		}
		exchange(t, client, server)
	})
}

func TestRemoteDeadlineAndContext(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		s, p := tr.share(t, newRegion(t, 1<<20), allRights), make([]byte, 1<<20)
		must(t, s.remote.SetDeadline(time.Now().Add(20*time.Millisecond)))
		var err error
		for err == nil {
			_, err = s.remote.ReadAt(p, 0)
		}
		wantOpError(t, err, "read", os.ErrDeadlineExceeded)
		must(t, s.remote.SetDeadline(time.Time{}))

		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		local := newRegion(t, 1<<20)
		var b rdmanet.Batch
		for err = nil; err == nil; err = b.Wait(ctx) {
			b.ReadInto(s.remote, 0, local, 0, 1<<20)
		}
		wantErr(t, err, context.DeadlineExceeded)
		_, err = s.remote.ReadAt(p, 0)
		must(t, err)
	})
}

func TestCloseInMidOperation(t *testing.T) {
	const size = 1 << 20
	closers := map[string]func(s *share, local *rdmanet.Region) io.Closer{
		"grant":        func(s *share, _ *rdmanet.Region) io.Closer { return s.grant },
		"region":       func(s *share, _ *rdmanet.Region) io.Closer { return s.region },
		"local region": func(_ *share, local *rdmanet.Region) io.Closer { return local },
		"owner":        func(s *share, _ *rdmanet.Region) io.Closer { return s.owner },
		"user":         func(s *share, _ *rdmanet.Region) io.Closer { return s.user },
	}
	onOurs(t, func(t *testing.T, tr transport) {
		for name, closer := range closers {
			t.Run(name, func(t *testing.T) {
				s, local, data := tr.share(t, newRegion(t, size), allRights), newRegion(t, size), pattern(size)
				copy(local.Bytes(), data)
				copy(s.region.Bytes(), data)
				wait := start(t, func() error {
					var b rdmanet.Batch
					for got := make([]byte, size); ; {
						b.WriteFrom(s.remote, 0, local, 0, size)
						b.Read(s.remote, got, 0)
						if b.Wait(t.Context()) != nil {
							return nil
						}
						if !bytes.Equal(got, data) {
							return errors.New("a read succeeded with the wrong bytes")
						}
					}
				})
				letBlock()
				must(t, closer(s, local).Close())
				must(t, wait())
				if name != "owner" && name != "user" {
					exchange(t, s.owner, s.user)
				}
				if name != "region" {
					must(t, s.grant.Close())
					expect(t, bytes.NewReader(s.region.Bytes()), data)
				}
				s.region.Bytes()[0] = 1 // a stale slice is harmless
			})
		}
	})
}
