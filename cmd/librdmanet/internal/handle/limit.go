package handle

import "time"

// A limit is one call's timeout, which may be spent on several waits.
type limit struct {
	timeout time.Duration
	until   time.Time // if timeout is positive
}

func startLimit(timeout time.Duration) limit {
	if timeout <= 0 {
		return limit{timeout: timeout}
	}
	return limit{timeout, time.Now().Add(timeout)}
}

// left returns the rest of the timeout, which is negative only if that has no end.
func (l limit) left() time.Duration {
	if l.timeout <= 0 {
		return l.timeout
	}
	return max(time.Until(l.until), 0)
}

// await receives from ch, and reports whether it could in time.
func (l limit) await(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
	}
	var expired <-chan time.Time
	if left := l.left(); left == 0 {
		return false
	} else if left > 0 {
		expired = time.After(left)
	}
	select {
	case <-ch:
		return true
	case <-expired:
		return false
	}
}
