// This program imports rdmanet and is also built by rdmago. For each network in its
// arguments it prints what carries a connection of rdmanet's, and then one of net's.
package main

import (
	"fmt"
	"io"
	"net"
	"os"

	"github.com/rdmanet/rdmanet/rdmanet"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func try(network string, listen func(string, string) (net.Listener, error), dial func(string, string) (net.Conn, error)) {
	l := must(listen(network, "127.0.0.1:0"))
	client := must(dial(network, fmt.Sprint("localhost:", l.Addr().(*net.TCPAddr).Port)))
	server := must(l.Accept())
	must(fmt.Fprintf(client, "%T %s %s\n", client, rdmanet.InfoOf(client).Network, rdmanet.InfoOf(server).Network))
	must(0, client.Close())
	must(io.Copy(os.Stdout, server))
	must(0, l.Close())
}

func main() {
	for _, network := range os.Args[1:] {
		try(network, rdmanet.Listen, rdmanet.Dial)
	}
	try("tcp", net.Listen, net.Dial)
}
