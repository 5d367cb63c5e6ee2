// Package goroot makes the GOROOT that rdmago builds with. It is a copy of the
// user's own, kept in Go's build cache, in which package net calls the library:
//
//	net                          patched (patch.go), and with the files of _net added
//	  └─ internal/rdmago/...     the library and its dependencies (private.go)
//	       └─ internal/rdmago/net    package net as it was
//
// To the go command all of this is the standard library. So a program's go.mod,
// vendor folder and versions play no part, and -overlay and -toolexec stay free for
// the user. And because package net imports the library, the library is initialised
// before any package that can dial.
package goroot

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	_ "github.com/rdmanet/rdmanet" // sets source.Files
	"github.com/rdmanet/rdmanet/internal/rdmago/source"
)

const (
	// keepUnused is how long a copy outlives its last use, as Go's own cache entries do.
	keepUnused = 5 * 24 * time.Hour

	// A copy is made in a folder with unfinishedPrefix. One that is older than
	// keepUnfinished is what an interrupted rdmago has left.
	unfinishedPrefix = "unfinished-"
	keepUnfinished   = time.Hour
)

// A Toolchain is an installation of Go. Its fields are named as in `go env -json`.
type Toolchain struct {
	GOROOT, GOVERSION, GOARCH, GOEXPERIMENT, GOFLAGS, GOPROXY string
}

// Prepare returns the patched copy of t's GOROOT in the folder cache, and makes it
// if it is not there. Several processes may call it at once.
func Prepare(t Toolchain, cache string) (string, error) {
	if _, err := os.Stat(filepath.Join(t.GOROOT, "src", privateRoot)); err == nil {
		return t.GOROOT, nil // rdmago was started by a test or program that rdmago runs
	}
	name, err := nameOfCopy(t)
	if err != nil {
		return "", err
	}
	root := filepath.Join(cache, name)
	if _, err := os.Stat(root); err == nil {
		_ = os.Chtimes(root, time.Time{}, time.Now()) // a read-only cache is never trimmed either
		return root, nil
	}

	if err := os.MkdirAll(cache, 0o777); err != nil {
		return "", err
	}
	trim(cache)
	work, err := os.MkdirTemp(cache, unfinishedPrefix)
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)
	unfinished := filepath.Join(work, "goroot")
	if err := build(t, unfinished, work); err != nil {
		return "", err
	}
	if err := os.Rename(unfinished, root); err != nil && !os.IsExist(err) { // another process may have been quicker
		return "", err
	}
	return root, nil
}

// nameOfCopy returns a name that changes with t, its package net, and rdmago's source.
func nameOfCopy(t Toolchain) (string, error) {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %q %q\n", t.GOROOT, t.GOVERSION, t.GOEXPERIMENT)
	add := func(fsys fs.FS, recursive bool) error {
		return fs.WalkDir(fsys, ".", func(name string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.IsDir() && name != "." && !recursive:
				return fs.SkipDir
			case entry.IsDir() || strings.HasSuffix(name, "_test.go"):
				return nil
			}
			text, err := fs.ReadFile(fsys, name)
			fmt.Fprintf(hash, "%q %d\n%s", name, len(text), text)
			return err
		})
	}
	if err := add(os.DirFS(filepath.Join(t.GOROOT, "src", "net")), false); err != nil {
		return "", fmt.Errorf("reading package net in %s: %w", t.GOROOT, err)
	}
	if err := add(source.Files, true); err != nil {
		return "", err
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:10]), nil
}

// trim removes the copies that have not been used for a long time, as far as it can.
func trim(cache string) {
	entries, _ := os.ReadDir(cache)
	for _, entry := range entries {
		keep := keepUnused
		if strings.HasPrefix(entry.Name(), unfinishedPrefix) {
			keep = keepUnfinished
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > keep {
			// The rename comes first, so that an interrupted removal leaves no half of a copy in use.
			doomed := filepath.Join(cache, "old-"+entry.Name())
			if os.Rename(filepath.Join(cache, entry.Name()), doomed) == nil {
				_ = os.RemoveAll(doomed)
			}
		}
	}
}

// build makes the copy in the new folder root. It may leave other files in work.
func build(t Toolchain, root, work string) error {
	netFiles, err := patchNet(t)
	if err != nil {
		return err
	}
	packages, err := privatePackages(t, filepath.Join(work, "library"))
	if err != nil {
		return err
	}
	if err := mirror(t.GOROOT, root); err != nil {
		return err
	}
	for name, text := range netFiles {
		if err := os.WriteFile(filepath.Join(root, "src", "net", name), text, 0o666); err != nil {
			return err
		}
	}
	return writePrivate(packages, filepath.Join(root, "src"))
}

// mirror fills the new folder to with links to the entries of from, but copies the
// standard library: the go command follows no links when it matches a pattern such
// as net/..., or embeds a file.
func mirror(from, to string) error {
	src := filepath.Join(from, "src")
	if err := os.MkdirAll(filepath.Join(to, "src"), 0o777); err != nil {
		return err
	}
	if err := os.CopyFS(filepath.Join(to, "src"), withoutCommands{os.DirFS(src)}); err != nil {
		return err
	}
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	links := []string{filepath.Join("src", "cmd")}
	for _, entry := range entries {
		if entry.Name() != "src" {
			links = append(links, entry.Name())
		}
	}
	for _, name := range links {
		if err := os.Symlink(filepath.Join(from, name), filepath.Join(to, name)); err != nil {
			return err
		}
	}
	return nil
}

// withoutCommands is GOROOT/src without the source of Go's own commands.
type withoutCommands struct{ fs.FS }

func (w withoutCommands) ReadDir(name string) ([]fs.DirEntry, error) {
	entries, err := fs.ReadDir(w.FS, name)
	return slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return name == "." && e.Name() == "cmd" }), err
}

func (w withoutCommands) ReadLink(name string) (string, error) { return fs.ReadLink(w.FS, name) }

func (w withoutCommands) Lstat(name string) (fs.FileInfo, error) { return fs.Lstat(w.FS, name) }
