//go:build linux && cgo && !race

package main

import (
	"archive/zip"
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// The program prints its word and "RDMA" if its listener is not a kernel's. It asks
// while its dependency is being initialised.
const (
	mainGo = `package main

import (
	"fmt"
	"os"

	"a.test/probe"
)

func main() { fmt.Println(word, probe.Result, os.Args[1:]) }
`
	probeGo = `package probe

import "net"

var Result = func() string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err.Error()
	}
	if _, err = l.(*net.TCPListener).File(); err == nil {
		return "TCP"
	}
	return "RDMA"
}()
`
)

// newModule makes a module with one dependency, and an old go line.
func newModule(t *testing.T) shell {
	sh := shell{T: t, dir: t.TempDir()}.with("RDMANET=network=soft", "GOFLAGS=-buildvcs=false", "GOWORK=")
	sh.write(map[string]string{
		"go.mod":         "module app.test/app\ngo 1.19\nrequire a.test/probe v0.0.0\nreplace a.test/probe => ./probe\n",
		"main.go":        mainGo,
		"plain.go":       "//go:build !other\npackage main\nconst word = `plain`\n",
		"other.go":       "//go:build other\npackage main\nconst word = `other`\n",
		"main_test.go":   "package main\nimport (\"testing\"; \"a.test/probe\")\nfunc TestProbe(t *testing.T) { t.Fatal(`found`, probe.Result) }\n",
		"probe/go.mod":   "module a.test/probe\ngo 1.19\n",
		"probe/probe.go": probeGo,
	})
	return sh
}

func TestCommands(t *testing.T) {
	sh, bin := newModule(t), t.TempDir()
	before := sh.files()
	outside := sh
	outside.dir = bin

	sh.prints("other RDMA [-C x -overlay=y]", "rdmago", "run", "-tags", "other", ".", "-C", "x", "-overlay=y")
	sh.fails(1, "found RDMA", "test", "./...", "-run", "Probe")
	outside.with("GOBIN="+bin, "GOFLAGS=-buildvcs=false -tags=other").run("rdmago", "install", "-C", sh.dir)
	sh.prints("other RDMA []", filepath.Join(bin, "app"))
	sh.with("RDMANET=network=tcp").prints("other TCP []", filepath.Join(bin, "app"))
	if out := sh.run("go", "version", "-m", filepath.Join(bin, "app")); !strings.Contains(out, "-tags=other,rdmago") {
		t.Errorf("the program does not say that rdmago has built it:\n%s", out)
	}

	if out := sh.run("rdmago", "build", "-x", "-tags=other", "-o", filepath.Join(bin, "app")); strings.Contains(out, "/compile ") {
		t.Errorf("a second build compiled again:\n%s", out)
	}
	if after := sh.files(); !maps.Equal(before, after) {
		t.Errorf("the module has changed from %q to %q", before, after)
	}
	sh.prints("plain TCP []", "go", "run", ".")
}

func TestVendoredAndOffline(t *testing.T) {
	sh := newModule(t).with("GOPROXY=off")
	sh.run("go", "mod", "vendor")
	if err := os.RemoveAll(filepath.Join(sh.dir, "probe")); err != nil {
		t.Fatal(err)
	}
	sh.with("GOFLAGS=-buildvcs=false -mod=vendor").prints("plain RDMA []", "rdmago", "run", ".")
}

func TestWorkspaceAndFileList(t *testing.T) {
	sh := newModule(t)
	sh.write(map[string]string{"go.mod": "module app.test/app\ngo 1.19\n", "go.work": "go 1.19\nuse (\n.\n./probe\n)\n"})
	sh.prints("plain RDMA []", "rdmago", "run", "main.go", "plain.go")
}

func TestUsersOverlayAndToolexec(t *testing.T) {
	sh := newModule(t)
	goroot := sh.run("go", "env", "GOROOT")
	overlay := func(name string) string {
		return fmt.Sprintf(`{"Replace": {%q: "added.txt", "plain.go": "word.txt"}}`, name)
	}
	sh.write(map[string]string{
		"added.txt": "package ring\nconst Word = `overlaid`\n",
		"word.txt":  "package main\nimport \"container/ring\"\nconst word = ring.Word\n",
		"ring.json": overlay(filepath.Join(goroot, "src/container/ring/added.go")),
		"net.json":  overlay(filepath.Join(goroot, "src/net/fd_posix.go")),
		"tool":      "#!/bin/sh\necho \"$1\" >>" + sh.dir + "/tools\nexec \"$@\"\n",
	})
	sh.with("GOFLAGS=-buildvcs=false -overlay=ring.json").prints("overlaid RDMA []", "rdmago", "run", "-toolexec", sh.dir+"/tool", ".")
	if tools := sh.files()["tools"]; !strings.Contains(tools, "/link\n") {
		t.Errorf("the user's tool ran only for %q", tools)
	}
	sh.fails(1, "fd_posix.go, which rdmago must change too", "build", "-overlay", "net.json")
	sh.fails(1, "missing.json", "build", "-overlay=missing.json")
}

// publish makes a module proxy that has the program as app.test/app v1.0.0, and
// returns a shell that uses it.
func publish(t *testing.T) shell {
	sh := newModule(t)
	sh.run("rdmago", "build", "net") // while the real module cache is in use
	const goMod = "module app.test/app\ngo 1.19\n"
	const dir = "proxy/app.test/app/@v/"
	var archive strings.Builder
	w := zip.NewWriter(&archive)
	for name, text := range map[string]string{
		"go.mod":         goMod,
		"main.go":        strings.Replace(mainGo, "a.test", "app.test/app", 1) + "const word = `published`\n",
		"probe/probe.go": probeGo,
	} {
		file, err := w.Create("app.test/app@v1.0.0/" + name)
		if err == nil {
			_, err = io.WriteString(file, text)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	sh.write(map[string]string{
		dir + "list": "v1.0.0\n", dir + "v1.0.0.info": `{"Version": "v1.0.0"}`, dir + "v1.0.0.mod": goMod, dir + "v1.0.0.zip": archive.String(),
		"go.mod": "module here.test\ngo 1.999\n", // which pkg@version must ignore
	})
	return sh.with("GOPROXY=file://"+sh.dir+"/proxy", "GONOSUMDB=app.test", "GOBIN="+sh.dir, "GOFLAGS=-modcacherw")
}

func TestInstallAtVersion(t *testing.T) {
	sh := publish(t)
	// With this toolchain first on the PATH, the new module cache need not download it.
	goroot := sh.run("go", "-C", "/", "env", "GOROOT")
	sh = sh.with("GOMODCACHE="+t.TempDir(), "GOTOOLCHAIN=auto", "PATH="+goroot+"/bin:"+os.Getenv("PATH"))
	sh.run("rdmago", "install", "app.test/app@latest")
	sh.prints("published RDMA []", filepath.Join(sh.dir, "app"))
}

// A module may need a newer Go, which the go command would then run without the hooks.
func TestInstallFollowsAToolchainSwitch(t *testing.T) {
	sh := publish(t)
	goroot := sh.run("go", "-C", "/", "env", "GOROOT")
	sh.write(map[string]string{"bin/go": `#!/bin/sh
case $1$GOTOOLCHAIN in
installauto) echo 'go: app.test/app@v1.0.0 requires go >= 1.99; switching to go1.99.1' >&2 ;;
envgo1.99.1) echo 'asked for go1.99.1' >&2 && exit 1 ;;
*) exec ` + goroot + `/bin/go "$@" ;;
esac
`})
	sh.with("GOTOOLCHAIN=auto", "PATH="+sh.dir+"/bin:"+os.Getenv("PATH")).fails(1, "asked for go1.99.1", "install", "app.test/app@latest")
}

func TestSignalsReachTheGoCommand(t *testing.T) {
	sh := newModule(t)
	sh.write(map[string]string{"wait/main.go": "package main\nimport \"os\"\nfunc main() { println(os.Getppid()); os.Stdin.Read(make([]byte, 1)) }\n"})
	cmd := sh.command("rdmago", "run", "./wait")
	_, inErr := cmd.StdinPipe() // Wait closes it, which ends the program
	stderr, errErr := cmd.StderrPipe()
	if err := errors.Join(inErr, errErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	if line, err := bufio.NewReader(stderr).ReadString('\n'); line != fmt.Sprintln(cmd.Process.Pid) {
		t.Errorf("the program said %q and %v, want rdmago's process ID %d", line, err, cmd.Process.Pid)
	}
	if err := cmd.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Wait(); cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGTERM {
		t.Errorf("got %v, want an end by SIGTERM", err)
	}
}

func TestRefusals(t *testing.T) {
	sh := newModule(t)
	sh.with("CGO_ENABLED=0").fails(1, "set CGO_ENABLED=1", "build")
	sh.with("GOOS=darwin").fails(1, "GOOS is darwin", "build")
	sh.with("PATH=/nonexistent").fails(1, `"go": executable file not found`, "build")
	sh.fails(1, "-static", "build", "-ldflags", `-s -extldflags "-static"`)
	sh.with("GOFLAGS=-compiler=gccgo").fails(1, "-compiler=gccgo", "test")
	sh.fails(1, "/nonexistent", "build", "-C", "/nonexistent")
	sh.fails(2, "flag provided but not defined: -bogus", "build", "-bogus")
	sh.fails(2, `unknown command "vet"`, "vet")
	sh.fails(2, "Usage:")
}

// The library imports standard packages whose own tests import net, and so the library.
func TestNoImportCycleInTheStandardLibrary(t *testing.T) {
	slow(t)
	out, _ := shell{T: t}.command("rdmago", "test", "-n", "-vet=off", "std").CombinedOutput()
	if text := string(out); strings.Contains(text, "import cycle") || strings.Contains(text, "[setup failed]") || !strings.Contains(text, "json.test") {
		t.Errorf("%.2000s", text)
	}
}
