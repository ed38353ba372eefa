// What `device.h` gives the kernels, on one CPU thread. Each GPU thread is a fiber that runs until it must wait
// for others: at a barrier, a shuffle or an `mma`.
#pragma once
#include <immintrin.h>

#include <cstring>

#include "kernel.h"

#define DEVICE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 8")
#define NO_UNROLL
#define KERNEL(name, Arguments, most_threads)                                   \
    static void name##_thread(const Arguments& a);                              \
    static emulator::Registration<Arguments, name##_thread> name##_entry(#name); \
    static void name##_thread(const Arguments& a)

struct alignas(8) uint2 {
    u32 x, y;
};
struct alignas(16) uint4 {
    u32 x, y, z, w;
};
struct alignas(16) float4 {
    float x, y, z, w;
};

DEVICE float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
DEVICE u32 __float_as_uint(float value) { return __builtin_bit_cast(u32, value); }
DEVICE float __uint_as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
DEVICE long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
DEVICE double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

// The only maths on offer is what a GPU does in one correctly rounded instruction.
#define fmaf __builtin_fmaf
#define fma __builtin_fma
#define sqrtf __builtin_sqrtf

DEVICE float widen_f16(u16 bits) { return _cvtsh_ss(bits); }
DEVICE u16 narrow_f16(float value) { return _cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT); }

DEVICE int dp4a(u32 a, u32 b, int sum) {
    UNROLL for (int shift = 0; shift < 32; shift += 8) sum += (signed char)(a >> shift) * (signed char)(b >> shift);
    return sum;
}

template <class T> DEVICE T* shared_memory() { return reinterpret_cast<T*>(emulator::shared); }

template <class T> DEVICE T load_weights(const T* address) {
    if (emulator::is_tracing) emulator::trace(emulator::WEIGHTS, address, sizeof(T));
    return *address;
}

template <class T> DEVICE T load_cached(const T* address) {
    if (emulator::is_tracing) emulator::trace(emulator::CACHE, address, sizeof(T));
    return *address;
}

DEVICE void __syncthreads(int line = __builtin_LINE()) {
    emulator::running->barrier = line;
    emulator::wait(emulator::BARRIER);
}

DEVICE u32 permute_bytes(u32 low, u32 high, u32 selectors) {
    u64 bytes = u64(high) << 32 | low;
    u32 picked = 0;
    UNROLL for (int i = 0; i < 4; i++) picked |= u32(bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
    return picked;
}

DEVICE u32 shuffle_xor(u32 value, u32 mask) {
    u32 lane = threadIdx.x % WARP;
    emulator::posted.a[0][lane] = value;
    emulator::wait(emulator::SHUFFLE);
    return emulator::shuffled[lane ^ mask];
}

DEVICE void mma_k32(int (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    u32 lane = threadIdx.x % WARP;
    UNROLL for (u32 i = 0; i < 4; i++) emulator::posted.a[i][lane] = a[i];
    emulator::posted.b[0][lane] = b0;
    emulator::posted.b[1][lane] = b1;
    emulator::wait(emulator::MMA);
    UNROLL for (u32 i = 0; i < 4; i++) sums[i] += emulator::products[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
}

// Its fragments are those of the first sixteen columns of the larger shape.
DEVICE void mma_k16(int (&sums)[4], u32 a0, u32 a1, u32 b) { mma_k32(sums, {a0, a1, 0, 0}, b, 0); }
