package ibverbs

import (
	"os"
	"path/filepath"
	"testing"
)

func TestFeatures(t *testing.T) {
	for _, c := range []struct {
		vendor                uint32
		release               int
		inline, tail, atomics bool
	}{
		{0x02c9, 0, true, true, true},
		{0x8086, 0, true, true, true},
		{0x1ded, 0, true, true, true},
		{0xffffff, 0, true, true, true},
		{0x626d74, 0, true, true, true},
		{0x020000, 0, true, true, true},
		{0x1414, 0, false, false, false},
		{0x1414, 60, false, false, false},
		{0x1414, 61, false, true, false},
		{0x14e4, 0, false, true, false},
		{0x14e4, 46, false, true, false},
		{0x14e4, 47, false, true, true},
		{0x1425, 64, false, false, false}, // Chelsio stands for all the others
		{0, 64, false, false, false},
	} {
		f := DriverOf(c.vendor).Features(Release{Major: c.release})
		if f.Inline.OK() != c.inline || f.Tail.OK() != c.tail || f.Atomics.OK() != c.atomics {
			t.Errorf("%+v: got %+v", c, f)
		}
	}
}

func TestVerdictNamesTheCause(t *testing.T) {
	want := Verdict{"the provider bnxt_re gets that wrong before rdma-core 47, and this host has release 44.0", 47}
	if got := BNXT.Features(Release{44, 0}).Atomics; got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestReleaseOfALibrary(t *testing.T) {
	for file, want := range map[string]Release{
		"libibverbs.so.1.14.44.0": {44, 0}, "libibverbs.so.1.15.60.2": {60, 2}, "libibverbs.so.1.0.0": {}, "libibverbs.so.1": {},
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, file), nil, 0o600); err != nil {
			t.Fatal(err)
		}
		path := filepath.Join(dir, file)
		if link := filepath.Join(dir, "link"); os.Symlink(file, link) == nil { // Windows may forbid links
			path = link
		}
		if got := releaseOf(path); got != want {
			t.Errorf("%s is from %v, want %v", file, got, want)
		}
	}
}

func TestProviderName(t *testing.T) {
	for library, want := range map[string]string{
		"/usr/lib/libibverbs/libbnxt_re-rdmav34.so": "bnxt_re", "libmlx4.so.1": "mlx4", "libibverbs.so.1": "mlx5", "": "mlx5",
	} {
		if got := providerName(library, MLX5); got != want {
			t.Errorf("%q is the provider %q, want %q", library, got, want)
		}
	}
}
