// The functions of `cpu/math.rs`, step for step. No library maths is called, since its bits are not ours.
#pragma once
#include "device.h"

// Adding this to a small float rounds it to an integer, which lands in the lowest bits.
constexpr float ROUNDER = 12582912.0f;
constexpr u32 ROUNDER_BITS = 0x4b400000;
// Sums run in this many interleaved parts, as the CPU's vector lanes do.
constexpr u32 LANES = 8;

DEVICE float not_a_number() { return __uint_as_float(0x7fc00000); }
DEVICE float minus_infinity() { return __uint_as_float(0xff800000); }
DEVICE u32 magnitude_bits(float value) { return __float_as_uint(value) & 0x7fffffff; }
DEVICE bool is_finite(float value) { return magnitude_bits(value) < 0x7f800000; }

DEVICE float exp_f32(float x) {
    constexpr float LN_2_HIGH = 355.0f / 512.0f;
    constexpr float LN_2_LOW = float(0.693147180559945309417 - 355.0 / 512.0);
    // Comparisons let NaN through, as the CPU's clamp does and fminf would not.
    x = x < -87.0f ? -87.0f : x;
    x = x > 87.0f ? 87.0f : x;
    float rounded = x * 1.44269504088896340736f + ROUNDER;
    float power = rounded - ROUNDER;
    float rest = x - power * LN_2_HIGH - power * LN_2_LOW;
    float series = 1.0f / 5040.0f;
    series = series * rest + 1.0f / 720.0f;
    series = series * rest + 1.0f / 120.0f;
    series = series * rest + 1.0f / 24.0f;
    series = series * rest + 1.0f / 6.0f;
    series = series * rest + 0.5f;
    series = series * rest + 1.0f;
    series = series * rest + 1.0f;
    return series * __uint_as_float((__float_as_uint(rounded) + 127) << 23);
}

DEVICE float sigmoid(float x) { return 1.0f / (1.0f + exp_f32(-x)); }

DEVICE float softplus(float x) {
    float small = exp_f32(-__uint_as_float(magnitude_bits(x)));
    float ratio = small / (2.0f + small);
    float series = 0.0f;
    UNROLL for (int odd = 15; odd > 0; odd -= 2) series = series * (ratio * ratio) + 1.0f / float(odd);
    return (x > 0.0f ? x : 0.0f) + 2.0f * ratio * series;
}

DEVICE double exp_f64(double x) {
    constexpr double ROUNDER_F64 = 6755399441055744.0;
    constexpr double LN_2_HIGH = 0.6931471803691238;
    constexpr double LN_2_LOW = 1.9082149292705877e-10;
    if (x < -700.0) return 0.0;
    double rounded = x * 1.44269504088896340736 + ROUNDER_F64;
    double power = rounded - ROUNDER_F64;
    double head = x - power * LN_2_HIGH;
    double tail = -power * LN_2_LOW;
    double rest = head + tail;
    double series = 1.0;
    double error = 0.0;
    double coefficient = 1.0;
    for (int order = 18; order > 0; order--) {
        coefficient *= order;
        double product = series * rest;
        double next = coefficient + product;
        error = error * rest + (fma(series, rest, -product) + (coefficient - next + product));
        series = next;
    }
    error += series * (head - rest + tail);
    double quotient = series / coefficient;
    double correction = (fma(-quotient, coefficient, series) + error) / coefficient;
    return (quotient + correction) * __longlong_as_double((u64(__double_as_longlong(rounded)) + 1023) << 52);
}

// One thread does a row's work: how the plain twins run.
struct Alone {
    static DEVICE u32 row() { return thread_index(); }
    static DEVICE u32 first() { return 0; }
    static DEVICE u32 step() { return 1; }

    template <class Term> static DEVICE float sum(u32 count, Term term) {
        float total = 0.0f;
        NO_UNROLL for (u32 lane = 0; lane < LANES; lane++) {
            float part = 0.0f;
            for (u32 i = lane; i < count; i += LANES) part += term(i);
            total += part;
        }
        return total;
    }

    static DEVICE float highest(float own) { return own; }
};

// A thread block does a row's work. All of its threads must make each call.
struct Together {
    static constexpr u32 CHUNK = 1024;
    struct Shared {
        float terms[CHUNK];
        float parts[LANES];
        float highest[WARP];
    };

    static DEVICE u32 row() { return blockIdx.x; }
    static DEVICE u32 first() { return threadIdx.x; }
    static DEVICE u32 step() { return blockDim.x; }

    // All threads compute terms, but only eight can add them in the CPU's order.
    template <class Term> static DEVICE float sum(u32 count, Term term) {
        Shared& shared = *shared_memory<Shared>();
        float part = 0.0f;
        for (u32 start = 0; start < count; start += CHUNK) {
            u32 length = lesser(CHUNK, count - start);
            for (u32 i = threadIdx.x; i < length; i += blockDim.x) shared.terms[i] = term(start + i);
            __syncthreads();  // The terms are written.
            if (threadIdx.x < LANES) {
                for (u32 i = threadIdx.x; i < length; i += LANES) part += shared.terms[i];
                shared.parts[threadIdx.x] = part;
            }
            __syncthreads();  // The terms are added.
        }
        float total = 0.0f;
        UNROLL for (u32 lane = 0; lane < LANES; lane++) total += shared.parts[lane];
        return total;
    }

    static DEVICE float highest(float own) {
        Shared& shared = *shared_memory<Shared>();
        UNROLL for (u32 mask = WARP / 2; mask > 0; mask /= 2) {
            float other = __uint_as_float(shuffle_xor(__float_as_uint(own), mask));
            own = other > own ? other : own;
        }
        if (threadIdx.x % WARP == 0) shared.highest[threadIdx.x / WARP] = own;
        __syncthreads();  // Each warp has given its highest.
        for (u32 warp = 0; warp < blockDim.x / WARP; warp++) {
            own = shared.highest[warp] > own ? shared.highest[warp] : own;
        }
        return own;
    }
};

// What RMS norm multiplies each of `value(0)` to `value(count - 1)` by, before its weight.
template <class Team, class Value> DEVICE float inverse_rms(u32 count, float eps, Value value) {
    float squares = Team::sum(count, [&](u32 i) {
        float x = value(i);
        return x * x;
    });
    float mean = squares / float(count);
    return is_finite(mean) ? 1.0f / sqrtf(mean + eps) : not_a_number();
}
