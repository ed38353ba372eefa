// Products with quantised weights. A block's dot product is an exact integer, however it is computed, and
// each output adds its blocks from left to right.
#include "matmul.h"
#include "tiles.h"

// A lane's place in the next block of eight tokens: its bytes for `mma`, and the scales of the two that it sums.
struct Cursor {
    const uint2* words;
    const float4* scales[2];
};

// Adds one tile to a warp's sums. Lane 4 g + t sums rows g and g + 8 for tokens 2 t and 2 t + 1 of each eight.
template <class Type, u32 EIGHTS>
DEVICE void add_tile(const Fragment<Type>& tile, Cursor (&x)[EIGHTS], u32 x_rows, u32 tokens, u32 blocks_left,
                     float (&sums)[EIGHTS][4]) {
    UNROLL for (u32 block = 0; block < Type::BLOCKS; block++) {
        // It is never so, but without a branch here ptxas loads a whole K-quant tile's activations and spills.
        if (block > 0 && block % 2 == 0 && block >= blocks_left) break;
        u32 weights[4] = {tile.word(block, 0), tile.word(block, 1), tile.word(block, 2), tile.word(block, 3)};
        UNROLL for (u32 eight = 0; eight < EIGHTS; eight++) {
            if (eight == 2 && tokens <= 16) break;
            uint2 words = *x[eight].words;
            float4 x_scales[2] = {*x[eight].scales[0], *x[eight].scales[1]};
            x[eight].words += 4 * x_rows;
            x[eight].scales[0] += x_rows;
            x[eight].scales[1] += x_rows;
            UNROLL for (u32 half = 0; half < Type::HALVES; half++) {
                // Starting from these bits makes each sum a float, which is cheaper than converting it.
                int dots[4] = {ROUNDER_BITS, ROUNDER_BITS, ROUNDER_BITS, ROUNDER_BITS};
                if constexpr (Type::HALVES == 1) {
                    mma_k32(dots, weights, words.x, words.y);
                } else {
                    mma_k16(dots, weights[2 * half], weights[2 * half + 1], half == 0 ? words.x : words.y);
                }
                UNROLL for (u32 i = 0; i < 4; i++) {
                    float dot = __uint_as_float(dots[i]) - ROUNDER;
                    Factors factors = Type::factors(tile, i / 2, block, half);
                    sums[eight][i] = Type::add(sums[eight][i], dot, activations<Type>(x_scales[i % 2], half), factors);
                }
            }
        }
    }
}

// A warp takes 16 rows and up to `TOKENS` tokens through the whole width, on tensor cores.
template <class Type, u32 TOKENS> DEVICE void multiply_tiles(const Matmul& a) {
    constexpr u32 EIGHTS = TOKENS / 8;
    constexpr u32 TILE_BYTES = Fragment<Type>::TILE_BYTES;
    // Eight blocks are always on their way from memory.
    constexpr u32 AHEAD = 8 / Type::BLOCKS;
    Slice slice(a, TOKENS);
    if (slice.count == 0) return;
    u32 lane = threadIdx.x % WARP;
    u32 band = blockIdx.y * 2 + threadIdx.x / WARP;
    const u8* tiles = a.weights + blockIdx.z * a.expert_bytes + u64(band) * a.tiles * TILE_BYTES;

    Cursor x[EIGHTS];
    UNROLL for (u32 eight = 0; eight < EIGHTS; eight++) {
        auto row = [&](u32 token) { return slice.token(8 * eight + token) / a.tokens_per_row; };
        x[eight].words = reinterpret_cast<const uint2*>(a.x.words) + row(lane / 4) * 4 + lane % 4;
        x[eight].scales[0] = a.x.scales + row(lane % 4 * 2);
        x[eight].scales[1] = a.x.scales + row(lane % 4 * 2 + 1);
    }

    Fragment<Type> ahead[AHEAD] = {};
    UNROLL for (u32 i = 0; i < AHEAD; i++) {
        if (i < a.tiles) ahead[i].load(tiles + i * TILE_BYTES, lane);
    }
    float sums[EIGHTS][4] = {};
    for (u32 first = 0; first < a.tiles; first += AHEAD) {
        UNROLL for (u32 i = 0; i < AHEAD; i++) {
            u32 index = first + i;
            if (index >= a.tiles) break;
            Fragment<Type> tile = ahead[i];
            if (index + AHEAD < a.tiles) ahead[i].load(tiles + u64(index + AHEAD) * TILE_BYTES, lane);
            add_tile(tile, x, a.x.rows, slice.count, a.x.stride / BLOCK - index * Type::BLOCKS, sums);
        }
    }

    UNROLL for (u32 eight = 0; eight < EIGHTS; eight++) {
        UNROLL for (u32 i = 0; i < 4; i++) {
            u32 token = 8 * eight + lane % 4 * 2 + i % 2;
            u32 row = band * TILE_ROWS + i / 2 * 8 + lane / 4;
            if (token < slice.count) a.out[u64(slice.token(token)) * a.out_stride + row] = sums[eight][i];
        }
    }
}

