//go:build !linux || !cgo

package ibverbs

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"time"
	"unsafe"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// Load says why the libraries cannot be used.
func Load() error {
	switch runtime.GOOS {
	case "linux":
		return ErrNoCgo
	case "windows":
		return ErrWindows
	}
	return ErrNotLinux
}

// The rest lets importers compile. Since Open fails, they reach none of it.
//
//revive:disable:exported The files for Linux document these.

type (
	ID      struct{}
	Channel struct{}
	Context struct{}
	PD      struct{}
	Device  struct {
		*Context
		Limits Limits
	}
	CQSet struct{}
	CQ    struct {
		Tag  Tag
		Size int
	}
	QP struct {
		Tag       Tag
		MaxInline int
		TakesTail bool
	}
)

func DeviceNames() ([]string, error)       { return nil, Load() }
func Open() (*Channel, error)              { return nil, Load() }
func NewChannel() (*Channel, error)        { return nil, Load() }
func WatchWithoutCM() error                { return nil }
func CountChange()                         {}
func Changes() uint64                      { return 0 }
func WaitHotplug() bool                    { return false }
func Survey() ([]Tag, bool)                { return nil, false }
func MustBind() bool                       { return false }
func NewID() (ID, error)                   { return ID{}, Load() }
func IDOf(unsafe.Pointer) ID               { return ID{} }
func OpenDevice(*Context) (*Device, error) { return nil, Load() }

func OpenContext(string) (*Context, func(), error) { return nil, nil, Load() }

func (ID) Handle() unsafe.Pointer                          { return nil }
func (ID) Tag() Tag                                        { return 0 }
func (ID) Context() *Context                               { return nil }
func (ID) Port() (Port, bool)                              { return Port{}, false }
func (ID) MoveTo(*Channel) error                           { return Load() }
func (ID) Addrs() (local, remote netip.AddrPort)           { return }
func (ID) Path() (Path, bool)                              { return Path{}, false }
func (ID) SetTOS(uint8) error                              { return Load() }
func (ID) SetAckTimeout(uint8) error                       { return Load() }
func (ID) SetOneFamily() error                             { return Load() }
func (ID) Bind(netip.AddrPort) error                       { return Load() }
func (ID) Listen() error                                   { return Load() }
func (ID) ResolveAddr(netip.AddrPort, time.Duration) error { return Load() }
func (ID) ResolveRoute(time.Duration) error                { return Load() }
func (ID) Connect([]byte, int) error                       { return Load() }
func (ID) ConnectIWARP(context.Context, []byte, int) error { return Load() }
func (ID) Accept([]byte, int) error                        { return Load() }
func (ID) Reject([]byte)                                   {}
func (ID) PortNumber() uint8                               { return 0 }
func (ID) Notify()                                         {}
func (ID) Disconnect()                                     {}
func (ID) Destroy()                                        {}

func (*Channel) NewID() (ID, error)                   { return ID{}, Load() }
func (*Channel) Wait(func(Event) bool) error          { return Load() }
func (*Channel) Drain(func(Event) bool) (bool, error) { return false, Load() }
func (*Channel) Interrupt()                           {}
func (*Channel) Resume()                              {}
func (*Channel) Close()                               {}

func (*Context) Removed() <-chan struct{}   { return nil }
func (*Context) Hold(netip.Addr) (ID, bool) { return ID{}, false }
func (*Context) Port(uint8) (Port, bool)    { return Port{}, false }
func (*Context) Name() string               { return "" }
func (*Context) IWARP() bool                { return false }

func (*Device) Failure() error                                 { return nil }
func (*Device) AsyncPending() bool                             { return false }
func (*Device) Close()                                         {}
func (*Device) NextAsync() (AsyncEvent, error)                 { return AsyncEvent{}, Load() }
func (*Device) NewPD() (PD, error)                             { return PD{}, Load() }
func (*Device) NewQP(ID, PD, *CQ, int, int) (*QP, error)       { return nil, Load() }
func (*Device) NewCQSet(int, func(Tag, error)) (*CQSet, error) { return nil, Load() }

func (*CQSet) Add(int) (*CQ, error)  { return nil, Load() }
func (*CQSet) Resize(*CQ, int) error { return Load() }
func (*CQSet) Remove(*CQ)            {}
func (*CQSet) Poll(*fabric.Poll)     {}
func (*CQSet) Serve(func()) error    { return Load() }
func (*CQSet) Close()                {}

func (PD) Close() {}
func (PD) Register([]byte, fabric.Access) (fabric.Registration, error) {
	return fabric.Registration{}, Load()
}

func LoadDMABuf() error {
	return fmt.Errorf("%w: a DMA-BUF needs libibverbs: %w", errors.ErrUnsupported, Load())
}

func ProbeDMABuf() map[string]error { return nil }
func Providers() []Provider         { return nil }

func (*Device) RegisterDMABuf(PD, fabric.DMABuf, fabric.Access) (fabric.Registration, error) {
	return fabric.Registration{}, LoadDMABuf()
}

func (*QP) Post(*fabric.Batch) error { return Load() }
func (*QP) MoveTo(ID)                {}
func (*QP) Number() uint32           { return 0 }
func (*QP) Init(uint8, uint16) error { return Load() }
func (*QP) Connect(Connection) error { return Load() }
func (*QP) Flush()                   {}
func (*QP) Destroy()                 {}
