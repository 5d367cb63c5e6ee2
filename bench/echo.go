package main

import (
	"errors"
	"net"
)

// echoRequest returns the operation that sends message and reads an answer of the same size through buf.
func echoRequest(c net.Conn, message, buf []byte) operation {
	return func() error { return sendAndReceive(c, message, buf, len(message)) }
}

// repeatEcho is the other end of echoRequest.
func repeatEcho(c net.Conn, message, buf []byte) error {
	for {
		if _, err := receive(c, buf, len(message)); err != nil {
			return err
		}
		if _, err := c.Write(message); err != nil {
			return err
		}
	}
}

func answerEcho(w *worker, c net.Conn) error { return repeatEcho(c, w.message, w.newBuffer()) }

func drivePingPong(w *worker, conns []net.Conn) (outcome, error) {
	var ops []operation
	for _, c := range conns {
		ops = append(ops, echoRequest(c, w.message, w.newBuffer()))
	}
	return w.measureLatency(oneWay, ops...)
}

func echoClient(w *worker) (operation, error) {
	c, err := w.connect()
	return echoRequest(c, w.message, w.newBuffer()), err
}

// dialClient makes a new connection for each request.
func dialClient(w *worker) (operation, error) {
	far, buf := address(w.Host, w.Port), w.newBuffer()
	return func() error {
		c, err := w.network.dial(far)
		if err != nil {
			return err
		}
		return errors.Join(sendAndReceive(c, w.message, buf, w.Size), c.Close())
	}, nil
}
