package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"
)

// The protocol of --bench. For each test the client sends a benchRequest, which
// the server echoes; then messages of the requested size, whose first byte is 1
// in all but the last, and whose other bytes are 0; and the server ends with a
// benchReport. Numbers are big-endian. The client ends the run with EOF.
type benchRequest struct {
	Magic [8]byte
	Echo  bool // whether the server answers each message with one as long
	Size  uint32
}

type benchReport struct {
	Messages uint64
	CPU      time.Duration
}

const (
	maxBenchMessage = 4 << 20

	// benchPatience is -w's default for --bench, where no silence is expected.
	benchPatience = 30 * time.Second
)

var (
	benchMagic  = [8]byte([]byte("rdmacat1"))
	errNotBench = errors.New("the peer is not rdmacat --bench")

	errDamagedMessage = errors.New("a message arrived damaged")
)

// serveBench is the handler of --bench -l.
func serveBench(ctx context.Context, p *peer) error { return serveTests(ctx, p, false) }

// serveTests serves a client's run. With verify it looks at every byte, which takes time.
func serveTests(ctx context.Context, p *peer, verify bool) error {
	in := bufio.NewReaderSize(p, chunkSize)
	for {
		var request benchRequest
		switch err := binary.Read(in, binary.BigEndian, &request); {
		case errors.Is(err, io.EOF):
			return p.shutdown(ctx)
		case errors.Is(err, io.ErrUnexpectedEOF), err == nil && request.Magic != benchMagic:
			return errNotBench
		case err != nil:
			return err
		case request.Size == 0 || request.Size > maxBenchMessage:
			return fmt.Errorf("the peer asks for messages of %d bytes, not 1 to %d", request.Size, maxBenchMessage)
		}
		if err := binary.Write(p, binary.BigEndian, request); err != nil {
			return err
		}
		report, err := serveTest(in, p, request, verify)
		if errors.Is(err, io.EOF) {
			return errors.New("the peer left in the middle of a test")
		}
		if err != nil {
			return err
		}
		if err := binary.Write(p, binary.BigEndian, report); err != nil {
			return err
		}
	}
}

func serveTest(in *bufio.Reader, out io.Writer, request benchRequest, verify bool) (report benchReport, err error) {
	answer := make([]byte, request.Size)
	before, err := cpuTime()
	if err != nil {
		return report, err
	}
	for more := byte(1); more != 0; report.Messages++ {
		if more, err = in.ReadByte(); err != nil {
			return report, err
		}
		switch {
		case !verify:
			_, err = in.Discard(len(answer) - 1)
		case more > 1:
			err = errDamagedMessage
		default:
			err = discardEqual(in, answer[1:])
		}
		if err != nil {
			return report, err
		}
		if request.Echo {
			if _, err = out.Write(answer); err != nil {
				return report, err
			}
		}
	}
	after, err := cpuTime()
	report.CPU = after - before
	return report, err
}

// discardEqual skips the next bytes of in, which must be those of want.
func discardEqual(in *bufio.Reader, want []byte) error {
	for len(want) > 0 {
		got, err := in.Peek(min(len(want), max(in.Buffered(), 1)))
		if err != nil {
			return err
		}
		if !bytes.HasPrefix(want, got) {
			return errDamagedMessage
		}
		want = want[len(got):]
		_, _ = in.Discard(len(got)) // cannot fail, since they are buffered
	}
	return nil
}
