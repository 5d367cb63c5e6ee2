package goroot

import (
	"errors"
	"fmt"
	"go/ast"
	gobuild "go/build"
	"go/parser"
	"go/token"
	"go/types"
	"go/version"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rdmanet/rdmanet/internal/rdmago/source"
)

// Supported names the releases of Go that rdmago is tested with.
const Supported = "Go 1.26 and 1.27"

const (
	// oldestGo is the oldest release that can compile the library.
	oldestGo = "go1.25"

	// hookDir holds the files that are added to package net. A function there that is
	// marked with replaces takes the place of net's own of that name and signature,
	// which gets the prefix "kernel", as in kernelRead.
	hookDir  = "internal/rdmago/goroot/_net"
	replaces = "//rdmago:replace"
)

// harmless lists the functions of package net that may use the socket of a TCP
// connection or listener although they are not replaced, or that never see one. Any
// other function that uses a socket might send bytes past the hooks, so a release
// that has one is refused.
var harmless = strings.Fields(`
	netFD.init netFD.connect netFD.accept netFD.listenStream netFD.listenDatagram
	netFD.readFrom netFD.readFromInet4 netFD.readFromInet6 netFD.readMsg netFD.readMsgInet4 netFD.readMsgInet6
	netFD.writeTo netFD.writeToInet4 netFD.writeToInet6 netFD.writeMsg netFD.writeMsgInet4 netFD.writeMsgInet6
	setNoDelay setWriteBuffer setKeepAlive setKeepAliveIdle setKeepAliveInterval setKeepAliveCount
	joinIPv4Group setIPv4MulticastInterface setIPv4MulticastLoopback
	joinIPv6Group setIPv6MulticastInterface setIPv6MulticastLoopback
	hasFallenBack isUsingMPTCPProto sendFile spliceTo
`)

// patchNet returns the files of package net that must be changed or added, by name.
func patchNet(t Toolchain) (map[string][]byte, error) {
	files, err := patchedFiles(t)
	if err != nil {
		return nil, fmt.Errorf("cannot recognise package net of %s in %s: %w.\nThis rdmago supports %s. Choose one of those with GOTOOLCHAIN, or install a newer rdmago",
			t.GOVERSION, t.GOROOT, err, Supported)
	}
	return files, nil
}

func patchedFiles(t Toolchain) (map[string][]byte, error) {
	if release, _, _ := strings.Cut(t.GOVERSION, " "); version.IsValid(release) && version.Compare(release, oldestGo) < 0 {
		return nil, fmt.Errorf("it is older than %s", oldestGo)
	}
	files, wanted, err := readHooks()
	if err != nil {
		return nil, err
	}
	p := patcher{wanted: wanted}
	ctx := gobuild.Context{GOOS: "linux", GOARCH: t.GOARCH, Compiler: "gc", CgoEnabled: true}
	dir := filepath.Join(t.GOROOT, "src", "net")
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		name := entry.Name()
		if !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			continue
		}
		if compiled, err := ctx.MatchFile(dir, name); err != nil {
			return nil, err
		} else if !compiled {
			continue
		}
		text, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		edits, err := p.file(name, text)
		if err != nil {
			return nil, err
		}
		if len(edits) > 0 {
			files[name] = applyEdits(text, edits)
		}
	}
	switch {
	case !p.foundNetFD:
		return nil, errors.New("it has no struct netFD")
	case len(p.wanted) > 0:
		return nil, fmt.Errorf("it lacks %s", strings.Join(slices.Sorted(maps.Keys(p.wanted)), ", "))
	}
	return files, nil
}

// readHooks returns the files to add, and the signatures of the functions that they replace.
func readHooks() (files map[string][]byte, signatures map[string]string, err error) {
	files, signatures = map[string][]byte{}, map[string]string{}
	entries, err := fs.ReadDir(source.Files, hookDir)
	if err != nil {
		return nil, nil, err
	}
	for _, entry := range entries {
		name := "rdmago_" + entry.Name()
		text, err := fs.ReadFile(source.Files, path.Join(hookDir, entry.Name()))
		if err != nil {
			return nil, nil, err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.ParseComments|parser.SkipObjectResolution)
		if err != nil {
			return nil, nil, err
		}
		for _, decl := range file.Decls {
			if f, ok := decl.(*ast.FuncDecl); ok && f.Doc != nil && f.Doc.List[len(f.Doc.List)-1].Text == replaces {
				signatures[fullName(f)] = signature(f)
			}
		}
		if files[name], err = redirectImports(name, text, map[string]bool{hookPackage: true, policyPackage: true}); err != nil {
			return nil, nil, err
		}
	}
	return files, signatures, nil
}

// A patcher goes through the files of package net.
type patcher struct {
	wanted     map[string]string // the signatures of the functions that it has yet to find
	foundNetFD bool
}

// file returns the edits that one file needs.
func (p *patcher) file(name string, text []byte) ([]edit, error) {
	fset := token.NewFileSet()
	file, err := parser.ParseFile(fset, name, text, parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	var edits []edit
	for _, decl := range file.Decls {
		f, isFunc := decl.(*ast.FuncDecl)
		if !isFunc {
			if fields := netFDFields(decl.(*ast.GenDecl)); fields != nil {
				edits = append(edits, edit{fset.Position(fields.Closing).Offset, 0, "rdmaState "})
				p.foundNetFD = true
			}
			continue
		}
		name := fullName(f)
		switch want, replaced := p.wanted[name]; {
		case replaced && signature(f) != want:
			return nil, fmt.Errorf("%s is a func%s, not a func%s", name, signature(f), want)
		case replaced:
			edits = append(edits, edit{fset.Position(f.Name.Pos()).Offset, 1, "kernel" + strings.ToUpper(f.Name.Name[:1])})
			delete(p.wanted, name)
		case usesSocket(f) && !slices.Contains(harmless, name):
			return nil, fmt.Errorf("%s uses a socket directly", name)
		}
	}
	return edits, nil
}

// netFDFields returns the fields of the struct netFD, or nil if decl does not declare it.
func netFDFields(decl *ast.GenDecl) *ast.FieldList {
	for _, spec := range decl.Specs {
		if t, ok := spec.(*ast.TypeSpec); ok && t.Name.Name == "netFD" {
			if s, ok := t.Type.(*ast.StructType); ok {
				return s.Fields
			}
		}
	}
	return nil
}

// usesSocket reports whether f refers to netFD's field pfd.
func usesSocket(f *ast.FuncDecl) bool {
	for node := range ast.Preorder(f) {
		if selector, ok := node.(*ast.SelectorExpr); ok && selector.Sel.Name == "pfd" {
			return true
		}
	}
	return false
}

// fullName returns a name such as "netFD.Read" or "sendFile".
func fullName(f *ast.FuncDecl) string {
	if f.Recv == nil {
		return f.Name.Name
	}
	return strings.TrimPrefix(types.ExprString(f.Recv.List[0].Type), "*") + "." + f.Name.Name
}

// signature returns the types of f's parameters and results, as in "([]byte)(int, error)".
func signature(f *ast.FuncDecl) string {
	list := func(fields *ast.FieldList) string {
		var all []string
		if fields != nil {
			for _, field := range fields.List {
				all = append(all, slices.Repeat([]string{types.ExprString(field.Type)}, max(1, len(field.Names)))...)
			}
		}
		return "(" + strings.Join(all, ", ") + ")"
	}
	return list(f.Type.Params) + list(f.Type.Results)
}
