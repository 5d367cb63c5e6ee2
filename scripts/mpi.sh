# shellcheck shell=bash
# What the scripts that run MPI jobs share. Source it behind common.sh.
mpi=$PWD/build/mpi
export FI_PROVIDER_PATH=$mpi/lib/libfabric OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

# build_provider: installs Debian's libfabric and Open MPI, and builds the provider and its test for that MPI.
build_provider() {
  need_mpi
  scripts/build-lib "$mpi"
  mpicc.openmpi -O2 -pthread -o "$mpi/test-openmpi" bindings/libfabric/tests/mpi.c
}

# build_for_mpich: installs conda-forge's MPICH, and builds the test for it.
build_for_mpich() {
  [[ -x $mpi/mpich/bin/mpiexec ]] || micromamba create -q -y -p "$mpi/mpich" -c conda-forge mpich
  gcc -O2 -pthread -o "$mpi/test-mpich" bindings/libfabric/tests/mpi.c -I "$mpi/mpich/include" \
    -L "$mpi/mpich/lib" -Wl,-rpath,"$mpi/mpich/lib" -Wl,--allow-shlib-undefined -lmpi
}

# openmpi RANKS ARGUMENT... and mpich RANKS ARGUMENT... run a job on PROVIDER, which is rdmanet
# unless set. Neither uses shared memory between the ranks.
openmpi() {
  timeout -k 5 "${LIMIT:-300}" mpirun.openmpi --oversubscribe -n "$1" --mca pml cm --mca mtl ofi \
    --mca mtl_ofi_provider_include "${PROVIDER:-rdmanet}" --mca osc pt2pt "${@:2}" </dev/null
}
mpich() {
  FI_PROVIDER=${PROVIDER:-rdmanet} MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 \
    timeout -k 5 "${LIMIT:-300}" "$mpi/mpich/bin/mpiexec" -n "$1" "${@:2}" </dev/null
}
