package handle

import (
	"syscall"
	"testing"
)

func TestOptions(t *testing.T) {
	onEachNetwork(t, func(f *fixture) {
		l, address := f.listen()
		f.expect(f.SetOption(l, Linger, 0))
		client := must(f.Dial(address, 0))
		values := map[Option]int{KeepAlive: 0, KeepIdle: 7, KeepInterval: 3, KeepCount: 2, Linger: 5, NoDelay: 0}
		for option, value := range values {
			f.expect(f.SetOption(client, option, value))
		}
		f.expect(f.FinishDial(client, forever))
		for option, want := range values {
			if got := must(f.Option(client, option)); got != want {
				f.Errorf("option %d is %d, want %d", option, got, want)
			}
		}
		f.expect(f.SetOption(client, KeepCount, 0), syscall.EINVAL)
		f.expect(f.SetOption(client, 99, 0), syscall.EINVAL)
		f.expect(errOf(f.Option(client, 99)), syscall.EINVAL)

		f.expect(f.Close(must(f.Accept(l, forever)))) // which is a reset, by the listener's option
		f.expect(errOf(f.Read(client, make([]byte, 1), forever)), syscall.ECONNRESET)
	})
}
