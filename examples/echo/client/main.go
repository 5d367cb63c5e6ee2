// Client sends a line to the server, and prints the answer.
package main

import (
	"bufio"
	"flag"
	"fmt"
	"log"

	"github.com/rdmanet/rdmanet/rdmanet"
)

func main() {
	address := flag.String("dial", "auto://localhost:9000", "where the server is")
	flag.Parse()
	conn, err := rdmanet.Dial("tcp", *address) // was net.Dial
	if err != nil {
		log.Fatal(err)
	}
	if _, err := fmt.Fprintln(conn, "hello"); err != nil {
		log.Fatal(err)
	}
	answer, err := bufio.NewReader(conn).ReadString('\n')
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(answer)
	if err := conn.Close(); err != nil {
		log.Fatal(err)
	}
}
