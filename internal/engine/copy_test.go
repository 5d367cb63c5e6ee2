package engine

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"testing/iotest"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestBulkCopiesUseNoBuffer(t *testing.T) {
	inRig(t, sim.Config{Rate: 100e9, Delay: 5 * time.Microsecond}, Config{}, func(r *rig) {
		a, b := r.pair()
		var readDirect, writtenDirect int
		src, dst := bytes.NewReader(source), new(bytes.Buffer)
		go func() {
			_, readErr, writeErr := a.CopyFrom(readerFunc(func(p []byte) (int, error) {
				n, err := src.Read(p)
				if r.net.IsRegistered(p) {
					readDirect += n
				}
				return n, err
			}))
			if err := errors.Join(readErr, writeErr, a.CloseWrite()); err != nil {
				t.Error(err)
			}
		}()
		n, readErr, writeErr := b.CopyTo(writerFunc(func(p []byte) (int, error) {
			if r.net.IsRegistered(p) {
				writtenDirect += len(p)
			}
			return dst.Write(p)
		}))
		r.must(errors.Join(readErr, writeErr))
		// The first window comes before the ring has grown.
		if least := len(source) - defaultWindow; !bytes.Equal(dst.Bytes(), source) || min(readDirect, writtenDirect) < least {
			t.Errorf("of %d bytes, %d were read into slots and %d written from them", n, readDirect, writtenDirect)
		}
	})
}

// Each end's copy blocks while it has a slot on loan.
func TestBlockedCopyHoldsUpNeitherTheOtherDirectionNorClose(t *testing.T) {
	inRig(t, sim.Config{}, Config{}, func(r *rig) {
		a, b := r.pair()
		unblock, copied := make(chan struct{}), 0
		defer close(unblock)
		block := readerFunc(func([]byte) (int, error) { <-unblock; return 0, io.EOF })
		go func() { _, _, _ = a.CopyFrom(io.MultiReader(bytes.NewReader(source[:1<<20]), block)) }()
		go func() {
			_, _, _ = b.CopyTo(writerFunc(func(p []byte) (int, error) {
				if copied += len(p); copied == 1<<20 {
					<-unblock
				}
				return len(p), nil
			}))
		}()
		time.Sleep(time.Minute)
		if slots := r.net.Usage().Slots; slots != 2 {
			t.Errorf("%d large slots are held, want the 2 on loan", slots)
		}
		go func() { _, _ = b.Write(source) }()
		_, err := io.ReadFull(a, make([]byte, len(source)))
		r.must(err)
		r.takes(0, time.Millisecond, func() { r.must(errors.Join(a.Close(), b.Close())) })
	})
}

func TestCopyReportsTheOtherSidesFaults(t *testing.T) {
	inRig(t, sim.Config{}, Config{}, func(r *rig) {
		a, b := r.pair()
		n, err, _ := a.CopyFrom(iotest.DataErrReader(io.MultiReader(bytes.NewReader(source[:9]), iotest.ErrReader(errInjected))))
		if r.want(err, errInjected); n != 9 {
			t.Errorf("copied %d bytes, want the 9 that came with the error", n)
		}
		_, err, _ = a.CopyFrom(readerFunc(func(p []byte) (int, error) { return len(p) + 1, nil }))
		r.want(err, errBadCount)
		_, _, err = b.CopyTo(writerFunc(func(p []byte) (int, error) { return len(p) - 1, nil }))
		r.want(err, io.ErrShortWrite)
	})
}
