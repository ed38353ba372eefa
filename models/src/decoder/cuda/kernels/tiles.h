// Quantised weights as `repack.rs` lays them out, and the sum that each type defines in `cpu/`.
//
// A tile is 16 rows by 2 or 8 blocks of 32 columns. Its bits are dealt to the 32 lanes of a warp as `mma`
// wants them, so each load is contiguous across the warp and nothing is read twice. For every block, lane
// 4 g + t has four words of four weights: rows g and g + 8 from column 4 t, then the same from 16 + 4 t.
#pragma once
#include "arithmetic.h"

constexpr u32 TILE_ROWS = 16;

// `BITS` of each weight, for `BLOCKS` blocks.
template <u32 BITS, u32 BLOCKS> struct Plane {
    static constexpr u32 WORDS = BITS * BLOCKS / 2;
    static constexpr u32 BYTES = 4 * WORDS * WARP;
    u32 words[WORDS];

    DEVICE void load(const u8* plane, u32 lane) {
        if constexpr (WORDS == 1) {
            words[0] = load_weights(reinterpret_cast<const u32*>(plane) + lane);
        } else {
            UNROLL for (u32 i = 0; i < WORDS; i += 4) {
                uint4 four = load_weights(reinterpret_cast<const uint4*>(plane) + i / 4 * WARP + lane);
                words[i] = four.x;
                words[i + 1] = four.y;
                words[i + 2] = four.z;
                words[i + 3] = four.w;
            }
        }
    }

    DEVICE u32 word(u32 index) const {
        constexpr u32 PER_BYTE = 8 / BITS;
        return words[index / PER_BYTE] >> (index % PER_BYTE * BITS) & ((1u << BITS) - 1) * 0x01010101u;
    }
};

template <u32 BLOCKS> struct Plane<0, BLOCKS> {
    static constexpr u32 BYTES = 0;
    DEVICE void load(const u8*, u32) {}
    DEVICE u32 word(u32) const { return 0; }
};

// The IQ4 codebook's entries for the low four nibbles of `indices`.
DEVICE u32 look_up_four(u32 indices) {
    u32 within_half = indices & 0x7777;
    u32 negative = permute_bytes(0xbfad9881, 0xf6eaddcf, within_half);
    u32 positive = permute_bytes(0x26190d01, 0x71594535, within_half);
    return permute_bytes(negative, positive, 0x3210 | (indices & 0x8888) >> 1);
}

// The same for the low or the high nibble of each byte. The two share all but the last instruction.
DEVICE u32 look_up(u32 packed, bool high) {
    return permute_bytes(look_up_four(packed), look_up_four(packed >> 16), high ? 0x7531 : 0x6420);
}

// One lane's share of a tile.
template <class Type> struct Fragment {
    using Low = Plane<Type::LOW_BITS, Type::BLOCKS>;
    using High = Plane<Type::HIGH_BITS, Type::BLOCKS>;
    static constexpr bool HAS_RUNS = Type::BLOCKS == 8;
    static constexpr u32 PAIRS = Type::HAS_MIN && !HAS_RUNS ? 4 : 2;
    static constexpr u32 TILE_BYTES = Low::BYTES + High::BYTES + 32 * PAIRS + (HAS_RUNS ? 256 : 0);

    Low low;
    High high;
    // Pairs of f16, for rows g and g + 8: the scale of each block, then its min. A K-quant has one of each.
    u32 pairs[PAIRS];
    // A K-quant's sixteen bytes of run scales, for each of the two rows.
    u32 runs[2][4];

    DEVICE void load(const u8* tile, u32 lane) {
        low.load(tile, lane);
        high.load(tile + Low::BYTES, lane);
        const uint2* scales = reinterpret_cast<const uint2*>(tile + Low::BYTES + High::BYTES);
        UNROLL for (u32 i = 0; i < PAIRS; i += 2) {
            uint2 two = load_weights(scales + 4 * i + lane / 4);
            pairs[i] = two.x;
            pairs[i + 1] = two.y;
        }
        if constexpr (HAS_RUNS) {
            UNROLL for (u32 side = 0; side < 2; side++) {
                uint4 four = load_weights(reinterpret_cast<const uint4*>(scales + 8) + 8 * side + lane / 4);
                runs[side][0] = four.x;
                runs[side][1] = four.y;
                runs[side][2] = four.z;
                runs[side][3] = four.w;
            }
        }
    }

    DEVICE u32 word(u32 block, u32 i) const {
        if constexpr (Type::HAS_CODEBOOK) return look_up(low.words[2 * block + i / 2], i % 2);
        return low.word(4 * block + i) | high.word(4 * block + i) << Type::LOW_BITS;
    }

    // `side` is 0 for row g, and 1 for row g + 8.
    DEVICE float scale(u32 side, u32 block) const { return widen_f16(pairs[HAS_RUNS ? 0 : block] >> 16 * side); }
    DEVICE float min(u32 side, u32 block) const { return widen_f16(pairs[HAS_RUNS ? 1 : 2 + block] >> 16 * side); }
    DEVICE int run(u32 side, u32 i) const {
        return (signed char)((side ? runs[1][i / 4] : runs[0][i / 4]) >> i % 4 * 8);
    }
};

