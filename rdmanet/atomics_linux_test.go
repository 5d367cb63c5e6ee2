package rdmanet_test

import (
	"errors"
	"testing"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// These tests share one region through several devices of its owner's.

// expectOneDeviceServesAtomics has first and second export one region, through different devices.
func expectOneDeviceServesAtomics(t *testing.T, first, second transport) {
	region := newRegion(t, 8)
	holder, rival, neighbour := first.share(t, region, allRights), second.share(t, region, allRights), first.share(t, region, allRights)
	lock := func(s *share) (old uint64, err error) { return s.remote.CompareAndSwap(testContext(t), 0, 0, 1) }
	_, err := lock(rival)
	wantErr(t, err, errors.ErrUnsupported)
	for want, s := range []*share{holder, neighbour} {
		if old, err := lock(s); err != nil || old != uint64(want) {
			t.Fatalf("the lock held %d, %v; want %d", old, err, want)
		}
	}
	_, err = rival.remote.WriteAt(make([]byte, 8), 0)
	must(t, err)

	must(t, errors.Join(holder.grant.Close(), rival.grant.Close(), neighbour.grant.Close()))
	rival.export(t, allRights)
	if old, err := lock(rival); err != nil || old != 0 {
		t.Fatalf("once the others have gone, the lock held %d, %v", old, err)
	}
}

// onTwoCards runs test on the model NIC's profile that has atomics.
func onTwoCards(t *testing.T, test func()) {
	if !(outage{network: "both", meanwhile: "model1"}).suitsThisRun() {
		t.Skip("this test runs on the model NIC without a profile")
	}
	onOwnFabric(t, test, "MODELNIC_CARDS=2")
}

func TestTwoCardsDoNotBothServeAtomics(t *testing.T) {
	onTwoCards(t, func() { expectOneDeviceServesAtomics(t, rdma, transport{"rdma", "198.51.100.1"}) })
}

func TestACardAndSoftDoNotBothServeAtomics(t *testing.T) {
	onTwoCards(t, func() { expectOneDeviceServesAtomics(t, soft, rdma) })
}

func TestVerbsKeepsRemoteMemoryOnOneCard(t *testing.T) {
	onTwoCards(t, func() {
		region := newRegion(t, 8)
		for i := range uint64(6) {
			s := transport{"verbs", rdmaAddr}.share(t, region, allRights)
			if old, err := s.remote.FetchAdd(testContext(t), 0, 1); err != nil || old != i {
				t.Fatalf("on %s, FetchAdd = %d, %v; want %d", rdmanet.InfoOf(s.owner).Device, old, err, i)
			}
		}
	})
}
