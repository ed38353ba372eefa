# shellcheck shell=bash
# Sourced by the scripts beside it: installs the pinned toolchains, once, and points cargo at them.

CROSS=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
ROOT=$(dirname "$CROSS")
TOOLS=${EDGEVAL_CROSS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/edgeval-cross}
RUST_VERSION=1.94.0
ARM=aarch64-unknown-linux-gnu
QEMU="qemu-aarch64 -cpu cortex-a76 -L /usr/aarch64-linux-gnu"

fail() {
    echo "error: $*" >&2
    exit "${STATUS:-1}"
}

# The targets for aarch64 differ only in their archives' names, as do those for a PC.
choose_target() {
    case $1 in
        orin | thor | cpu) TRIPLE=$ARM ;;
        x86-sm[0-9]*) TRIPLE=x86_64-unknown-linux-gnu ;;
        *) STATUS=2 fail "the target must be orin, thor, cpu, or x86-smNN for a PC's GPU (x86-sm90)" ;;
    esac
}

debian_packages() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    command -v apt-get >/dev/null || fail "without apt-get, install the equivalents of these yourself: $*"
    local sudo=''
    [ "$(id -u)" = 0 ] || sudo=sudo
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

conda_packages() {
    local prefix=$1
    shift
    [ -e "$prefix/.complete" ] && return
    command -v micromamba >/dev/null || fail "micromamba is needed: https://mamba.readthedocs.io"
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
    touch "$prefix/.complete"
}

use_rust() {
    debian_packages build-essential gcc-aarch64-linux-gnu g++-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
    conda_packages "$TOOLS/rust-$RUST_VERSION" "rust=$RUST_VERSION" "rust-std-$ARM=$RUST_VERSION"
    export PATH=$TOOLS/rust-$RUST_VERSION/bin:$PATH CARGO_TARGET_DIR=$TOOLS/build
    export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=gcc
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=$QEMU
}

# Installs one release of CUDA's compiler, and sets TOOLKIT.
use_cuda() {
    TOOLKIT=$TOOLS/cuda-$1
    conda_packages "$TOOLKIT" "cuda-version=$1" cuda-nvcc-tools cuda-nvcc-impl cuda-cudart-dev cuda-cuobjdump
}

# Builds the release binary for the chosen target, and sets BINARY.
build_binary() {
    use_rust
    cargo build --release --locked --target "$TRIPLE" --package edgeval --bin edgeval
    BINARY=$CARGO_TARGET_DIR/$TRIPLE/release/edgeval
}
