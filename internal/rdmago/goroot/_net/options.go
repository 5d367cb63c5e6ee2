package net

import "time"

// The options in this file go to the socket, which checks them and gives them back to
// getsockopt, and then to the library. The others have no meaning there.

//rdmago:replace
func setLinger(fd *netFD, sec int) error {
	if err := kernelSetLinger(fd, sec); err != nil || fd.rdma == nil {
		return err
	}
	return fd.finish("set", fd.rdma.SetLinger(sec))
}

//rdmago:replace
func setReadBuffer(fd *netFD, bytes int) error {
	if err := kernelSetReadBuffer(fd, bytes); err != nil || fd.rdma == nil {
		return err
	}
	return fd.finish("set", fd.rdma.SetReadBuffer(bytes))
}

//rdmago:replace
func (c *TCPConn) SetKeepAlive(keepalive bool) error {
	if err := c.kernelSetKeepAlive(keepalive); err != nil || c.fd.rdma == nil {
		return err
	}
	return c.finishSet(c.fd.rdma.SetKeepAlive(keepalive))
}

//rdmago:replace
func (c *TCPConn) SetKeepAlivePeriod(d time.Duration) error {
	if err := c.kernelSetKeepAlivePeriod(d); err != nil || c.fd.rdma == nil {
		return err
	}
	return c.finishSet(c.fd.rdma.SetKeepAlivePeriod(d))
}

//rdmago:replace
func (c *TCPConn) SetKeepAliveConfig(config KeepAliveConfig) error {
	if err := c.kernelSetKeepAliveConfig(config); err != nil || c.fd.rdma == nil {
		return err
	}
	return c.finishSet(c.fd.rdma.SetKeepAliveConfig(config.Enable, config.Idle, config.Interval, config.Count))
}

func (c *TCPConn) finishSet(err error) error {
	if err = c.fd.finish("set", err); err != nil {
		return c.fd.opError("set", err)
	}
	return nil
}

// newTCPConn passes on the program's own choice of keepalive, but not package net's
// default, which would override RDMANET's. Like package net, it ignores errors.
//
//rdmago:replace
func newTCPConn(fd *netFD, idle time.Duration, config KeepAliveConfig, testPreHook func(*netFD), testHook func(KeepAliveConfig)) *TCPConn {
	rdma := fd.rdma
	fd.rdma = nil // nobody else has fd yet
	c := kernelNewTCPConn(fd, idle, config, testPreHook, testHook)
	fd.rdma = rdma
	if rdma == nil {
		return c
	}
	switch {
	case config.Enable:
		_ = rdma.SetKeepAliveConfig(true, config.Idle, config.Interval, config.Count)
	case idle != 0:
		rdma.SetKeepAliveIdle(idle)
	}
	return c
}

// isUsingMultipathTCP would take an unconnected socket for one that uses it.
//
//rdmago:replace
func isUsingMultipathTCP(fd *netFD) bool { return fd.rdma == nil && kernelIsUsingMultipathTCP(fd) }
