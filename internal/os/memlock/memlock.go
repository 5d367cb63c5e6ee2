// Package memlock reads the limit on locked memory, which bounds what a process
// may register with RDMA devices, and explains a failure to stay within it.
package memlock

import (
	"fmt"
	"sync/atomic"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// Remedy says how to lift the limit wherever a process may have been started.
const Remedy = raiseIt + " or grant CAP_IPC_LOCK"

const raiseIt = "raise it with `ulimit -l unlimited` (systemd: LimitMEMLOCK=infinity; Docker: --ulimit memlock=-1)"

// bindsRoot says that the limit applies even with CAP_IPC_LOCK. See [UseSIW].
var bindsRoot atomic.Bool

// Error explains that need more bytes could not be pinned on top of those that
// already are. The result matches fabric.ErrUnavailable and cause, which is not nil.
func Error(cause error, pinned, need int64) error {
	limit, limited := Limit()
	return &shortage{cause: cause, limit: limit, limited: limited, bindsRoot: bindsRoot.Load(), pinned: pinned, need: need}
}

type shortage struct {
	cause               error
	limit, pinned, need int64
	limited, bindsRoot  bool
}

// largestRegistration is the most that the rxe of Linux 6.12 registers at once.
// It lists a region's pages in one kmalloc, which holds no more, and then
// reports ENOMEM although its max_mr_size promises any size.
const largestRegistration = 1 << 30

func (e *shortage) Error() string {
	if e.need > largestRegistration && (!e.limited || e.pinned+e.need <= e.limit) {
		return fmt.Sprintf("cannot pin %s at once: %v; some drivers, such as rxe, register at most %s, so use several smaller regions, or check free memory",
			Size(e.need), e.cause, Size(largestRegistration))
	}
	if !e.limited {
		return fmt.Sprintf("cannot pin %s beyond the %s in use, though RLIMIT_MEMLOCK does not apply: %v; check free memory and the limits of the memory and rdma cgroups",
			Size(e.need), Size(e.pinned), e.cause)
	}
	remedy := Remedy
	if e.bindsRoot {
		remedy = raiseIt + "; this kernel's siw applies it even to root"
	}
	return fmt.Sprintf("too little locked memory: need %s beyond the %s in use, and RLIMIT_MEMLOCK is %s: %v; %s",
		Size(e.need), Size(e.pinned), Size(e.limit), e.cause, remedy)
}

func (e *shortage) Unwrap() []error { return []error{e.cause, fabric.ErrUnavailable} }

// Size formats a number of bytes in KiB, rounded up. That is the unit of `ulimit -l`.
func Size(bytes int64) string { return fmt.Sprintf("%d KiB", (uint64(bytes)+1023)/1024) }
