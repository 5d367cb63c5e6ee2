package ibverbs

import (
	"fmt"
	"path/filepath"
	"strings"
)

// A Release is a version of rdma-core, the package that has libibverbs and the
// providers. The zero value is an unknown one, which counts as older than any other.
type Release struct{ Major, Minor int }

func (r Release) String() string {
	if r == (Release{}) {
		return "an unknown release"
	}
	return fmt.Sprintf("release %d.%d", r.Major, r.Minor)
}

// releaseOf finds the release in the name of libibverbs's file, such as
// libibverbs.so.1.14.44.0. No function of the library reports it.
func releaseOf(library string) Release {
	var abi int
	var r Release
	if _, err := fmt.Sscanf(realName(library), "libibverbs.so.1.%d.%d.%d", &abi, &r.Major, &r.Minor); err != nil {
		return Release{}
	}
	return r
}

// providerName finds the name in that of a provider's file, such as librxe-rdmav34.so or
// libmlx5.so.1. A provider that is a part of libibverbs is named after its driver.
func providerName(library string, driver Driver) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(filepath.Base(library), "lib"), ".")
	if name, _, _ = strings.Cut(name, "-rdmav"); name == "" || name == "ibverbs" {
		return driver.String()
	}
	return name
}

// realName returns the name, without its folder, of the file that path leads to.
func realName(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return filepath.Base(path)
}
