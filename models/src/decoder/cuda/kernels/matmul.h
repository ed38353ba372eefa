// What the quantised and the dense products share.
#pragma once
#include "operand.h"

// out = x times the transposed weights. With experts, a "token" is one of a row's choices of expert.
struct Matmul {
    const u8* weights;
    Operand x;
    float* out;
    // For each expert, a count and then its tokens. Null without experts.
    const u32* groups;
    // Each token's expert. Null without experts.
    const u32* chosen;
    u64 expert_bytes;
    // A multiple of 32: the matrix and the output are both padded.
    u32 rows;
    // Tiles that span the matrix's width.
    u32 tiles;
    u32 out_stride;
    u32 tokens;
    // Consecutive tokens that read the same row of `x`.
    u32 tokens_per_row;
    u32 group_stride;
};

// The tokens that this thread block multiplies: slice `blockIdx.x` of those of expert `blockIdx.z`.
struct Slice {
    const u32* listed;
    u32 first;
    u32 count;

    DEVICE Slice(const Matmul& a, u32 size) {
        const u32* group = a.groups ? a.groups + blockIdx.z * a.group_stride : nullptr;
        u32 all = group ? group[0] : a.tokens;
        listed = group ? group + 1 : nullptr;
        first = blockIdx.x * size;
        count = first < all ? lesser(size, all - first) : 0;
    }

    // Past the end it repeats the last token, so that loads need no branch.
    DEVICE u32 token(u32 i) const {
        u32 at = first + lesser(i, count - 1);
        return listed ? listed[at] : at;
    }
};

// The weights that a plain twin's token is multiplied by.
DEVICE const u8* weights_of(const Matmul& a, u32 token) {
    return a.weights + (a.chosen ? a.chosen[token] * a.expert_bytes : 0);
}

// Three kernels for a weight type: for up to 8 tokens at a time, for up to 32, and the plain twin.
#define MATMULS(name, Type, tuned, plain)                                \
    KERNEL(matmul_##name##_8, Matmul, 64) { tuned<Type, 8>(a); }         \
    KERNEL(matmul_##name##_32, Matmul, 64) { tuned<Type, 32>(a); }       \
    KERNEL(matmul_##name##_plain, Matmul, 32) { plain<Type>(a); }
