package rdmanet_test

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// Listeners on "auto" that have ReusePort work together in the same way whether or not they are of
// one process. The tests of rdmago try separate processes.

// A sibling is such a listener, which answers each client with its name.
type sibling struct {
	net.Listener
	served sync.WaitGroup
}

func startSibling(t *testing.T, address string, name byte) *sibling {
	s := &sibling{Listener: listen(t, rdmanet.ListenConfig{ReusePort: true}, "auto", address)}
	s.served.Go(func() {
		for c, err := s.Accept(); err == nil; c, err = s.Accept() {
			s.served.Go(func() {
				defer c.Close()
				if _, err := c.Read(make([]byte, 1)); err == nil {
					_, _ = c.Write(append([]byte{name}, c.RemoteAddr().String()+" "+c.LocalAddr().String()...))
				}
			})
		}
	})
	t.Cleanup(s.stop)
	return s
}

func (s *sibling) stop() {
	_ = s.Close()
	s.served.Wait()
}

// askSibling returns the name of the one that answers over RDMA.
func askSibling(cfg rdmanet.Config, address string) (name byte, err error) {
	c, err := (&rdmanet.Dialer{Config: cfg, Timeout: patience}).Dial("rdma", address)
	if err != nil {
		return 0, err
	}
	defer c.Close()
	_, writeErr := c.Write([]byte("?"))
	answer, err := io.ReadAll(c)
	if len(answer) == 0 || string(answer[1:]) != c.LocalAddr().String()+" "+address || c.RemoteAddr().String() != address {
		return 0, errors.Join(errors.New("the answer is "+string(answer)), writeErr, err)
	}
	return answer[0], nil
}

func TestEverySiblingServesOverRDMA(t *testing.T) {
	oneSimulatedFabric(t)
	address := startSibling(t, "127.0.0.1:0", 'A').Addr().String()
	startSibling(t, address, 'B')
	startSibling(t, address, 'C')
	for _, cfg := range []rdmanet.Config{{}, {DisableSharing: true}, {OutageTimeout: -1}} {
		for seen, limit := map[byte]bool{}, time.Now().Add(patience); len(seen) < 3; {
			name, err := askSibling(cfg, address)
			must(t, err)
			if seen[name] = true; time.Now().After(limit) {
				t.Fatalf("with %+v, only %v have answered", cfg, seen)
			}
		}
	}
}

func TestSiblingsThatComeAndGoLoseNoClient(t *testing.T) {
	oneSimulatedFabric(t)
	current := startSibling(t, "127.0.0.1:0", 'A')
	address := current.Addr().String()
	_, err := askSibling(rdmanet.Config{}, address)
	must(t, err)

	ctx, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer cancel()
	answered := make(chan struct{})
	for range 4 {
		clients.Go(func() {
			for ctx.Err() == nil {
				if _, err := askSibling(rdmanet.Config{}, address); err != nil {
					t.Error(err)
				}
				select {
				case answered <- struct{}{}:
				case <-ctx.Done():
				}
			}
		})
	}
	for range 20 {
		next := startSibling(t, address, 'A')
		for range 20 {
			<-answered
		}
		var stopping sync.WaitGroup
		stopping.Go(current.stop)
		for range 20 {
			<-answered
		}
		stopping.Wait()
		current = next
	}
}

func TestADialToASharedPortThatNobodyAcceptsUsesTCPOnce(t *testing.T) {
	oneSimulatedFabric(t)
	t.Cleanup(rdmanet.SetHeadStart(200 * time.Millisecond))
	ln := listen(t, rdmanet.ListenConfig{ReusePort: true}, "auto", "127.0.0.1:0")
	client, reason := dialAuto(t, rdmanet.Dialer{}, ln.Addr().String())
	if _, isTCP := client.(*net.TCPConn); !isTCP {
		t.Fatalf("the dial has given a %T, with the reason %v", client, reason)
	}
	exchange(t, accept(t, ln), client)
	expectNothingAccepted(t, ln)
}
