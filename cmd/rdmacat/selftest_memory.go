package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"syscall"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// This file holds selftest's trials of remote memory. The listener owns the memory,
// and the client reaches it.

const trialRegionSize = 512 << 10

// An exported is a region that the client may reach.
type exported struct {
	*rdmanet.Region
	grant *rdmanet.Grant
}

// export gives the client a region that holds contents. The caller closes it.
func export(p *peer, contents []byte, access rdmanet.Access) (exported, error) {
	region, err := rdmanet.NewRegion(len(contents))
	if err != nil {
		return exported{}, err
	}
	copy(region.Bytes(), contents)
	grant, err := p.conn.(*rdmanet.Conn).Export(region, access)
	if err == nil {
		err = sendNote(p, grant.Token())
	}
	if err != nil {
		return exported{}, errors.Join(err, region.Close())
	}
	return exported{region, grant}, nil
}

func importRemote(p *peer) (*rdmanet.Remote, error) {
	var token []byte
	if err := receiveNote(p, &token); err != nil {
		return nil, err
	}
	return p.conn.(*rdmanet.Conn).Import(token)
}

// inPieces calls move for pieces of growing, odd sizes that together cover a region.
func inPieces(move func(off, n int) error) error {
	for off, n := 0, 1; off < trialRegionSize; off, n = off+n, 2*n+1 {
		if err := move(off, min(n, trialRegionSize-off)); err != nil {
			return err
		}
	}
	return nil
}

// regionContents is what the region holds at first, and after each round of writes.
var regionContents = []string{"as exported", "after WriteAt", "after WriteFrom"}

func ownMemory(ctx context.Context, p *peer) error {
	region, err := export(p, pattern(regionContents[0], trialRegionSize), rdmanet.RemoteRead|rdmanet.RemoteWrite)
	if err != nil {
		return err
	}
	defer region.Close()
	for i, label := range regionContents[1:] {
		if err := awaitPeer(p); err != nil {
			return err
		}
		if err := compare("the region "+label, region.Bytes(), pattern(label, trialRegionSize)); err != nil {
			return err
		}
		if last := i == len(regionContents)-2; last {
			if err := region.grant.Close(); err != nil {
				return err
			}
		}
		if err := signalPeer(p); err != nil {
			return err
		}
	}
	if err := awaitPeer(p); err != nil {
		return err
	}
	return p.shutdown(ctx)
}

func useMemory(ctx context.Context, p *peer) error {
	remote, err := importRemote(p)
	if err != nil {
		return err
	}
	local, err := rdmanet.NewRegion(trialRegionSize)
	if err != nil {
		return err
	}
	defer local.Close()
	buf := local.Bytes()
	var batch rdmanet.Batch
	wait := func() error {
		batch.Start()
		return batch.Wait(ctx)
	}
	// Each round reads all that the region holds, and then overwrites it.
	rounds := []struct {
		name        string
		read, write func(off, n int) error
	}{{
		"ReadAt",
		func(off, n int) error { _, err := remote.ReadAt(buf[off:off+n], int64(off)); return err },
		func(off, n int) error { _, err := remote.WriteAt(buf[off:off+n], int64(off)); return err },
	}, {
		"ReadInto",
		func(off, n int) error { batch.ReadInto(remote, int64(off), local, off, n); return wait() },
		func(off, n int) error { batch.WriteFrom(remote, int64(off), local, off, n); return wait() },
	}}
	for i, round := range rounds {
		clear(buf)
		if err := inPieces(round.read); err != nil {
			return err
		}
		if err := compare(round.name, buf, pattern(regionContents[i], trialRegionSize)); err != nil {
			return err
		}
		copy(buf, pattern(regionContents[i+1], trialRegionSize))
		if err := inPieces(round.write); err != nil {
			return err
		}
		if err := signalPeer(p); err != nil {
			return err
		}
		if err := awaitPeer(p); err != nil {
			return err
		}
	}
	_, err = remote.ReadAt(make([]byte, 1), 0)
	if err := expectError("ReadAt after the revocation", err, syscall.EACCES); err != nil {
		return err
	}
	if err := signalPeer(p); err != nil {
		return err
	}
	return p.shutdown(ctx)
}

// No two bytes of these numbers are alike, and their sum carries from byte to byte,
// so a device that takes any of them in the other byte order gets another result.
const (
	wordAtFirst uint64 = 0x01020304_05060708
	wordAddend  uint64 = 0x10203040_50fdfeff
	wordSwapped uint64 = 0xf1e2d3c4_b5a69788
)

// ownAtomics exports two words, one for FetchAdd and one for CompareAndSwap, and at
// the end tells the client what its CPU reads there.
func ownAtomics(ctx context.Context, p *peer) error {
	order := binary.NativeEndian
	region, err := export(p, order.AppendUint64(order.AppendUint64(nil, wordAtFirst), wordAtFirst), rdmanet.RemoteAtomic)
	if err != nil {
		return err
	}
	defer region.Close()
	if err := awaitPeer(p); err != nil {
		return err
	}
	if err := sendNote(p, [2]uint64{order.Uint64(region.Bytes()), order.Uint64(region.Bytes()[8:])}); err != nil {
		return err
	}
	return p.shutdown(ctx)
}

func useAtomics(ctx context.Context, p *peer) error {
	remote, err := importRemote(p)
	if err != nil {
		return err
	}
	var added, missed, swapped uint64
	var batch rdmanet.Batch
	batch.FetchAdd(remote, 0, wordAddend, &added)
	batch.CompareAndSwap(remote, 8, bits.ReverseBytes64(wordAtFirst), 0, &missed)
	batch.Fence()
	batch.CompareAndSwap(remote, 8, wordAtFirst, wordSwapped, &swapped)
	batch.Start()
	batchErr := batch.Wait(ctx)
	if batchErr != nil && !errors.Is(batchErr, errors.ErrUnsupported) {
		return batchErr
	}

	var owner [2]uint64
	if err := signalPeer(p); err != nil {
		return err
	}
	if err := receiveNote(p, &owner); err != nil {
		return err
	}
	if err := p.shutdown(ctx); err != nil {
		return err
	}
	if batchErr != nil {
		return skipped{"one of the two devices has no atomics"}
	}
	return errors.Join(
		compareWord("the result of FetchAdd", added, wordAtFirst),
		compareWord("the owner's word after FetchAdd", owner[0], wordAtFirst+wordAddend),
		compareWord("the result of a CompareAndSwap that must miss", missed, wordAtFirst),
		compareWord("the result of a CompareAndSwap that must hit", swapped, wordAtFirst),
		compareWord("the owner's word after CompareAndSwap", owner[1], wordSwapped))
}

func compareWord(what string, got, want uint64) error {
	switch got {
	case want:
		return nil
	case bits.ReverseBytes64(want):
		return fmt.Errorf("%s is 0x%016x, which is in the wrong byte order", what, got)
	}
	return fmt.Errorf("%s is 0x%016x instead of 0x%016x", what, got, want)
}
