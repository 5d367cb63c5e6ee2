package main

import (
	"bytes"
	"net"
)

// filler is every byte of an ordinary message. It is not zero, because the
// system would back all untouched pages with one page, which is faster to read.
const filler = 0xa5

func newMessage(size int) []byte { return bytes.Repeat([]byte{filler}, size) }

// newBuffer is bounded, so that many connections of large messages fit in memory.
func (w work) newBuffer() []byte { return make([]byte, min(w.Size, 256<<20/w.Conns)) }

// receive reads a message of the given size through buf, and returns its last byte.
func receive(c net.Conn, buf []byte, size int) (last byte, err error) {
	for {
		n, err := c.Read(buf[:min(size, len(buf))])
		if size -= n; size == 0 {
			return buf[n-1], nil
		} else if err != nil {
			return 0, err
		}
	}
}

// sendAndReceive writes message, and reads an answer of the given size through buf.
func sendAndReceive(c net.Conn, message, buf []byte, size int) error {
	if _, err := c.Write(message); err != nil {
		return err
	}
	_, err := receive(c, buf, size)
	return err
}
