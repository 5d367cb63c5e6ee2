# shellcheck shell=bash disable=SC2034 # vm and prepare use the variables
# The kind of guest, and the folder that its files are kept in. LAB_MACHINE chooses it.
labs=${LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rdma-lab}
machine=${LAB_MACHINE:-amd64} cache=$labs/${LAB_MACHINE:-}

# image matches the name of a Debian kernel, after "linux-image-".
case $machine in
amd64) arch=amd64 series=6.12 image='6\.12\..*deb12-amd64' cache=$labs ;;
amd64-6.1) arch=amd64 series=6.1 image='6\.1\.0-[0-9]*-amd64' ;;
arm64) arch=arm64 series=6.12 image='6\.12\..*deb12-arm64' ;;
arm64-16k) arch=arm64 series=6.12 image='6\.12\..*deb12-arm64-16k' ;;
*) echo "LAB_MACHINE is $machine, not one of amd64, amd64-6.1, arm64 and arm64-16k" >&2 && exit 2 ;;
esac

# An arm64 guest cannot run this host's programs, so it gets /usr and /etc from this folder.
userland=$labs/arm64-root
