// Work on each token's row alone: norms, residuals, gates and the cap on logits.
#include "operand.h"

// sum = (x + norm(update)) * scale, and normed = norm(sum). A null pointer leaves its part out.
struct AddNorm {
    const float* x;
    // The row of `x` that each row reads.
    const u32* take;
    const float* update;
    const float* update_weight;
    const float* weight;
    Operand sum;
    Operand normed;
    u32 x_stride;
    // Zero for a bias, which every row gets.
    u32 update_stride;
    u32 width;
    u32 rows;
    float eps;
    float scale;
};

template <class Team> DEVICE void add_norm_row(const AddNorm& a) {
    u32 row = Team::row();
    if (row >= a.rows) return;
    const float* x = a.x + u64(a.take ? a.take[row] : row) * a.x_stride;
    auto update = [&](u32 i) { return a.update[u64(row) * a.update_stride + i]; };
    float update_inverse = a.update_weight ? inverse_rms<Team>(a.width, a.eps, update) : 0.0f;
    auto sum = [&](u32 i) {
        if (!a.update) return x[i] * a.scale;
        float added = a.update_weight ? update(i) * update_inverse * a.update_weight[i] : update(i);
        return (x[i] + added) * a.scale;
    };
    if (a.sum.floats) write_row(Team(), a.sum, row, a.width, sum);
    if (!a.weight) return;
    float inverse = inverse_rms<Team>(a.width, a.eps, sum);
    write_row(Team(), a.normed, row, a.width, [&](u32 i) { return sum(i) * inverse * a.weight[i]; });
}

KERNEL(add_norm, AddNorm, 256) { add_norm_row<Together>(a); }
KERNEL(add_norm_plain, AddNorm, 128) { add_norm_row<Alone>(a); }

// RMS norm over each of a row's `runs` runs of `width` values.
struct NormRuns {
    const float* x;
    const float* weight;
    float* out;
    u32 x_stride;
    u32 out_stride;
    u32 width;
    u32 runs;
    u32 rows;
    float eps;
};

template <class Team> DEVICE void norm_run(const NormRuns& a) {
    u32 row = Team::row() / a.runs;
    u32 start = Team::row() % a.runs * a.width;
    if (row >= a.rows) return;
    const float* x = a.x + u64(row) * a.x_stride + start;
    float* out = a.out + u64(row) * a.out_stride + start;
    float inverse = inverse_rms<Team>(a.width, a.eps, [&](u32 i) { return x[i]; });
    for (u32 i = Team::first(); i < a.width; i += Team::step()) out[i] = x[i] * inverse * a.weight[i];
}

KERNEL(norm_runs, NormRuns, 128) { norm_run<Together>(a); }
KERNEL(norm_runs_plain, NormRuns, 128) { norm_run<Alone>(a); }

// `SIGMOID_WEIGHTED` is x * sigmoid(linear * x + cubic * x³), which is SiLU or GELU.
enum Activation : u32 { SIGMOID_WEIGHTED, SIGMOID, IDENTITY };

// out = activation(gate) * up.
struct Gate {
    const float* gate;
    const float* up;
    Operand out;
    u32 gate_stride;
    u32 up_stride;
    u32 width;
    u32 rows;
    float linear;
    float cubic;
    Activation activation;
    u32 unused;
};

DEVICE float gated(const Gate& a, u32 row, u32 column) {
    float x = a.gate[u64(row) * a.gate_stride + column];
    float up = a.up[u64(row) * a.up_stride + column];
    if (a.activation == IDENTITY) return x * up;
    if (a.activation == SIGMOID) return sigmoid(x) * up;
    return x / (1.0f + exp_f32(-x * (a.linear + a.cubic * x * x))) * up;
}

KERNEL(gate, Gate, 128) {
    u32 row = blockIdx.y;
    write_four(a.out, row, 4 * thread_index(), a.width, [&](u32 i) { return gated(a, row, i); });
}

KERNEL(gate_plain, Gate, 128) {
    u32 blocks = a.out.stride / BLOCK;
    u32 row = thread_index() / blocks;
    if (row >= a.rows) return;
    write_block(a.out, row, thread_index() % blocks, a.width, [&](u32 i) { return gated(a, row, i); });
}

// logit = cap * tanh(logit / cap), in place.
struct Softcap {
    float* logits;
    u32 stride;
    u32 width;
    float cap;
    float slope;
};

KERNEL(softcap, Softcap, 256) {
    u32 column = thread_index();
    if (column >= a.width) return;
    float& logit = a.logits[u64(blockIdx.y) * a.stride + column];
    float growth = exp_f32(logit * a.slope);
    float capped = (growth - 1.0f) / (growth + 1.0f) * a.cap;
    logit = is_finite(logit) ? capped : not_a_number();
}
