package main

import (
	"os"
	"strings"
	"testing"
)

func TestDoctorReportsDMABuf(t *testing.T) {
	card, err := os.ReadFile("/dev/infiniband/fabric/card")
	if err != nil {
		t.Skip("this test needs the model NIC; scripts/test runs it there, and checks rxe and siw in the lab")
	}
	want := "the driver of model0 can register a DMA-BUF"
	if strings.TrimSpace(string(card)) == "erdma" {
		want = "the driver of model0 cannot register a DMA-BUF"
	}
	if f := checkDMABuf(); len(f) != 1 || !strings.Contains(f[0].Detail, want) || f[0].Failed || f[0].Advice != "" {
		t.Errorf("found %+v; want %q", f, want)
	}
}
