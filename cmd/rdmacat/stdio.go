package main

import (
	"context"
	"errors"
	"os"
	"syscall"
)

// A stdFile is one of the three standard files. Other processes may have the same
// file open, so rdmacat never changes its blocking mode, and works on if one of
// them does.
type stdFile struct{ file *os.File }

var stdin, stdout, stderr = stdFile{os.Stdin}, stdFile{os.Stdout}, stdFile{os.Stderr}

func (f stdFile) Read(b []byte) (int, error) {
	for {
		n, err := f.file.Read(b)
		if !errors.Is(err, syscall.EAGAIN) {
			return n, err
		}
		if err := awaitReadable(f.file); err != nil {
			return 0, err
		}
	}
}

func (f stdFile) Write(b []byte) (written int, err error) {
	for most := len(b); written < len(b) && err == nil; {
		var n int
		n, err = f.file.Write(b[written:min(written+most, len(b))])
		switch written += n; {
		case errors.Is(err, syscall.EAGAIN):
			err = awaitWritable(f.file)
		case errors.Is(err, syscall.EMSGSIZE) && most > 1: // a socket of messages limits their size
			most, err = most/2, nil
		}
	}
	return written, err
}

// isPipe reports whether f leads to another program, by a pipe or a socket.
func isPipe(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0
}

// oneSocket reports whether stdin and stdout are the same socket, as under inetd.
func oneSocket() bool {
	in, inErr := os.Stdin.Stat()
	out, outErr := os.Stdout.Stat()
	return inErr == nil && outErr == nil && in.Mode()&os.ModeSocket != 0 && os.SameFile(in, out)
}

// awaitSocketDrained waits until the other end of f has acknowledged all that was
// written to it, if f is a TCP socket.
func awaitSocketDrained(ctx context.Context, f *os.File) {
	awaitProgress(ctx, func() (mark int64, done bool) {
		queued := sendQueueLength(f)
		return int64(queued), queued == 0 || disconnected(f)
	})
}
