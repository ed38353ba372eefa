// All that the kernels need from the hardware. The emulator has its own version of the second half.
//
// Every kernel keeps the order of the CPU's sums, and is compiled without fused multiply-adds, so a
// product is fused only where the source says `fmaf`. Each takes one struct, which `arguments.rs` mirrors.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;

constexpr u32 WARP = 32;

#ifndef __CUDACC__
#include "simt.h"
#else

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
// Asking for only one block on a multiprocessor keeps ptxas from spilling registers to fit more.
#define KERNEL(name, Arguments, most_threads) \
    extern "C" __global__ __launch_bounds__(most_threads, 1) void name(const Arguments a)

template <class T> DEVICE T* shared_memory() {
    extern __shared__ uint4 shared[];
    return reinterpret_cast<T*>(shared);
}

// Weights and cached keys or values are read only through these two, so the emulator can count them.
template <class T> DEVICE T load_weights(const T* address) { return __ldg(address); }
template <class T> DEVICE T load_cached(const T* address) { return __ldg(address); }

DEVICE float widen_f16(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

DEVICE u16 narrow_f16(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

// `sum` plus the dot product of four signed bytes.
DEVICE int dp4a(u32 a, u32 b, int sum) { return __dp4a(int(a), int(b), sum); }

// Each of the low four nibbles of `selectors`, from 0 to 7, picks one of the eight bytes of `low` and `high`.
DEVICE u32 permute_bytes(u32 low, u32 high, u32 selectors) { return __byte_perm(low, high, selectors); }

DEVICE u32 shuffle_xor(u32 value, u32 mask) { return __shfl_xor_sync(~0u, value, mask); }

// sums[16 x 8] += a[16 x 16] * b[16 x 8], in signed bytes and exact integers.
DEVICE void mma_k16(int (&sums)[4], u32 a0, u32 a1, u32 b) {
#if __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                 : "r"(a0), "r"(a1), "r"(b));
#else
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
                 : "+r"(sums[0]), "+r"(sums[1])
                 : "r"(a0), "r"(b));
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
                 : "+r"(sums[2]), "+r"(sums[3])
                 : "r"(a1), "r"(b));
#endif
}

// The same over 32 columns.
DEVICE void mma_k32(int (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    mma_k16(sums, a[0], a[1], b0);
    mma_k16(sums, a[2], a[3], b1);
#endif
}

#endif

DEVICE u32 lesser(u32 a, u32 b) { return a < b ? a : b; }
DEVICE u32 greater(u32 a, u32 b) { return a > b ? a : b; }

// This thread's place in a grid of one dimension.
DEVICE u32 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
