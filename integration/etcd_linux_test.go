package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"
)

// An etcdCluster is three members, built by rdmago.
type etcdCluster struct {
	t       *testing.T
	folders [3]string
	nodes   [3]*daemon
}

func etcdURL(node int) string     { return fmt.Sprintf("http://%s:%d", host, 2379+10*node) }
func etcdPeerURL(node int) string { return fmt.Sprintf("http://%s:%d", host, 2380+10*node) }

func (c *etcdCluster) start(node int) {
	if c.folders[node] == "" {
		c.folders[node] = c.t.TempDir()
	}
	name := fmt.Sprint("etcd", node)
	c.nodes[node] = rdmago.start(c.t, name, "etcd", "--name", name, "--data-dir", c.folders[node],
		"--listen-client-urls", etcdURL(node), "--advertise-client-urls", etcdURL(node),
		"--listen-peer-urls", etcdPeerURL(node), "--initial-advertise-peer-urls", etcdPeerURL(node),
		"--initial-cluster", fmt.Sprintf("etcd0=%s,etcd1=%s,etcd2=%s", etcdPeerURL(0), etcdPeerURL(1), etcdPeerURL(2)),
		"--election-timeout", "4000") // milliseconds, so that a busy machine causes no election
}

// etcdctl runs etcd's own client against one node.
func (c *etcdCluster) etcdctl(b builder, node int, stdin string, args ...string) (string, error) {
	flags := []string{"--endpoints", etcdURL(node), "--dial-timeout", patience.String(), "--command-timeout", patience.String()}
	return b.run(c.t, stdin, "etcdctl", append(flags, args...)...)
}

func (c *etcdCluster) put(b builder, node int, key, value string) error {
	_, err := c.etcdctl(b, node, value, "put", key)
	return err
}

func (c *etcdCluster) wantValue(b builder, node int, key, want string) error {
	got, err := c.etcdctl(b, node, "", "get", "--print-value-only", key)
	if err == nil && got != want+"\n" {
		err = fmt.Errorf("%s's client of node %d read %d bytes of %s, %.20q; want %.20q", b, node, len(got), key, got, want)
	}
	return err
}

// awaitLeader waits until all the nodes follow one of them, and returns that one.
func (c *etcdCluster) awaitLeader(nodes ...int) (leader int) {
	eventually(c.t, "a leader", func() bool {
		var members, leaders []uint64
		for _, node := range nodes {
			var report []struct {
				Status struct {
					Leader uint64
					Header struct {
						Member uint64 `json:"member_id"`
					}
				}
			}
			out, err := c.etcdctl(rdmago, node, "", "endpoint", "status", "--write-out", "json")
			check(c.t, err)
			check(c.t, json.Unmarshal([]byte(out), &report))
			members, leaders = append(members, report[0].Status.Header.Member), append(leaders, report[0].Status.Leader)
		}
		i := slices.Index(members, leaders[0])
		if i < 0 || len(slices.Compact(leaders)) > 1 {
			return false
		}
		leader = nodes[i]
		return true
	})
	return leader
}

const etcdValueSize = 1 << 20

func etcdValue(key string) string { return key + randomText(etcdValueSize) }

// serve writes a key through each of the nodes, with both builds of the client, and
// reads it through the next.
func (c *etcdCluster) serve(round string, nodes ...int) {
	var senders []*daemon
	for _, node := range nodes {
		senders = append(senders, c.nodes[node])
	}
	overRDMA(c.t, senders, etcdValueSize, func() {
		for i, node := range nodes {
			key, next := fmt.Sprint(round, node), nodes[(i+1)%len(nodes)]
			stop := meanwhile(c.t, func() error { return c.put(stock, node, "stock/"+key, "over TCP") })
			err := errors.Join(c.put(rdmago, node, key, etcdValue(key)), c.wantValue(rdmago, next, key, etcdValue(key)))
			stop()
			check(c.t, err)
			check(c.t, c.wantValue(stock, next, "stock/"+key, "over TCP"))
		}
	})
}

func TestEtcdCluster(t *testing.T) {
	needUnmodified(t)
	c := &etcdCluster{t: t}
	for node := range c.nodes {
		c.start(node)
	}
	for _, d := range c.nodes {
		d.awaitOutput(t, "ready to serve client requests")
	}
	leader := c.awaitLeader(0, 1, 2)
	a, b := (leader+1)%3, (leader+2)%3

	// Each watcher starts from the first revision, so it misses nothing however late it connects.
	watch := func(by builder, node int) *daemon {
		return by.start(t, string(by)+"'s watcher", "etcdctl", "--endpoints", etcdURL(node), "--dial-timeout", patience.String(),
			"watch", "--rev", "1", "--prefix", "stock/")
	}
	watchers := []*daemon{watch(rdmago, a), watch(stock, b)}
	c.serve("early", 0, 1, 2)

	t.Logf("killing node %d, the leader", leader)
	c.nodes[leader].kill()
	c.awaitLeader(a, b)
	c.serve("late", a, b)
	early, late := fmt.Sprint("early", leader), fmt.Sprint("late", a)
	check(t, c.wantValue(rdmago, b, early, etcdValue(early)))
	for _, w := range watchers {
		w.awaitOutput(t, "stock/"+late)
	}

	t.Logf("starting node %d again", leader)
	c.start(leader)
	c.nodes[leader].awaitOutput(t, "ready to serve client requests")
	c.awaitLeader(0, 1, 2)
	check(t, c.wantValue(rdmago, leader, late, etcdValue(late)))
	c.serve("last", 0, 1, 2)
}
