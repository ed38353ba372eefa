// Products with unquantised weights, in f32. Tensor cores do not define the order of a float sum, so none is used.
//
// A tile is 32 rows by 8 columns, as one or two vectors for each row, with the rows side by side.
#include "elements.h"
#include "matmul.h"

template <class E> struct DenseTile {
    static constexpr u32 VECTORS = 8 / PER_VECTOR<E>;
    static constexpr u32 BYTES = 16 * VECTORS * WARP;
    uint4 vectors[VECTORS];

    DEVICE void load(const u8* tile) {
        UNROLL for (u32 i = 0; i < VECTORS; i++) {
            vectors[i] = load_weights(reinterpret_cast<const uint4*>(tile) + i * WARP + threadIdx.x);
        }
    }

    DEVICE void widen(float (&weights)[8]) const {
        UNROLL for (u32 i = 0; i < VECTORS; i++) widen_vector<E>(vectors[i], weights + i * PER_VECTOR<E>);
    }
};

DEVICE float dot_of_eight(const float (&weights)[8], const float* x) {
    float4 front = reinterpret_cast<const float4*>(x)[0];
    float4 back = reinterpret_cast<const float4*>(x)[1];
    float values[8] = {front.x, front.y, front.z, front.w, back.x, back.y, back.z, back.w};
    float part = weights[0] * values[0];
    UNROLL for (u32 i = 1; i < 8; i++) part = fmaf(weights[i], values[i], part);
    return part;
}

// A thread takes one row and up to `TOKENS` tokens through the whole width.
template <class E, u32 TOKENS> DEVICE void multiply_dense(const Matmul& a) {
    constexpr u32 BYTES = DenseTile<E>::BYTES;
    constexpr u32 AHEAD = TOKENS == 8 ? 4 : 1;
    Slice slice(a, TOKENS);
    if (slice.count == 0) return;
    const u8* tiles = a.weights + blockIdx.z * a.expert_bytes + u64(blockIdx.y) * a.tiles * BYTES;

    u32 x_at[TOKENS];
    UNROLL for (u32 i = 0; i < TOKENS; i++) x_at[i] = slice.token(i) / a.tokens_per_row * a.x.stride;
    DenseTile<E> ahead[AHEAD] = {};
    UNROLL for (u32 i = 0; i < AHEAD; i++) {
        if (i < a.tiles) ahead[i].load(tiles + i * BYTES);
    }
    float sums[TOKENS] = {};
    NO_UNROLL for (u32 first = 0; first < a.tiles; first += AHEAD) {
        UNROLL for (u32 i = 0; i < AHEAD; i++) {
            u32 index = first + i;
            if (index >= a.tiles) break;
            float weights[8];
            ahead[i].widen(weights);
            if (index + AHEAD < a.tiles) ahead[i].load(tiles + u64(index + AHEAD) * BYTES);
            UNROLL for (u32 token = 0; token < TOKENS; token++) {
                if (token < slice.count) sums[token] += dot_of_eight(weights, a.x.floats + x_at[token] + 8 * index);
            }
        }
    }

    u32 row = blockIdx.y * WARP + threadIdx.x;
    UNROLL for (u32 token = 0; token < TOKENS; token++) {
        if (token < slice.count) a.out[u64(slice.token(token)) * a.out_stride + row] = sums[token];
    }
}

template <class E> DEVICE void multiply_dense_plain(const Matmul& a) {
    constexpr u32 BYTES = DenseTile<E>::BYTES;
    u32 token = blockIdx.y;
    const u8* tiles = weights_of(a, token) + u64(blockIdx.x) * a.tiles * BYTES;
    const float* x = a.x.floats + u64(token / a.tokens_per_row) * a.x.stride;
    float sum = 0.0f;
    for (u32 index = 0; index < a.tiles; index++) {
        DenseTile<E> tile;
        float weights[8];
        tile.load(tiles + u64(index) * BYTES);
        tile.widen(weights);
        sum += dot_of_eight(weights, x + 8 * index);
    }
    a.out[u64(token) * a.out_stride + thread_index()] = sum;
}

MATMULS(f32, F32, multiply_dense, multiply_dense_plain)
MATMULS(f16, F16, multiply_dense, multiply_dense_plain)
MATMULS(bf16, BF16, multiply_dense, multiply_dense_plain)
