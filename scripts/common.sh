# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the root of the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# need PACKAGE...: installs the Debian packages that are missing.
need() {
  [[ $(dpkg-query -Wf '${db:Status-Status}\n' "$@" 2>&1 | sort -u) == installed ]] && return
  local root=()
  ((EUID == 0)) || root=(sudo)
  "${root[@]}" apt-get update -qq
  "${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# need_all: what the tests use. The lab installs its own.
need_all() {
  need gcc libc6-dev git binutils zip libibverbs-dev librdmacm-dev ibverbs-providers tshark \
    redis-server postgresql mariadb-server-core openssh-server openssh-client g++ pkg-config python3 ruby ruby-ffi \
    python3-aiohttp python3-uvloop libpython3.11-testsuite
}

# need_model: what scripts/modelnic/run needs, and the programs that are compared on it. It also
# downloads the Go modules, since the model's network has no way out. Call it before entering that.
need_model() {
  need gcc libc6-dev binutils iproute2 nftables util-linux libibverbs-dev librdmacm-dev perftest rdmacm-utils
  [[ ! -d /dev/infiniband/fabric ]] || return 0
  local module
  for module in go.mod */go.mod; do go -C "$(dirname "$module")" mod download; done
}

# need_mpi: what the libfabric provider is built and tested with.
need_mpi() { need libfabric-dev libfabric-bin openmpi-bin libopenmpi-dev hpcc netpipe-openmpi; }

step() { printf '\n=== [%d:%02d] %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$*"; }

# together FUNCTION...: runs the functions side by side, and prints the output of each when it
# ends. It waits for all, and then fails if any has.
together() {
  local name pid status failed=()
  local -A running=()
  local TIMEFORMAT='took %0R s, and %0U + %0S s of CPU'
  mkdir -p build/logs
  step "side by side, with output in build/logs: $*"
  for name; do
    set -m # gives the job a process group of its own, which an interrupt can end as a whole
    (time "$name") </dev/null >"build/logs/$name" 2>&1 &
    running[$!]=$name
    set +m
  done
  trap 'for pid in "${!running[@]}"; do kill -- "-$pid" || :; done; exit 130' INT TERM
  while ((${#running[@]})); do
    sleep 0.2
    for pid in "${!running[@]}"; do
      ! kill -0 "$pid" 2>/dev/null || continue
      name=${running[$pid]} status=passed
      unset "running[$pid]"
      wait "$pid" || { status=FAILED && failed+=("$name"); }
      step "$name $status"
      cat "build/logs/$name"
    done
  done
  trap - INT TERM
  ((${#failed[@]} == 0)) || { echo "FAIL ${failed[*]}" >&2 && return 1; }
}

# on_model COMMAND...: runs COMMAND on a model NIC of its own, with build/ on its PATH and the
# tests aimed at that device.
on_model() { PATH=$PWD/build:$PATH RDMANET_TEST_ADDR=192.0.2.1 scripts/modelnic/run "$@"; }

# build_for_lab: puts into build/ what the guests run, since they are too slow to compile.
build_for_lab() {
  go build -o build/ ./cmd/rdmacat ./examples/...
  CGO_ENABLED=0 go build -o build/rdmacat-nocgo ./cmd/rdmacat
  go test -c -o build/ ./rdmanet ./cm ./cmd/rdmacat ./examples/hello ./internal/{engine,transport/hca,transport/iwarp}
}

# guest DRIVER SECONDS COMMAND: runs COMMAND in a lab guest, with build/ on its PATH and the
# tests aimed at its device. guests does so in two at once.
guest() { PATH=$PWD/build:$PATH scripts/lab/vm -d "$1" -t "$2" "$lab_setup $3" ${both:+"$lab_setup $3"}; }
guests() { both=1 guest "$@"; }
# shellcheck disable=SC2016 # the guest expands it
lab_setup='set -eo pipefail; export RDMANET_TEST_LAB=1 RDMANET_TEST_ADDR=$SELF;'
# needs_no_device matches the tests of the suite that a guest would only repeat.
# shellcheck disable=SC2034 # scripts/test and scripts/soak use it
needs_no_device='Auto(WhenRDMAIsSilent|HeadStart|Drops|Remembers|DoesNot|Uses)|SlowProof|DataPath|PageTables|/^tcp$'

# integration: runs integration/ on this machine, which leaves a database in build/.
integration() { PATH=$PWD/build:$PATH RDMANET_TEST_PGDATA=$PWD/build/pgdata go -C integration test -count=1 ./...; }

# programs DRIVER: runs rdmacat and real software in the lab.
programs() {
  step "$1: rdmacat, and real clients and servers"
  # The guests need the database and the baseline's rdmacat that these leave in build/.
  [[ -d build/pgdata ]] || integration
  scripts/check-compat build
  go -C integration test -c -o ../build/integration.test .
  guest "$1" 900 scripts/lab/cases/programs
  guests "$1" 900 scripts/lab/cases/forward
}
