//go:build unix

// Mappedfile serves a file from a mapping of it, so that the card reads the page cache
// and the server's CPU copies nothing. The client checks the file's SHA-256.
//
//	mappedfile -serve FILE rdma://192.0.2.1:9000    serves one client
//	mappedfile rdma://192.0.2.1:9000                fetches the file
//
// The server locks the whole file in memory, so `ulimit -l` must allow that. On soft://
// it needs no hardware, and copies.
package main

import (
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"syscall"

	"github.com/rdmanet/rdmanet/rdmanet"
)

func main() {
	file := flag.String("serve", "", "the file to serve; without it, be the client")
	flag.Parse()
	log.SetFlags(0)
	if flag.NArg() != 1 {
		log.Fatal("usage: mappedfile [-serve FILE] rdma://HOST:PORT")
	}
	if err := run(*file, flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

func run(file, address string) error {
	if file == "" {
		return fetch(address, os.Stdout)
	}
	ln, err := rdmanet.Listen("", address)
	if err != nil {
		return err
	}
	defer ln.Close()
	log.Print("listening on ", ln.Addr())
	return serve(ln, file, os.Stdout)
}

// serve sends one client the file's hash, and then the file.
func serve(ln net.Listener, name string, out io.Writer) error {
	data, err := mapFile(name)
	if err != nil {
		return err
	}
	defer syscall.Munmap(data) //nolint:errcheck // it fails only for a slice that Mmap did not return
	region, err := rdmanet.RegionOf(data)
	if err != nil {
		return err
	}
	defer region.Close() // before the file is unmapped
	sum := sha256.Sum256(data)

	accepted, err := ln.Accept()
	if err != nil {
		return err
	}
	defer accepted.Close()
	conn, ok := accepted.(*rdmanet.Conn)
	if !ok {
		return errors.New("the client came over TCP, which cannot send from a region")
	}
	if _, err := conn.Write(sum[:]); err != nil {
		return err
	}
	n, err := conn.WriteRegion(region, 0, len(data))
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "sent %d bytes, of which the CPU copied %d\n", n, uint64(n)-conn.Stats().BytesInPlace)
	return conn.Close()
}

// mapFile makes a shared mapping, since the kernel would copy a private one to pin it.
func mapFile(name string) ([]byte, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	data, err := syscall.Mmap(int(f.Fd()), 0, int(info.Size()), syscall.PROT_READ, syscall.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("cannot map the %d bytes of %s: %w", info.Size(), name, err)
	}
	return data, nil
}

// fetch reads a file from the server, and checks it against the hash that came first.
func fetch(address string, out io.Writer) error {
	conn, err := rdmanet.Dial("", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	var want [sha256.Size]byte
	if _, err := io.ReadFull(conn, want[:]); err != nil {
		return err
	}
	hash := sha256.New()
	n, err := io.Copy(hash, conn)
	if err != nil {
		return err
	}
	if got := [sha256.Size]byte(hash.Sum(nil)); got != want {
		return fmt.Errorf("the %d bytes received have SHA-256 %x, and the server said %x", n, got, want)
	}
	fmt.Fprintf(out, "received %d bytes with the right SHA-256, %x\n", n, want)
	return nil
}
