// Activations in both forms that a product reads: floats, and bytes as in `cpu/inputs.rs`.
#pragma once
#include "arithmetic.h"

constexpr u32 BLOCK = 32;

struct Operand {
    // Indexed by row and column. Columns past the width are zero.
    float* floats;
    // Indexed by block, row and word, or null. A block's words are in the order 0 4 1 5 2 6 3 7,
    // so that a lane of `mma` finds its two side by side.
    u32* words;
    // Indexed by block and row: the scale, then `minus_8_sum` and the two `minus_32_half_sums`.
    float4* scales;
    u32 stride;
    u32 rows;
};

struct Rounding {
    float scale;
    float inverse;

    DEVICE explicit Rounding(u32 largest_bits) {
        scale = __uint_as_float(largest_bits) / 127.0f;
        inverse = scale >= 1.17549435e-38f ? 1.0f / scale : 0.0f;
    }

    DEVICE u32 word(float4 values) const {
        return byte(values.x) | byte(values.y) << 8 | byte(values.z) << 16 | byte(values.w) << 24;
    }

    DEVICE u32 byte(float value) const { return __float_as_uint(value * inverse + ROUNDER) & 0xff; }

    DEVICE float4 scales(int front, int back) const {
        float minus_8_sum = scale * float(-8 * (front + back));
        return make_float4(scale, minus_8_sum, scale * float(-32 * front), scale * float(-32 * back));
    }
};

DEVICE u32 largest_bits(float4 values) {
    u32 front = greater(magnitude_bits(values.x), magnitude_bits(values.y));
    return greater(front, greater(magnitude_bits(values.z), magnitude_bits(values.w)));
}

DEVICE int byte_sum(u32 word) { return dp4a(word, 0x01010101, 0); }

DEVICE u32 word_place(u32 word) { return word % 4 * 2 + word / 4; }

template <class Value> DEVICE float4 four_columns(u32 column, u32 width, Value value) {
    auto at = [&](u32 i) { return column + i < width ? value(column + i) : 0.0f; };
    return make_float4(at(0), at(1), at(2), at(3));
}

// One thread writes one block of a row.
template <class Value> DEVICE void write_block(const Operand& out, u32 row, u32 block, u32 width, Value value) {
    float4* floats = reinterpret_cast<float4*>(out.floats + u64(row) * out.stride + block * BLOCK);
    u32 largest = 0;
    NO_UNROLL for (u32 word = 0; word < 8; word++) {
        floats[word] = four_columns(block * BLOCK + 4 * word, width, value);
        largest = greater(largest, largest_bits(floats[word]));
    }
    if (!out.words) return;

    Rounding rounding(largest);
    u64 at = u64(block) * out.rows + row;
    int front = 0;
    int back = 0;
    NO_UNROLL for (u32 word = 0; word < 8; word++) {
        u32 bytes = rounding.word(floats[word]);
        out.words[at * 8 + word_place(word)] = bytes;
        front += word < 4 ? byte_sum(bytes) : 0;
        back += word < 4 ? 0 : byte_sum(bytes);
    }
    out.scales[at] = rounding.scales(front, back);
}

// Each thread writes four columns, so eight lanes share a block. The whole warp must call it.
template <class Value> DEVICE void write_four(const Operand& out, u32 row, u32 column, u32 width, Value value) {
    bool is_inside = column < out.stride;
    float4 values = four_columns(column, width, value);
    if (is_inside) *reinterpret_cast<float4*>(out.floats + u64(row) * out.stride + column) = values;
    if (!out.words) return;

    u32 largest = largest_bits(values);
    UNROLL for (u32 mask = 1; mask < 8; mask *= 2) largest = greater(largest, shuffle_xor(largest, mask));
    Rounding rounding(largest);
    u32 bytes = rounding.word(values);
    int half = byte_sum(bytes);
    UNROLL for (u32 mask = 1; mask < 4; mask *= 2) half += int(shuffle_xor(half, mask));
    int other_half = int(shuffle_xor(half, 4));
    if (!is_inside) return;

    u32 word = column / 4 % 8;
    u64 at = u64(column / BLOCK) * out.rows + row;
    out.words[at * 8 + word_place(word)] = bytes;
    if (word == 0) out.scales[at] = rounding.scales(half, other_half);
}

template <class Value> DEVICE void write_row(Alone, const Operand& out, u32 row, u32 width, Value value) {
    for (u32 block = 0; block < out.stride / BLOCK; block++) write_block(out, row, block, width, value);
}

template <class Value> DEVICE void write_row(Together, const Operand& out, u32 row, u32 width, Value value) {
    u32 lane = threadIdx.x % WARP;
    for (u32 start = 4 * (threadIdx.x - lane); start < out.stride; start += 4 * blockDim.x) {
        write_four(out, row, start + 4 * lane, width, value);
    }
}