// A thread for each output, which gathers its row from the four lanes that hold it.
template <class Type> DEVICE void multiply_tiles_plain(const Matmul& a) {
    constexpr u32 TILE_BYTES = Fragment<Type>::TILE_BYTES;
    u32 row = thread_index();
    u32 token = blockIdx.y;
    u32 side = row / 8 % 2;
    const u8* tiles = weights_of(a, token) + u64(row / TILE_ROWS) * a.tiles * TILE_BYTES;
    float sum = 0.0f;
    for (u32 index = 0; index < a.tiles; index++) {
        auto x_at = [&](u32 block) { return u64(index * Type::BLOCKS + block) * a.x.rows + token / a.tokens_per_row; };
        Fragment<Type> tile;
        int dots[Type::BLOCKS][2] = {};
        NO_UNROLL for (u32 t = 0; t < 4; t++) {
            tile.load(tiles + u64(index) * TILE_BYTES, row % 8 * 4 + t);
            UNROLL for (u32 block = 0; block < Type::BLOCKS; block++) {
                UNROLL for (u32 half = 0; half < 2; half++) {
                    u32 weights = side ? tile.word(block, 2 * half + 1) : tile.word(block, 2 * half);
                    int& dot = dots[block][half % Type::HALVES];
                    dot = dp4a(weights, a.x.words[x_at(block) * 8 + 2 * t + half], dot);
                }
            }
        }
        UNROLL for (u32 block = 0; block < Type::BLOCKS; block++) {
            UNROLL for (u32 half = 0; half < Type::HALVES; half++) {
                Activations x = activations<Type>(a.x.scales[x_at(block)], half);
                sum = Type::add(sum, float(dots[block][half]), x, Type::factors(tile, side, block, half));
            }
        }
    }
    a.out[u64(token) * a.out_stride + row] = sum;
}

MATMULS(q4_0, Q4_0, multiply_tiles, multiply_tiles_plain)
MATMULS(q4_1, Q4_1, multiply_tiles, multiply_tiles_plain)
MATMULS(q5_0, Q5_0, multiply_tiles, multiply_tiles_plain)
MATMULS(q5_1, Q5_1, multiply_tiles, multiply_tiles_plain)
MATMULS(q8_0, Q8_0, multiply_tiles, multiply_tiles_plain)
MATMULS(q2_k, Q2K, multiply_tiles, multiply_tiles_plain)
MATMULS(q3_k, Q3K, multiply_tiles, multiply_tiles_plain)
MATMULS(q4_k, Q4K, multiply_tiles, multiply_tiles_plain)
MATMULS(q5_k, Q5K, multiply_tiles, multiply_tiles_plain)
MATMULS(q6_k, Q6K, multiply_tiles, multiply_tiles_plain)
MATMULS(iq4_nl, IQ4_NL, multiply_tiles, multiply_tiles_plain)
MATMULS(iq4_xs, IQ4_XS, multiply_tiles, multiply_tiles_plain)
