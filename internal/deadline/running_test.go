package deadline

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestRunningTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var fired, stoppedFired atomic.Bool
		AfterRunning(time.Second, func() { fired.Store(true) })
		stopped := AfterRunning(time.Second, func() { stoppedFired.Store(true) })
		time.Sleep(time.Second - 1)
		if stopped.Stop(); fired.Load() {
			t.Error("it fired early")
		}
		time.Sleep(time.Millisecond)
		if !fired.Load() || stoppedFired.Load() {
			t.Errorf("fired: %v; the stopped one: %v", fired.Load(), stoppedFired.Load())
		}
	})
}

// A stop of the process shows as one step that ends late.
func TestRunningTimerOutlastsAStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fired := make(chan time.Time, 1)
		timer := AfterRunning(time.Second, func() { fired <- time.Now() })
		timer.timer.Reset(time.Hour)
		resumed := time.Now().Add(time.Hour)
		if ran := (<-fired).Sub(resumed); ran != 900*time.Millisecond {
			t.Errorf("it fired %v after the stop", ran)
		}
	})
}
