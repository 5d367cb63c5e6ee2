package iwarp

import (
	"bytes"
	"io"
	"net"
	"runtime"
	"testing"
	"time"
)

// stagedPair returns a stagedSocket and the other end of its connection.
func stagedPair(t *testing.T) (*stagedSocket, net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer l.Close()
	conn, err := net.Dial("tcp", l.Addr().String())
	check(t, err)
	s, err := newSocket(conn.(*net.TCPConn), true)
	check(t, err)
	t.Cleanup(s.close)
	peer, err := l.Accept()
	check(t, err)
	t.Cleanup(func() { peer.Close() })
	check(t, peer.SetDeadline(time.Now().Add(time.Minute)))
	return s.(*stagedSocket), peer
}

// A process may exit as soon as it has read EOF. The answer to the probe that came
// with that EOF must be with the kernel by then, and not with a goroutine.
func TestStagedWriteReachesTheKernelBeforeItReturns(t *testing.T) {
	if runtime.GOOS != "linux" && runtime.GOOS != "darwin" && runtime.GOOS != "windows" {
		t.Skip("this system stages every write")
	}
	s, peer := stagedPair(t)
	if n, err := s.write([][]byte{[]byte("an "), nil, []byte("answer")}, false); n != 9 || err != nil {
		t.Fatalf("write = %d, %v", n, err)
	}
	check(t, s.conn.Close()) // as an exit does
	if got, err := io.ReadAll(peer); string(got) != "an answer" || err != nil {
		t.Errorf("the peer read %q, %v", got, err)
	}
}

func TestStagedWritesStayInOrderWhenTheKernelIsFull(t *testing.T) {
	s, peer := stagedPair(t)
	var sent []byte
	for i := 0; ; i++ {
		piece := bytes.Repeat([]byte{byte(i)}, 10_007)
		n, err := s.write([][]byte{piece}, false)
		check(t, err)
		if n == 0 {
			break // the kernel is full, and so is the stage
		}
		sent = append(sent, piece[:n]...)
	}
	got := make([]byte, len(sent))
	if _, err := io.ReadFull(peer, got); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("the peer did not read the %d bytes as they were written: %v", len(sent), err)
	}
}
