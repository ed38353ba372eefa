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

# Sets, for one target: the GPU architecture, the CUDA release, and the newest glibc and libstdc++
# that its system has. JetPack 6 is Ubuntu 22.04 and JetPack 7 is 24.04.
choose_target() {
    TRIPLE=$ARM GLIBC=2.35 GLIBCXX=3.4.30
    case $1 in
        orin) SM=87 CUDA=12.6 ;;
        thor) SM=110 CUDA=13.0 GLIBC=2.39 GLIBCXX=3.4.33 ;;
        cpu) SM='' CUDA='' ;;
        x86-sm[0-9]*) SM=${1#x86-sm} CUDA=13.0 TRIPLE=x86_64-unknown-linux-gnu ;;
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

# What candle's and cudarc's build scripts read. $1 is the nvcc to call.
point_at_nvcc() {
    # An empty CUDA_HOME keeps the workstation's x86 libraries off the link path.
    mkdir -p "$TOOLS/empty"
    export NVCC=$1 CUDA_HOME=$TOOLS/empty CUDA_COMPUTE_CAP=$SM CUDARC_CUDA_VERSION=${CUDA%.*}0${CUDA#*.}0
}

use_cuda() {
    export EDGEVAL_TOOLKIT=$TOOLS/cuda-$CUDA EDGEVAL_KERNELS=$TOOLS/kernels
    conda_packages "$EDGEVAL_TOOLKIT" "cuda-version=$CUDA" cuda-nvcc-tools cuda-nvcc-impl cuda-cudart-dev cuda-cuobjdump
    point_at_nvcc "$CROSS/nvcc-cached"
    export NVCC_CCBIN=${TRIPLE%%-*}-linux-gnu-g++ CUDAFORGE_THREADS=${CUDAFORGE_THREADS:-$(nproc)}
}

# Libraries with NVIDIA's sonames and symbols, each of which answers "no device". Linking needs no
# more than that, and with them a binary starts under qemu. They are never packaged.
make_stubs() {
    STUBS=$TOOLS/stubs-$TRIPLE-$CUDA
    local major=${CUDA%.*} bindings
    bindings=$(cargo metadata --locked --format-version 1 --all-features --manifest-path "$ROOT/Cargo.toml" |
        grep -o '"manifest_path":"[^"]*/cudarc-[0-9][^"]*"' | cut -d'"' -f4)
    bindings=$(dirname "$bindings")/src
    declared() { grep -rhoE "\bfn $2[A-Za-z0-9_]+" "$bindings/$1/sys" | cut -c4-; }
    stub() {
        sort -u | sed 's/.*/int &() { return 100; }/' |
            "${TRIPLE%%-*}-linux-gnu-gcc" -shared -fPIC -x c - -Wl,-soname,"lib$1.so.$2" -o "$STUBS/lib$1.so.$2"
        ln -sf "lib$1.so.$2" "$STUBS/lib$1.so"
    }
    mkdir -p "$STUBS"
    declared driver cu | stub cuda 1
    declared nvrtc nvrtc | stub nvrtc "$major"
    declared curand curand | stub curand 10
    declared cublas cublas | stub cublas "$major"
    declared cublaslt cublasLt | stub cublasLt "$major"
    nm -D --defined-only --without-symbol-versions "$EDGEVAL_TOOLKIT/lib/libcudart.so.$major" |
        awk '$2 == "T" { print $3 }' | stub cudart "$major"
}

# Builds the release binary for the chosen target, and sets BINARY.
build_binary() {
    use_rust
    local arguments=(--release --locked --target "$TRIPLE" --package edgeval --bin edgeval)
    if [ -n "$SM" ]; then
        use_cuda
        make_stubs
        # Neither crate rebuilds by itself when the GPU or the CUDA release changes.
        cargo clean --quiet --release --target "$TRIPLE" --package candle-kernels --package cudarc
        cargo rustc "${arguments[@]}" --features cuda -- -L "$STUBS"
    else
        cargo build "${arguments[@]}"
    fi
    BINARY=$CARGO_TARGET_DIR/$TRIPLE/release/edgeval
}
