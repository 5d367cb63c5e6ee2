package hca

import (
	"cmp"
	"fmt"
	"net/netip"
	"sync"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A Place says where to make a QueuePair.
type Place struct {
	Device    string
	Port      uint8
	PKeyIndex uint16

	// IP is an address by which rdma_cm may find the device, or is invalid.
	IP netip.Addr

	// Local and Remote are what Info reports.
	Local, Remote netip.AddrPort
}

// A QueuePair is an endpoint that its owner connects, and that needs no rdma_cm. The
// owner adds Handshake and FirstArrival to make a [fabric.Endpoint] of it.
type QueuePair struct {
	endpoint
	place      Place
	attributes ibverbs.Port

	connecting sync.Mutex // keeps Connect apart from Destroy; taken before endpoint.mu
}

// OpenQueuePair returns a queue pair to which receives may be posted. If the port is
// down, the error matches ENETDOWN.
func OpenQueuePair(at Place, opts fabric.Options) (*QueuePair, error) {
	d, err := acquireByName(at.Device, at.IP)
	if err != nil {
		return nil, err
	}
	q := &QueuePair{place: at}
	if q.attributes, _ = d.Port(at.Port); !q.attributes.Active {
		defer d.lease.release()
		return nil, cmp.Or(d.Failure(), fabric.Failure(syscall.ENETDOWN, fmt.Sprintf("RDMA port %s/%d is not active", at.Device, at.Port)))
	}
	if err := q.open(d, ibverbs.ID{}, opts); err != nil {
		return nil, err
	}
	q.info.Local, q.info.Remote, q.info.Rate, q.port = at.Local, at.Remote, q.attributes.Rate, at.Port
	if err := q.qp.Init(at.Port, at.PKeyIndex); err != nil {
		q.Stop()
		q.Close()
		return nil, err
	}
	return q, nil
}

// Port describes the port of q, as it was when q was made.
func (q *QueuePair) Port() ibverbs.Port { return q.attributes }

// Number returns the number by which a peer addresses q.
func (q *QueuePair) Number() uint32 { return q.qp.Number() }

// LimitReadDepth lowers Info's ReadDepth to the peer's, and returns the result.
func (q *QueuePair) LimitReadDepth(peers int) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.info.ReadDepth = min(q.info.ReadDepth, peers)
	return q.info.ReadDepth
}

// Connect makes q ready to receive and to send. It may block for a second, and may
// run beside Stop. On RoCE, a TrafficClass of zero stands for the port's default.
func (q *QueuePair) Connect(c ibverbs.Connection) error {
	if c.TrafficClass == 0 && q.attributes.Ethernet {
		c.TrafficClass = q.device.defaultTOS.of(q.place)
	}
	q.connecting.Lock()
	defer q.connecting.Unlock()
	q.mu.Lock()
	stopped := q.stopped
	q.mu.Unlock()
	if stopped {
		return fabric.ErrFlushed
	}
	if err := q.qp.Connect(c); err != nil {
		return cmp.Or(q.device.Failure(), err)
	}
	return nil
}

// Stop implements [fabric.Endpoint].
func (q *QueuePair) Stop() {
	q.beginStop()
	q.connecting.Lock()
	defer q.connecting.Unlock()
	q.destroyQP()
}

// Close implements [fabric.Endpoint].
func (q *QueuePair) Close() { q.releaseDevice() }