// What one row multiplies a dot product by, and the activations' sum.
struct Factors {
    float scale;
    float offset;
};

// The activations' scale, and the sum that goes with a dot product of 32 or of 16.
struct Activations {
    float scale;
    float minus_sum;
};

// `HALVES` is 2 where each half of a block has factors of its own.
template <u32 LOW, u32 HIGH, u32 BLOCKS_, u32 HALVES_, bool MIN, bool CODEBOOK = false> struct Layout {
    static constexpr u32 LOW_BITS = LOW;
    static constexpr u32 HIGH_BITS = HIGH;
    static constexpr u32 BLOCKS = BLOCKS_;
    static constexpr u32 HALVES = HALVES_;
    static constexpr bool HAS_MIN = MIN;
    static constexpr bool HAS_CODEBOOK = CODEBOOK;
};

// For weights `scale * (q - centre)`, where the activations' sum already holds the centre.
struct Centred {
    static DEVICE float add(float sum, float dot, Activations x, Factors w) {
        return fmaf(fmaf(dot, x.scale, x.minus_sum), w.scale, sum);
    }
};

// For weights `scale * q - min`.
struct Affine {
    static DEVICE float add(float sum, float dot, Activations x, Factors w) {
        return fmaf(dot * x.scale, w.scale, fmaf(x.minus_sum, w.offset, sum));
    }
};

// For weights `scale * q`, where `q` is signed.
struct Signed {
    static DEVICE float add(float sum, float dot, Activations x, Factors w) {
        return fmaf(dot * x.scale, w.scale, sum);
    }
};

#define FACTORS template <class F> static DEVICE Factors factors(const F& f, u32 side, u32 block, u32 half)

struct Q4_0 : Layout<4, 0, 2, 1, false>, Centred {
    FACTORS { return {f.scale(side, block), 0.0f}; }
};

struct Q8_0 : Layout<8, 0, 2, 1, false>, Signed {
    FACTORS { return {f.scale(side, block), 0.0f}; }
};

struct IQ4_NL : Layout<4, 0, 2, 1, false, true>, Signed {
    FACTORS { return {f.scale(side, block), 0.0f}; }
};

struct IQ4_XS : Layout<4, 0, 8, 1, false, true>, Signed {
    FACTORS { return {f.scale(side, block) * float(f.run(side, block)), 0.0f}; }
};

struct Q5_0 : Layout<4, 1, 2, 1, false>, Affine {
    FACTORS { return {f.scale(side, block), f.scale(side, block) * 2.0f}; }
};

template <u32 HIGH> struct WithMin : Layout<4, HIGH, 2, 1, true>, Affine {
    FACTORS { return {f.scale(side, block), f.min(side, block) * -0.125f}; }
};
using Q4_1 = WithMin<0>;
using Q5_1 = WithMin<1>;

template <u32 HIGH> struct WithRunMins : Layout<4, HIGH, 8, 1, true>, Affine {
    FACTORS {
        float scale = f.scale(side, block) * float(f.run(side, block));
        return {scale, f.min(side, block) * 0.125f * float(f.run(side, 8 + block))};
    }
};
using Q4K = WithRunMins<0>;
using Q5K = WithRunMins<1>;

struct Q2K : Layout<2, 0, 8, 2, true>, Affine {
    FACTORS {
        int both = f.run(side, 2 * block + half);
        return {f.scale(side, block) * float(both & 15), f.min(side, block) * 0.03125f * float(both >> 4 & 15)};
    }
};

struct Q3K : Layout<2, 1, 8, 2, false>, Affine {
    FACTORS {
        float scale = f.scale(side, block) * float(f.run(side, 2 * block + half));
        return {scale, scale * 0.125f};
    }
};

struct Q6K : Layout<4, 2, 8, 2, false>, Centred {
    FACTORS { return {f.scale(side, block) * float(f.run(side, 2 * block + half)), 0.0f}; }
};

#undef FACTORS

template <class Type> DEVICE Activations activations(float4 scales, u32 half) {
    if (Type::HALVES == 1) return {scales.x, scales.y};
    return {scales.x, half == 0 ? scales.z : scales.w};
}
