package rdmanet

import (
	"net"

	"github.com/rdmanet/rdmanet/internal/pollable"
)

func init() {
	pollable.Of = func(conn net.Conn) (_ pollable.Conn, network, device string) {
		c, ok := conn.(*Conn)
		if !ok {
			return nil, "", ""
		}
		if info := c.s.Info(); !info.Soft {
			device = info.Device
		}
		return c.s.Pollable(), string(c.family), device
	}
}
