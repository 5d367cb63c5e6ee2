package main

import (
	"fmt"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
)

// describeProviders names each device's provider and its version, and the features that are
// not used with it. It warns if a newer version would allow more.
func describeProviders(providers []ibverbs.Provider) []cm.Finding {
	var findings []cm.Finding
	for _, p := range providers {
		f := cm.Finding{Check: "provider", Detail: fmt.Sprintf("%s uses %s, from %v of rdma-core", p.Device, p.Name, p.Release)}
		needs := 0
		for _, feature := range []struct {
			name string
			ibverbs.Verdict
		}{{"inline sends", p.Features.Inline}, {"sends from two buffers", p.Features.Tail}, {"atomics", p.Features.Atomics}} {
			if !feature.OK() {
				f.Detail += fmt.Sprintf("; no %s (%s)", feature.name, feature.WhyNot)
				needs = max(needs, feature.Needs)
			}
		}
		if needs != 0 {
			f.Advice = fmt.Sprintf("connections work as it is; for more of these features, install rdma-core %d or later", needs)
		}
		findings = append(findings, f)
	}
	return findings
}
