package handle

// The kernel ends a TCP connection in good order when its process ends. While a relay holds bytes
// that the kernel has no room for, the peer would take the shortened stream for a whole one. So for
// that time the connection has a linger of zero, which makes the end a reset. The engine's
// connections are reset anyway.

// fallBehind says that a relay holds such bytes.
func (s *optionSet) fallBehind() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, isTCP := s.stream.(*tcpConn); isTCP && !s.behind {
		s.behind = true
		_ = s.stream.SetLinger(0) // fails only once closed
	}
}

// catchUp undoes fallBehind, if isEmpty reports that no more bytes are waiting.
func (s *optionSet) catchUp(isEmpty func() bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.behind && isEmpty() {
		s.behind = false
		_ = s.stream.SetLinger(s.value(Linger)) // fails only once closed
	}
}
