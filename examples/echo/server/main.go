// Server sends back whatever its clients send.
package main

import (
	"flag"
	"io"
	"log"

	"github.com/rdmanet/rdmanet/rdmanet"
)

func main() {
	address := flag.String("listen", "auto://:9000", "where to listen")
	flag.Parse()
	ln, err := rdmanet.Listen("tcp", *address) // was net.Listen
	if err != nil {
		log.Fatal(err)
	}
	log.Println("listening on", ln.Addr())
	for {
		conn, err := ln.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go func() {
			defer conn.Close()
			if _, err := io.Copy(conn, conn); err != nil {
				log.Println(err)
			}
		}()
	}
}
