package ibverbs

import (
	"fmt"
	"math"
)

// A provider is the library of rdma-core that drives one family of devices. Some accept
// an optional feature and then send wrong bytes, so a feature is used only where the
// provider's source shows that it is right.

// A since is the first release of rdma-core in which a provider gets a feature right.
type since int

const (
	yes since = 0 // in every release
	no  since = math.MaxInt32
)

// An emptyRead is a way to post a read of no bytes.
type emptyRead int

// datapath.h has the same values.
const (
	readFirst  emptyRead = iota // with no element, and as the first request of its call
	readBare                    // with no element, anywhere in a call
	readPadded                  // with one empty element
)

// A trust says what a provider may be asked to do.
type trust struct {
	inline  since // copy a short message while it is posted
	tail    since // send from two buffers at once
	atomics since

	emptyRead emptyRead

	// tidy says that a queue pair may be destroyed beside a poll, and that its
	// completions cannot be taken for those of a later one.
	tidy bool
}

var trusted = [...]trust{
	OtherDriver: {no, no, no, readFirst, false},
	MLX5:        {yes, yes, yes, readBare, true},
	IRDMA:       {yes, yes, yes, readBare, true},
	ERDMA:       {yes, yes, yes, readBare, false},
	RXE:         {yes, yes, yes, readBare, true},
	Model:       {yes, yes, yes, readBare, true},

	// siw takes the length of a read from its first element even if it has none.
	SIW: {yes, yes, yes, readPadded, true},

	// MANA ignores the inline flag, and has no atomics. Before 61 it sends the first of two
	// elements twice. Before 57 it gives the card a read with no element, which needs one.
	MANA: {no, 61, no, readPadded, false},

	// bnxt_re corrupts inline data from 47 to 56.0, and its checks of the inline size were
	// mended later still. Before 47 it misplaces the operand of fetch-and-add. From 47 to 49
	// a request with no element gets the length of the one before it in the same call.
	BNXT: {no, yes, 47, readFirst, true},
}

// Features are the optional parts of the verbs that may be used on a device.
type Features struct {
	Inline, Tail, Atomics Verdict

	// EmptyProbes is false if peers should probe the device by reading a real byte.
	EmptyProbes bool
}

// A Verdict says whether a feature may be used. The zero value says that it may.
type Verdict struct {
	WhyNot string
	Needs  int // the release of rdma-core that would allow it, or 0
}

// OK reports whether the feature may be used.
func (v Verdict) OK() bool { return v.WhyNot == "" }

// Features returns what may be used with d's provider from that release of rdma-core.
func (d Driver) Features(r Release) Features {
	judge := func(first since) Verdict {
		switch {
		case r.Major >= int(first):
			return Verdict{}
		case first == no:
			return Verdict{WhyNot: "the device's provider is not known to get that right"}
		}
		return Verdict{fmt.Sprintf("the provider %v gets that wrong before rdma-core %d, and this host has %v", d, first, r), int(first)}
	}
	t := trusted[d]
	return Features{Inline: judge(t.inline), Tail: judge(t.tail), Atomics: judge(t.atomics), EmptyProbes: t.emptyRead == readBare}
}
