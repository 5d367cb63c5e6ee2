package main

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/rdmanet/rdmanet/internal/os/cmlist"
	"github.com/rdmanet/rdmanet/internal/status"
)

// This file merges the kernel's list with what the processes say. A reply may be false,
// so it can add lines under its own process, but never removes one of the kernel's.

// A group is a line, with the streams that follow it if it is a trunk.
type group struct {
	connectionReport
	streams []connectionReport
}

// A listing is the groups so far.
type listing struct {
	groups []*group
	kernel map[ports][]*group // those from the kernel that a process may describe
}

// ports are those of a line's two addresses.
type ports struct{ local, peer uint16 }

// reportConnections returns the lines, with the listeners first and each trunk's streams below it.
func reportConnections(ids []cmlist.ID, replies []status.Reply) []connectionReport {
	l := listing{kernel: map[ports][]*group{}}
	l.addIDs(ids)
	for _, r := range replies {
		l.addEntries(ownerOf(r.PID), r.Entries)
	}
	slices.SortFunc(l.groups, func(a, b *group) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), a.Local.Compare(b.Local), a.Peer.Compare(b.Peer),
			cmp.Compare(a.Device, b.Device), cmp.Compare(a.PID, b.PID), cmp.Compare(a.Trunk, b.Trunk))
	})
	reports := []connectionReport{} // so that JSON has [] for none
	for _, g := range l.groups {
		slices.SortFunc(g.streams, func(a, b connectionReport) int { return cmp.Compare(a.Stream, b.Stream) })
		reports = append(append(reports, g.connectionReport), g.streams...)
	}
	return reports
}

func (r connectionReport) rank() int {
	if r.State == cmlist.Listening.String() {
		return 0
	}
	return 1
}

func (l *listing) addIDs(ids []cmlist.ID) {
	owners := make(map[int]owner)
	for _, id := range ids {
		// These neither listen nor connect. rdmanet has one, to hold its device open.
		if id.State == cmlist.Idle || id.State == cmlist.Bound {
			continue
		}
		who, known := owners[id.Thread]
		if id.Module != "" {
			who = owner{Process: id.Module, Kernel: true}
		} else if !known {
			who = ownerOf(id.Thread)
			owners[id.Thread] = who
		}
		g := &group{connectionReport: connectionReport{
			State: id.State.String(), Local: id.Local, Peer: id.Peer, Device: id.Device, Port: id.Port, owner: who,
		}}
		l.groups = append(l.groups, g)
		if !who.Kernel {
			key := ports{id.Local.Port(), id.Peer.Port()}
			l.kernel[key] = append(l.kernel[key], g)
		}
	}
}

func (l *listing) addEntries(who owner, entries []status.Entry) {
	var trunk *group // package status has checked that one precedes each stream
	for _, e := range entries {
		switch e.Kind {
		case status.Listener:
			for _, g := range l.linesOf(who, e, cmlist.Listening) {
				g.Queued = e.Queued
			}
		case status.Trunk:
			trunk = l.linesOf(who, e, cmlist.Connected)[0]
			trunk.Trunk = e.ID
		case status.Stream:
			line := trunk.connectionReport
			line.State, line.Local, line.Peer, line.Stream, line.Queued = e.State, e.Local, e.Remote, e.ID, e.Queued
			trunk.streams = append(trunk.streams, line)
		}
	}
}

// linesOf returns the kernel's lines for a listener or a trunk, or else a new line in the
// given state. A listener on the wildcard address has one for each device.
func (l *listing) linesOf(who owner, e status.Entry, state cmlist.State) (lines []*group) {
	for _, g := range l.kernel[ports{e.Local.Port(), e.Remote.Port()}] {
		if g.isDescribedBy(who, e) {
			g.owner, g.Network = who, e.Network
			lines = append(lines, g)
		}
	}
	if len(lines) > 0 {
		return lines
	}
	g := &group{connectionReport: connectionReport{
		State: state.String(), Local: e.Local, Peer: e.Remote, Device: e.Device, owner: who, Network: e.Network,
	}}
	l.groups = append(l.groups, g)
	return []*group{g}
}

// isDescribedBy reports whether e, which who has sent, is about a line of the kernel's
// that has the same ports.
func (g *group) isDescribedBy(who owner, e status.Entry) bool {
	usesCM := e.Network == "rdma" || e.Network == "auto"
	mayOwn := g.PID == who.PID || g.PID == 0 // the kernel forgets the owner when its thread ends
	return usesCM && mayOwn && g.Network == "" && isHost(g.Local, e.Local) && isHost(g.Peer, e.Remote)
}

// isHost reports whether the kernel's address can be the one that a process names. The
// kernel has no zones, and in place of a loopback address it has a device's.
func isHost(kernel, named netip.AddrPort) bool {
	a, b := kernel.Addr().Unmap().WithZone(""), named.Addr().Unmap().WithZone("")
	return a == b || b.IsLoopback() || a.IsUnspecified() && b.IsUnspecified()
}
