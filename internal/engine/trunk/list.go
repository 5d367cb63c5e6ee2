package trunk

// A list is a queue of streams that any of them can leave at once. The zero value is empty.
type list struct {
	first, last *Stream
	len         int
}

// push moves s to the back of l, from whichever list it is in.
func (l *list) push(s *Stream) {
	s.leaveList()
	s.list, s.prev = l, l.last
	if l.last == nil {
		l.first = s
	} else {
		l.last.next = s
	}
	l.last = s
	l.len++
}

func (s *Stream) leaveList() {
	l := s.list
	if l == nil {
		return
	}
	if s.prev == nil {
		l.first = s.next
	} else {
		s.prev.next = s.next
	}
	if s.next == nil {
		l.last = s.prev
	} else {
		s.next.prev = s.prev
	}
	s.list, s.prev, s.next = nil, nil, nil
	l.len--
}
