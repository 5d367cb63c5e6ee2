package goroot

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/parser"
	"go/token"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rdmanet/rdmanet/internal/rdmago/source"
)

const (
	// privateRoot is where the private packages stand in the standard library.
	privateRoot = "internal/rdmago"

	// The patched package net imports these. The first imports the second too.
	hookPackage   = source.Module + "/internal/rdmago/nethook"
	policyPackage = source.Module + "/internal/policy"

	// bundle is a module proxy's folder in source.Files, which holds the library's
	// dependencies. Only a release has it: see scripts/release.
	bundle = "internal/rdmago/source/modules"
)

// privatePath returns the import path of a package's private copy. No element of it
// but the first is "internal", so that package net may import any of them.
func privatePath(importPath string) string {
	return path.Join(privateRoot, strings.ReplaceAll(importPath+"/", "/internal/", "/private/"))
}

// A pkg is a package as `go list -json` describes it.
type pkg struct {
	ImportPath, Dir string
	Standard        bool
}

// needsCopy reports whether the library gets a copy of its own of p. Among the
// standard packages it needs net, whose patched form imports the library. It also
// needs those whose own tests import net, or those tests would form an import cycle.
func (p pkg) needsCopy() bool {
	return !p.Standard || p.ImportPath == "net" || p.ImportPath == "net/url" || strings.HasPrefix(p.ImportPath+"/", "encoding/json/")
}

// privatePackages unpacks the library into the new folder dir, fetches its
// dependencies as the go command would, and lists the packages to copy.
func privatePackages(t Toolchain, dir string) ([]pkg, error) {
	if err := os.CopyFS(dir, source.Files); err != nil {
		return nil, err
	}
	// The user's flags are meant for the user's module, except for this one.
	flags := "-mod=readonly"
	if slices.Contains(strings.Fields(t.GOFLAGS), "-modcacherw") {
		flags += " -modcacherw"
	}
	proxy := t.GOPROXY
	if _, err := fs.Stat(source.Files, bundle); err == nil {
		proxy = (&url.URL{Scheme: "file", Path: filepath.Join(dir, bundle)}).String()
	}
	list := exec.Command(filepath.Join(t.GOROOT, "bin", "go"), "list", "-deps", "-json=ImportPath,Dir,Standard", hookPackage)
	list.Dir = dir
	list.Env = append(list.Environ(), "GOROOT="+t.GOROOT, "GOTOOLCHAIN=local", "GO111MODULE=on", "GOWORK=off", "GOFLAGS="+flags, "GOPROXY="+proxy)
	if proxy != t.GOPROXY {
		list.Env = append(list.Env, "GONOPROXY=none")
	}
	var stderr bytes.Buffer
	list.Stderr = &stderr
	out, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("cannot get the modules that rdmanet depends on (%w). Set GOPROXY, or use the rdmago of a release archive, which has them built in:\n%s",
			err, bytes.TrimSpace(stderr.Bytes()))
	}
	var packages []pkg
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p pkg
		if err := decoder.Decode(&p); err != nil {
			return nil, fmt.Errorf("reading the output of go list: %w", err)
		}
		if p.needsCopy() {
			packages = append(packages, p)
		}
	}
	return packages, nil
}

// writePrivate copies the packages into src, the standard library's folder.
func writePrivate(packages []pkg, src string) error {
	copied := map[string]bool{}
	for _, p := range packages {
		copied[p.ImportPath] = true
	}
	for _, p := range packages {
		if err := p.copyTo(filepath.Join(src, privatePath(p.ImportPath)), copied); err != nil {
			return fmt.Errorf("copying package %s: %w", p.ImportPath, err)
		}
	}
	return os.WriteFile(filepath.Join(src, privatePath("net"), "rdmago.go"), []byte(privateNetLinks), 0o666)
}

// privateNetLinks gives the private net a function that package os defines only for the real one.
const privateNetLinks = `package net

import _ "unsafe"

//go:linkname newUnixFile net.newUnixFile
`

// cSymbol matches the start of the library's C names. The private copy changes them,
// since a program that imports rdmanet has the originals too.
var cSymbol = regexp.MustCompile(`(\b|_)rn_`)

func (p pkg) copyTo(dir string, copied map[string]bool) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	entries, err := os.ReadDir(p.Dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := entry.Name()
		if !p.needsFile(name) {
			continue
		}
		text, err := os.ReadFile(filepath.Join(p.Dir, name))
		if err != nil {
			return err
		}
		if strings.HasSuffix(name, ".go") {
			if text, err = redirectImports(name, text, copied); err != nil {
				return err
			}
		}
		if p.ImportPath == source.Module+"/internal/os/ibverbs" {
			text = cSymbol.ReplaceAll(text, []byte("${1}rdmago_rn_"))
		}
		if err := os.WriteFile(filepath.Join(dir, name), text, 0o666); err != nil {
			return err
		}
	}
	return nil
}

func (p pkg) needsFile(name string) bool {
	if p.ImportPath == "go.uber.org/zap" && name == "http_handler.go" {
		return false // it imports net/http, and so the patched net
	}
	return slices.Contains([]string{".go", ".c", ".h", ".s"}, path.Ext(name)) && !strings.HasSuffix(name, "_test.go")
}

// redirectImports makes a Go file import the private copies of the copied packages.
func redirectImports(name string, text []byte, copied map[string]bool) ([]byte, error) {
	fset := token.NewFileSet()
	file, err := parser.ParseFile(fset, name, text, parser.ImportsOnly)
	if err != nil {
		return nil, err
	}
	var edits []edit
	for _, spec := range file.Imports {
		if importPath, _ := strconv.Unquote(spec.Path.Value); copied[importPath] { // the parser has checked the quotes
			edits = append(edits, edit{fset.Position(spec.Path.Pos()).Offset, len(spec.Path.Value), strconv.Quote(privatePath(importPath))})
		}
	}
	return applyEdits(text, edits), nil
}

// An edit replaces length bytes at offset. Its text has no newline, so that line
// numbers stay as they are.
type edit struct {
	offset, length int
	text           string
}

// applyEdits returns a changed copy of text. The edits are in the order of their offsets.
func applyEdits(text []byte, edits []edit) []byte {
	text = slices.Clone(text)
	for _, e := range slices.Backward(edits) {
		text = slices.Replace(text, e.offset, e.offset+e.length, []byte(e.text)...)
	}
	return text
}
