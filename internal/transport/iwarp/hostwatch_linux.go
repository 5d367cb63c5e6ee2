package iwarp

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// progressOf asks the kernel about conn, and reports whether it answered.
func progressOf(conn *net.TCPConn) (tcpProgress, bool) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return tcpProgress{}, false
	}
	var info *unix.TCPInfo
	get := func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) }
	if raw.Control(get) != nil || err != nil {
		return tcpProgress{}, false
	}
	// Any acknowledgement clears Probes, and Retransmits does not rise while the
	// peer's window is shut.
	return tcpProgress{
		pending:    info.Unacked > 0 || info.Notsent_bytes > 0,
		unanswered: int(max(info.Retransmits, info.Probes)),
		resent:     info.Total_retrans,
		silence:    time.Duration(min(info.Last_ack_recv, info.Last_data_recv)) * time.Millisecond,
	}, true
}
