package main

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// A commandLine is what rdmago needs to know of the arguments that it passes on.
// It is the go command that checks them.
type commandLine struct {
	args    []string          // all of them
	command string            // such as "build"
	flags   map[string]string // the last value of each flag in takesValue
	target  string            // the first argument that is no flag, such as a package
	flagsAt int               // where in args a further flag can be put
	valueAt map[string]int    // where in args the last value of each of those flags is
}

// takesValue lists the flags of build, install, run and test whose value may be the next argument.
var takesValue = strings.Fields(`
	C asmflags buildmode compiler covermode coverpkg debug-actiongraph debug-runtime-trace debug-trace exec gccgoflags
	gcflags installsuffix ldflags mod modfile o overlay p pgo pkgdir tags toolexec
	bench benchtime blockprofile blockprofilerate count coverprofile cpu cpuprofile fuzz fuzzminimizetime fuzztime list
	memprofile memprofilerate mutexprofile mutexprofilefraction outputdir parallel run shuffle skip timeout trace vet
`)

func parseCommandLine(args []string) commandLine {
	line := commandLine{args: slices.Clone(args), flags: map[string]string{}, valueAt: map[string]int{}}
	for i := 0; i < len(args); i++ {
		name, value, hasValue := splitFlag(args[i])
		switch {
		case line.command == "" && name != "C":
			line.command, line.flagsAt = args[i], i+1
		case args[i] == "--" && line.command != "test":
			if i+1 < len(args) {
				line.target = args[i+1]
			}
			return line
		case args[i] == "--" || name == "args":
			return line
		case name == "" && line.command != "test": // only test takes flags after its packages
			line.target = args[i]
			return line
		case slices.Contains(takesValue, name):
			if !hasValue && i+1 < len(args) {
				i++
				value = args[i]
			}
			line.flags[name], line.valueAt[name] = value, i
			if name == "C" { // it must stay the first flag
				line.flagsAt = i + 1
			}
		}
	}
	return line
}

// splitFlag takes -name=value or --name=value apart. The name is empty if arg is no flag.
func splitFlag(arg string) (name, value string, hasValue bool) {
	rest, isFlag := strings.CutPrefix(arg, "-")
	if !isFlag {
		return "", "", false
	}
	return strings.Cut(strings.TrimPrefix(rest, "-"), "=")
}

// goflagsWord matches one flag in GOFLAGS, which may be in quotes as a whole.
var goflagsWord = regexp.MustCompile(`"([^"]*)"|'([^']*)'|(\S+)`)

// addGOFLAGS adds to line.flags those of GOFLAGS that the arguments do not override.
func (line *commandLine) addGOFLAGS(goflags string) {
	for _, word := range slices.Backward(goflagsWord.FindAllStringSubmatch(goflags, -1)) {
		name, value, _ := splitFlag(word[1] + word[2] + word[3])
		if _, set := line.flags[name]; !set && slices.Contains(takesValue, name) {
			line.flags[name] = value
		}
	}
}

// setFlag makes the go command use that value for a flag, whatever else was asked for.
func (line *commandLine) setFlag(name, value string) {
	arg := "-" + name + "=" + value
	at, given := line.valueAt[name]
	switch {
	case !given:
		line.args = slices.Insert(line.args, line.flagsAt, arg)
		for other, at := range line.valueAt {
			if at >= line.flagsAt {
				line.valueAt[other]++
			}
		}
	case line.args[at] == line.flags[name]: // the value is an argument of its own
		line.args[at] = value
	default:
		line.args[at] = arg
	}
}

var notInATag = regexp.MustCompile(`[^A-Za-z0-9_.]`)

// addTags adds the build tag rdmago, and one with rdmago's version if it has one. The go command
// records them in the program, where `go version -m` shows them.
func (line *commandLine) addTags(version string) {
	tags := append(strings.FieldsFunc(line.flags["tags"], func(r rune) bool { return r == ',' || unicode.IsSpace(r) }), "rdmago")
	if version != "" && version != "(devel)" {
		tags = append(tags, "rdmago_"+notInATag.ReplaceAllString(version, "_"))
	}
	line.setFlag("tags", strings.Join(tags, ","))
}

// namesVersion reports whether the command is of the kind `install pkg@version`,
// which ignores the module in the current folder.
func (line *commandLine) namesVersion() bool {
	local := strings.HasPrefix(line.target, ".") || strings.HasPrefix(line.target, "/")
	return (line.command == "install" || line.command == "run") && !local && strings.Contains(line.target, "@")
}
