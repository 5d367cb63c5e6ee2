package memlock

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func TestLimitWithoutCapability(t *testing.T) {
	var old unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &old); err != nil {
		t.Fatal(err)
	}
	low := unix.Rlimit{Cur: min(old.Cur, 12<<10), Max: old.Max}
	if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &low); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &old); err != nil {
			t.Error(err)
		}
	})

	// Capabilities belong to a thread. This one stays locked, so it ends with the test.
	runtime.LockOSThread()
	var none [2]unix.CapUserData
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
		t.Fatal(err)
	}
	if bytes, limited := Limit(); !limited || bytes != int64(low.Cur) {
		t.Errorf("Limit() = %d, %v; want %d, true", bytes, limited, low.Cur)
	}
}

func TestOldSIWExemptsNobody(t *testing.T) {
	for release, want := range map[string]bool{
		"5.15.0-91-generic": true, "6.1.0-59-amd64": true, "6.7": true, "6.8.0": false, "6.12.122+deb12-amd64": false, "7.0.1": false, "": false,
	} {
		if got := siwExemptsNobody(release); got != want {
			t.Errorf("Linux %q: got %v", release, got)
		}
	}
}
