package main

import (
	"maps"
	"strings"
	"testing"
)

func TestCommandLine(t *testing.T) {
	type flags = map[string]string
	for _, test := range []struct {
		args, goflags string
		flags         flags
		namesVersion  bool
		withOverlay   string
	}{
		{"build", "", nil, false, "build -overlay=X"},
		{"-C d build -race .", "", flags{"C": "d"}, false, "-C d build -overlay=X -race ."},
		{"build --C=d", "", flags{"C": "d"}, false, "build --C=d -overlay=X"},
		{"install -o a@b -v c@d", "", flags{"o": "a@b"}, true, "install -overlay=X -o a@b -v c@d"},
		{"run ./a@b", "", nil, false, "run -overlay=X ./a@b"},
		{"run -- a@b", "", nil, true, "run -overlay=X -- a@b"},
		{"run . -overlay a me@host", "", nil, false, "run -overlay=X . -overlay a me@host"},
		{"build -overlay=a -overlay b", "-overlay=c", flags{"overlay": "b"}, false, "build -overlay=a -overlay X"},
		{"test . -overlay=a -args -overlay=b", "", flags{"overlay": "a"}, false, "test . -overlay=X -args -overlay=b"},
		{"test -run -overlay", "", flags{"run": "-overlay"}, false, "test -overlay=X -run -overlay"},
		{"build", `-tags=a '-ldflags=-s -w' -tags=b`, flags{"tags": "b", "ldflags": "-s -w"}, false, "build -overlay=X"},
	} {
		line := parseCommandLine(strings.Fields(test.args))
		line.addGOFLAGS(test.goflags)
		if !maps.Equal(line.flags, test.flags) || line.namesVersion() != test.namesVersion {
			t.Errorf("%s: got %v and %v, want %v and %v", test.args, line.flags, line.namesVersion(), test.flags, test.namesVersion)
		}
		if line.setFlag("overlay", "X"); strings.Join(line.args, " ") != test.withOverlay {
			t.Errorf("%s: got %q, want %s", test.args, line.args, test.withOverlay)
		}
	}
}

func TestTagsAreAddedToTheUsers(t *testing.T) {
	for _, test := range []struct{ args, goflags, version, want string }{
		{"build .", "", "(devel)", "build -overlay=X -tags=rdmago ."},
		{"build -overlay a -tags b,c .", "-tags=d", "", "build -overlay X -tags b,c,rdmago ."},
		{"-C d build -overlay=a", "'-tags=b c'", "v1.2.0-rc+x", "-C d build -tags=b,c,rdmago,rdmago_v1.2.0_rc_x -overlay=X"},
	} {
		line := parseCommandLine(strings.Fields(test.args))
		line.addGOFLAGS(test.goflags)
		line.addTags(test.version)
		if line.setFlag("overlay", "X"); strings.Join(line.args, " ") != test.want {
			t.Errorf("%s: got %q, want %s", test.args, line.args, test.want)
		}
	}
}
