// Routing rows to experts, as `router.rs` does, and adding up what they give.
#include "arithmetic.h"

// Row r's choices are the tokens `r * used` to `r * used + used - 1`, in the order of their experts.
struct Routing {
    // Indexed by row and expert.
    const float* scores;
    const float* expert_scales;
    // For each token.
    u32* chosen;
    float* weights;
    // For each expert, a count and then `rows` places for its tokens.
    u32* groups;
    u32 score_stride;
    u32 experts;
    u32 used;
    u32 rows;
};

// Larger for a higher score, as Rust's `total_cmp` has it, and then for an earlier expert.
DEVICE u64 rank(const float* scores, u32 expert) {
    u32 bits = __float_as_uint(scores[expert]);
    u32 ordered = bits >> 31 ? ~bits : bits | 0x80000000;
    return u64(ordered) << 32 | ~expert;
}

// A thread for each row.
KERNEL(route, Routing, 128) {
    u32 row = thread_index();
    if (row >= a.rows) return;
    const float* scores = a.scores + u64(row) * a.score_stride;
    float highest = 0.0f;
    double total = 0.0;
    u64 last_chosen = 0;
    for (u32 choice = 0; choice < a.used; choice++) {
        u64 best = 0;
        for (u32 expert = 0; expert < a.experts; expert++) {
            u64 own = rank(scores, expert);
            if (own > best && (choice == 0 || own < last_chosen)) best = own;
        }
        last_chosen = best;
        float score = scores[~u32(best)];
        if (choice == 0) highest = score;
        total += exp_f64(score - highest);
    }

    u32 token = row * a.used;
    for (u32 expert = 0; expert < a.experts; expert++) {
        if (rank(scores, expert) >= last_chosen) a.chosen[token++] = expert;
    }
    for (token = row * a.used; token < (row + 1) * a.used; token++) {
        u32 expert = a.chosen[token];
        a.weights[token] = float(exp_f64(scores[expert] - highest) / total) * a.expert_scales[expert];
    }
}

// A thread for each expert.
KERNEL(group_by_expert, Routing, 128) {
    u32 expert = thread_index();
    if (expert >= a.experts) return;
    u32* group = a.groups + expert * (a.rows + 1);
    u32 count = 0;
    for (u32 token = 0; token < a.rows * a.used; token++) {
        if (a.chosen[token] == expert) group[++count] = token;
    }
    group[0] = count;
}

struct Combine {
    // Indexed by token and column.
    const float* outputs;
    const float* weights;
    float* sum;
    u32 output_stride;
    u32 sum_stride;
    u32 width;
    u32 used;
};

KERNEL(combine_experts, Combine, 256) {
    u32 column = thread_index();
    u32 row = blockIdx.y;
    if (column >= a.width) return;
    float sum = 0.0f;
    for (u32 token = row * a.used; token < (row + 1) * a.used; token++) {
        sum += a.outputs[u64(token) * a.output_stride + column] * a.weights[token];
    }
    a.sum[u64(row) * a.sum_stride + column] = sum;
}
