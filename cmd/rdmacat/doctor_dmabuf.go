package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
)

// checkDMABuf says which devices can use GPU memory. Few programs need that, so to lack it
// is not even a warning. It says nothing where other checks have more to say.
func checkDMABuf() []cm.Finding {
	if ibverbs.Load() != nil {
		return nil
	}
	var lines []string
	if err := ibverbs.LoadDMABuf(); err != nil {
		lines = append(lines, err.Error())
	}
	answers := ibverbs.ProbeDMABuf()
	for _, device := range slices.Sorted(maps.Keys(answers)) {
		if err := answers[device]; err != nil {
			lines = append(lines, err.Error())
		} else {
			lines = append(lines, "the driver of "+device+" can register a DMA-BUF")
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return []cm.Finding{{Check: "dma-buf", Detail: "for GPU memory only: " + strings.Join(lines, "; ")}}
}
