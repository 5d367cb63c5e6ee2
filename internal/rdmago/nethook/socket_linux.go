package nethook

import "golang.org/x/sys/unix"

// OptionsOf reads the options of a socket.
func OptionsOf(socket int) SocketOptions {
	isSet := func(option int) bool {
		value, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, option)
		return err == nil && value != 0
	}
	device, _ := unix.GetsockoptString(socket, unix.SOL_SOCKET, unix.SO_BINDTODEVICE) // empty on an error
	return SocketOptions{ReusePort: isSet(unix.SO_REUSEPORT), Confined: device != "" || isSet(unix.SO_MARK)}
}
