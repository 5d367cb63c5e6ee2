//go:build linux

package ibverbs

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

const realHeaders = "#include <infiniband/verbs.h>\n#include <rdma/rdma_cma.h>\n"

// TestABI has the C compiler compare abi.h with the real headers.
func TestABI(t *testing.T) {
	if out, err := compile(realHeaders); err != nil {
		const remedy = "needs cc and the RDMA headers (Debian: apt install gcc libibverbs-dev librdmacm-dev)"
		if os.Getenv("RDMANET_TEST_ABI") == "1" {
			t.Fatalf("%s: %v\n%s", remedy, err, out)
		}
		t.Skip(remedy)
	}
	header, err := os.ReadFile("abi.h")
	if err != nil {
		t.Fatal(err)
	}
	if out, err := compile(withAssertions(t, string(header))); err != nil {
		t.Fatalf("abi.h differs from the real headers:\n%s", out)
	}

	for _, damage := range [][2]string{
		{"RN_IBV_WR_SEND = 2", "RN_IBV_WR_SEND = 3"},
		{"void *unused1[11]", "void *unused1[10]"},
		{"uint64_t unused2[7]", "uint64_t unused2[1]"},
		{"uint32_t rkey;\n", "uint16_t rkey;\n"},
	} {
		damaged := strings.Replace(string(header), damage[0], damage[1], 1)
		if _, err := compile(withAssertions(t, damaged)); err == nil {
			t.Errorf("changing %q to %q went unnoticed", damage[0], damage[1])
		}
	}
}

func compile(source string) ([]byte, error) {
	cc := exec.Command("cc", "-fsyntax-only", "-x", "c", "-")
	cc.Stdin = strings.NewReader(source)
	return cc.CombinedOutput()
}

var (
	constantLine = regexp.MustCompile(`(?m)^\tRN_(\w+) = `)
	structBlock  = regexp.MustCompile(`(?ms)^struct rn_(\w+) \{\n(.*?)^\};( // prefix only)?`)
	memberLine   = regexp.MustCompile(`(?:\(\*(\w+)\)\(.*\)|(\w+)(?:\[\d+\])?);(?: +// (.*))?$`)
)

// withAssertions returns a C file that compiles only if header is right. A
// member's comment gives its real names where they differ from ours.
func withAssertions(t *testing.T, header string) string {
	source := realHeaders + header
	assert := func(format string, args ...any) {
		source += fmt.Sprintf("_Static_assert(%s, %[1]q);\n", fmt.Sprintf(format, args...))
	}
	for _, m := range constantLine.FindAllStringSubmatch(header, -1) {
		assert("(int)RN_%s == (int)%[1]s", m[1])
	}
	for _, member := range []string{"create_qp_ex", "sz"} {
		assert("offsetof(struct verbs_context, context) - offsetof(struct verbs_context, %s) == "+
			"sizeof(struct verbs_context_end) - offsetof(struct verbs_context_end, %[1]s) || sizeof(void *) == 4", member)
	}
	for _, block := range structBlock.FindAllStringSubmatch(header, -1) {
		name, body, whole := block[1], block[2], block[3] == ""
		if whole {
			// The padding is cut for 64 bits. On 32 it is enough that ours has room.
			assert("sizeof(struct rn_%s) >= sizeof(struct %[1]s)", name)
			assert("sizeof(struct rn_%s) == sizeof(struct %[1]s) || sizeof(void *) == 4", name)
		}
		for line := range strings.Lines(body) {
			line = strings.TrimSpace(line)
			if line == "union {" || line == "};" || strings.Contains(line, "unused") {
				continue
			}
			m := memberLine.FindStringSubmatch(line)
			if m == nil {
				t.Fatalf("cannot read this line of abi.h: %s", line)
			}
			ours, theirs := m[1]+m[2], strings.Fields(m[3])
			if len(theirs) == 0 {
				theirs = []string{ours}
			}
			for _, member := range theirs {
				assert("offsetof(struct rn_%s, %s) == offsetof(struct %[1]s, %[3]s)", name, ours, member)
				assert("sizeof(((struct rn_%s *)0)->%s) == sizeof(((struct %[1]s *)0)->%[3]s)", name, ours, member)
			}
		}
	}
	return source
}
