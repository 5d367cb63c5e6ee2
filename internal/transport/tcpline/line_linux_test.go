package tcpline

import (
	"io"
	"testing"
	"time"
)

// A process that ends with unread bytes resets its connection, and the kernel then drops what it has not transmitted.
func TestWhatFlushHasConfirmedSurvivesAReset(t *testing.T) {
	a, b := socketPair(t)
	must(t, a.SetWriteBuffer(1<<20))
	must(t, b.SetReadBuffer(16<<10))
	_, c := New(a, true)
	const size = 200 << 10
	_, err := c.Write(make([]byte, size))
	must(t, err)
	go func() {
		_ = c.Flush()
		_ = a.SetLinger(0)
		_ = a.Close()
	}()
	time.Sleep(50 * time.Millisecond) // in which a Flush that does not wait would return
	if n, _ := io.Copy(io.Discard, b); n < size {
		t.Errorf("%d of %d bytes have arrived", n, size)
	}
}
