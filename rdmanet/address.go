package rdmanet

import "github.com/rdmanet/rdmanet/internal/policy"

// SplitAddress splits a dial string such as "rdma://node7:9000" into its
// network, in lower case, and its host and port. A trailing slash is dropped.
// Without a scheme, network is empty and hostport is s.
func SplitAddress(s string) (network, hostport string, err error) { return policy.SplitAddress(s) }
