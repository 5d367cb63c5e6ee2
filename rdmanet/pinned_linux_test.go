package rdmanet_test

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"testing"

	"github.com/rdmanet/rdmanet/internal/os/memlock"
	"github.com/rdmanet/rdmanet/rdmanet"
)

// mlx5KiB is the most that a queue pair may pin on mlx5, with its buffers and its entries
// in a completion queue.
const mlx5KiB = 60

// unshared gives each connection a queue pair of its own.
var unshared = rdmanet.Config{DisableSharing: true}

// freshMLX5 waits until earlier tests have left nothing pinned. The device then opens
// again, with the completion queues of a host that has that many processors.
func freshMLX5(t *testing.T, processors int) {
	if _, limited := memlock.Limit(); limited || !onRDMACM || os.Getenv("MODELNIC_CARD") != "mlx5" {
		t.Skip("needs the model NIC with the profile mlx5, and no limit on locked memory")
	}
	awaitPinned(t, 0)
	before := runtime.GOMAXPROCS(processors)
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
}

// awaitPinned waits until the kernel counts at most that much, and returns its count.
func awaitPinned(t *testing.T, mostKiB int) (kiB int) {
	t.Helper()
	eventually(t, func() error {
		if kiB = readUsage(t).pinnedKiB; kiB > mostKiB {
			return fmt.Errorf("%d KiB are pinned, want at most %d", kiB, mostKiB)
		}
		return nil
	})
	return kiB
}

// unsharedPairs returns both ends of n connections.
func unsharedPairs(t *testing.T, n int) [][2]net.Conn {
	ln := rdma.listen(t, rdmanet.ListenConfig{Config: unshared})
	pairs := make([][2]net.Conn, n)
	for i := range pairs {
		pairs[i] = [2]net.Conn{dial(t, rdmanet.Dialer{Config: unshared}, rdma.network, ln.Addr().String()), accept(t, ln)}
	}
	return pairs
}

// A server with a thousand clients has as many queue pairs as this process.
func TestLittleIsPinnedAheadOfNeed(t *testing.T) {
	const ends, aheadKiB = 1000, 1000
	for _, processors := range []int{2, 32} {
		t.Run(fmt.Sprint(processors, " processors"), func(t *testing.T) {
			freshMLX5(t, processors)
			unsharedPairs(t, ends/2)
			t.Logf("%d ends pin %d KiB", ends, awaitPinned(t, ends*mlx5KiB+aheadKiB))
		})
	}
}

func TestPinnedMemoryFollowsTheSurvivors(t *testing.T) {
	const oneIn = 20
	for name, order := range map[string]func([][2]net.Conn){
		"every 20th": func([][2]net.Conn) {},
		"at random": func(pairs [][2]net.Conn) {
			rand.New(rand.NewPCG(1, 2)).Shuffle(len(pairs), func(i, j int) { pairs[i], pairs[j] = pairs[j], pairs[i] })
		},
	} {
		t.Run(name, func(t *testing.T) {
			freshMLX5(t, 2)
			pairs := unsharedPairs(t, scaled(500, 2000))
			t.Logf("%d ends pin %d KiB", 2*len(pairs), readUsage(t).pinnedKiB)
			order(pairs)
			var survivors [][2]net.Conn
			for i, pair := range pairs {
				if i%oneIn == 0 {
					survivors = append(survivors, pair)
					continue
				}
				must(t, pair[0].Close())
				must(t, pair[1].Close())
			}
			// A completion queue may be half empty, and none shrinks below 64 KiB.
			const halfEmptyKiB, smallQueuesKiB = 8, 1 << 10
			ends := 2 * len(survivors)
			t.Logf("%d ends pin %d KiB", ends, awaitPinned(t, ends*(mlx5KiB+halfEmptyKiB)+smallQueuesKiB))
			for _, pair := range survivors {
				exchange(t, pair[0], pair[1])
			}
		})
	}
}
