package main

import (
	"cmp"
	"os"
	"strings"
	"testing"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
)

func TestDoctorWarnsOfAnOldProvider(t *testing.T) {
	for _, c := range []struct {
		driver         ibverbs.Driver
		major          int
		detail, advice string
	}{
		{ibverbs.MLX5, 44, "card0 uses mlx5, from release 44.0 of rdma-core", ""},
		{ibverbs.BNXT, 44, "no atomics (the provider bnxt_re gets that wrong before rdma-core 47", "rdma-core 47 or later"},
		{ibverbs.BNXT, 47, "from release 47.0 of rdma-core; no inline sends", ""},
		{ibverbs.MANA, 60, "no sends from two buffers", "rdma-core 61 or later"},
	} {
		release := ibverbs.Release{Major: c.major}
		f := describeProviders([]ibverbs.Provider{{Device: "card0", Name: c.driver.String(), Release: release, Features: c.driver.Features(release)}})[0]
		if f.Failed || !strings.Contains(f.Detail, c.detail) || !strings.Contains(f.Advice, c.advice) || (f.Advice == "") != (c.advice == "") {
			t.Errorf("found %+v; want %q and the advice %q", f, c.detail, c.advice)
		}
	}
}

func TestDoctorNamesTheProvider(t *testing.T) {
	text, err := os.ReadFile("/dev/infiniband/fabric/card")
	if err != nil {
		t.Skip("this test needs the model NIC; scripts/test runs it there, and checks rxe and siw in the lab")
	}
	card := strings.TrimSpace(string(text))
	want := "model0 uses " + cmp.Or(map[string]string{"": "model", "e810": "irdma", "e810-roce": "irdma"}[card], card) + ","
	if f := describeProviders(ibverbs.Providers()); len(f) == 0 || !strings.HasPrefix(f[0].Detail, want) {
		t.Errorf("found %+v; want %q", f, want)
	}
}
