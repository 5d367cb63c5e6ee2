package integration

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// A natsCluster is three servers with JetStream, built by rdmago.
type natsCluster struct {
	t       *testing.T
	folders [3]string
	nodes   [3]*daemon
}

func natsURL(node int) string      { return fmt.Sprintf("nats://%s:%d", host, 4222+node) }
func natsRouteURL(node int) string { return fmt.Sprintf("nats://%s:%d", host, 6222+node) }

func (c *natsCluster) start(node int) {
	if c.folders[node] == "" {
		c.folders[node] = c.t.TempDir()
	}
	name := fmt.Sprint("nats", node)
	c.nodes[node] = rdmago.start(c.t, name, "nats-server", "--name", name,
		"--addr", "0.0.0.0", "--port", strconv.Itoa(4222+node), "--client_advertise", host,
		"--cluster_name", "test", "--cluster", natsRouteURL(node), "--routes", natsRouteURL((node+1)%3)+","+natsRouteURL((node+2)%3),
		"--jetstream", "--store_dir", c.folders[node])
	c.nodes[node].awaitOutput(c.t, "Server is ready")
}

// nats runs NATS's own client against one node.
func (c *natsCluster) nats(b builder, node int, args ...string) (string, error) {
	return b.run(c.t, "", "nats", append([]string{"--server", natsURL(node), "--no-context"}, args...)...)
}

// echo sends count requests to a responder that echoes them.
func (c *natsCluster) echo(b builder, node int, subject, body string, count int) error {
	out, err := c.nats(b, node, "--timeout", patience.String(), "request", "--raw", "--count", strconv.Itoa(count), subject, "{{Count}}:"+body)
	var want []string
	for i := range count {
		want = append(want, fmt.Sprintf("%d:%s", i+1, body))
	}
	// The client exits 0 even if nobody answers.
	if got := strings.Fields(out); err == nil && !slices.Equal(got, want) {
		err = fmt.Errorf("%s's client of node %d sent %d requests to %s, and printed %.20q", b, node, count, subject, got)
	}
	return err
}

// await repeats a command until it succeeds and prints want, as it will once the
// cluster has its routes and leaders.
func (c *natsCluster) await(node int, want string, args ...string) {
	c.t.Helper()
	eventually(c.t, fmt.Sprintf("node %d to answer %q", node, args), func() bool {
		out, err := c.nats(rdmago, node, args...)
		return err == nil && strings.Contains(out, want)
	})
}

// serve checks that each of the nodes serves both builds of the client, and reaches
// both responders.
func (c *natsCluster) serve(responder *daemon, nodes ...int) {
	const size, count = 64 << 10, 32
	senders := []*daemon{responder}
	for _, node := range nodes {
		senders = append(senders, c.nodes[node])
		for _, subject := range []string{"rdmago", "stock"} {
			c.await(node, "ready", "request", "--raw", subject, "ready")
		}
	}
	overRDMA(c.t, senders, size*count, func() {
		for _, node := range nodes {
			stop := meanwhile(c.t, func() error { return c.echo(stock, node, "rdmago", "over-tcp", 3) })
			err := c.echo(rdmago, node, "rdmago", randomText(size), count)
			stop()
			check(c.t, err)
			check(c.t, c.echo(rdmago, node, "stock", "to-tcp", 3))
		}
	})
}

func TestNATSCluster(t *testing.T) {
	needUnmodified(t)
	c := &natsCluster{t: t}
	for node := range c.nodes {
		c.start(node)
	}
	responder := rdmago.start(t, "the responder", "nats", "--server", natsURL(0), "--no-context", "reply", "--echo", "rdmago")
	stock.start(t, "the stock responder", "nats", "--server", natsURL(1), "--no-context", "reply", "--echo", "stock")
	c.serve(responder, 0, 1, 2)
	c.await(0, "", "kv", "add", "--replicas", "3", "bucket")
	c.await(0, "", "kv", "put", "bucket", "early", "before the kill")

	t.Log("killing node 0, so that the responder must move")
	c.nodes[0].kill()
	c.serve(responder, 1, 2)
	c.await(1, "", "kv", "put", "bucket", "late", "after the kill")
	c.await(2, "before the kill", "kv", "get", "--raw", "bucket", "early")

	t.Log("starting node 0 again")
	c.start(0)
	c.serve(responder, 0, 1, 2)
	c.await(0, "after the kill", "kv", "get", "--raw", "bucket", "late")
}
