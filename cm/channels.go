package cm

import (
	"slices"
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
)

const (
	// maxDialChannels bounds the descriptors that dials take, which is two each.
	maxDialChannels = 256

	// A spare channel is closed once it has gone unused for a whole period of this length.
	channelTrimPeriod = time.Second
)

// dialChannels lends event channels to dialers, and keeps those that come back.
var dialChannels struct {
	mu       sync.Mutex         // guards the rest
	lent     int                // counting those that are being opened
	spare    []*ibverbs.Channel // the most recently used is last
	unused   int                // how many of the first spare ones nobody has taken since the last trim
	trimming bool               // a trim is coming
}

// borrowChannel returns a channel with no IDs, or nil if none can be had.
func borrowChannel() *ibverbs.Channel {
	channel, mayOpen := takeSpareChannel()
	if !mayOpen {
		return channel
	}
	channel, err := ibverbs.NewChannel()
	if err != nil { // descriptors are short, and the shared channel will do
		dialChannels.mu.Lock()
		defer dialChannels.mu.Unlock()
		dialChannels.lent--
	}
	return channel
}

// takeSpareChannel returns a spare channel, or else reports whether the caller
// may open one.
func takeSpareChannel() (channel *ibverbs.Channel, mayOpen bool) {
	p := &dialChannels
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lent == maxDialChannels {
		return nil, false
	}
	p.lent++
	if len(p.spare) == 0 {
		return nil, true
	}
	last := len(p.spare) - 1
	channel, p.spare, p.unused = p.spare[last], p.spare[:last], min(p.unused, last)
	return channel, false
}

// returnChannel takes back what borrowChannel returned, once it has no IDs.
func returnChannel(channel *ibverbs.Channel) {
	if channel == nil {
		return
	}
	channel.Resume()
	p := &dialChannels
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lent--
	p.spare = append(p.spare, channel)
	if !p.trimming {
		p.trimming, p.unused = true, len(p.spare)
		time.AfterFunc(channelTrimPeriod, trimChannels)
	}
}

func trimChannels() {
	p := &dialChannels
	p.mu.Lock()
	unused := p.spare[:p.unused]
	p.spare = slices.Clone(p.spare[p.unused:])
	p.unused = len(p.spare)
	if p.trimming = len(p.spare) > 0; p.trimming {
		time.AfterFunc(channelTrimPeriod, trimChannels)
	}
	p.mu.Unlock()
	for _, channel := range unused {
		channel.Close()
	}
}
