// The float types that weights, keys and values are stored in. Each is read sixteen bytes at a time.
#pragma once
#include "device.h"

struct F32 {
    using Bits = u32;
    static DEVICE float widen(u32 bits) { return __uint_as_float(bits); }
    static DEVICE u32 narrow(float value) { return __float_as_uint(value); }
};

struct F16 {
    using Bits = u16;
    static DEVICE float widen(u16 bits) { return widen_f16(bits); }
    static DEVICE u16 narrow(float value) { return narrow_f16(value); }
};

struct BF16 {
    using Bits = u16;
    static DEVICE float widen(u16 bits) { return __uint_as_float(u32(bits) << 16); }
};

// Numbers in a vector of sixteen bytes.
template <class E> constexpr u32 PER_VECTOR = 16 / sizeof(typename E::Bits);

template <class E> DEVICE void widen_vector(uint4 vector, float* out) {
    u32 words[4] = {vector.x, vector.y, vector.z, vector.w};
    UNROLL for (u32 i = 0; i < PER_VECTOR<E>; i++) {
        out[i] = PER_VECTOR<E> == 4 ? E::widen(words[i % 4]) : E::widen(words[i / 2] >> i % 2 * 16);
    }
}
