// The recurrent layers, step for step as in `cpu/recurrent.rs`. A thread takes one column of one sequence
// through all of that sequence's rows, so neighbouring threads read neighbouring floats.
#include "arithmetic.h"

struct Sequence {
    float* state;
    u32 first_row;
    u32 rows;
    // Set at position zero, where the state's memory holds whatever its last owner left.
    u32 is_new;
    u32 unused;
};

// Some columns of each row of a batch.
struct Columns {
    const float* values;
    u32 stride;
    u32 unused;

    DEVICE const float* row(u32 index) const { return values + u64(index) * stride; }
};

struct Convolve {
    const Sequence* sequences;
    // In floats from the start of a state.
    u64 slot_offset;
    Columns x;
    // Indexed by tap and channel.
    const float* weights;
    float* out;
    u32 channels;
    u32 taps;
    u32 has_silu;
    u32 unused;
};

KERNEL(convolve, Convolve, 128) {
    u32 channel = thread_index();
    if (channel >= a.channels) return;
    Sequence sequence = a.sequences[blockIdx.y];
    float* past = sequence.state + a.slot_offset + channel;
    u32 kept = a.taps - 1;
    // The past inputs, followed by the new ones.
    auto input = [&](u32 i) {
        if (i >= kept) return a.x.row(sequence.first_row + i - kept)[channel];
        return sequence.is_new ? 0.0f : past[u64(i) * a.channels];
    };
    for (u32 row = 0; row < sequence.rows; row++) {
        float sum = 0.0f;
        for (u32 tap = 0; tap < a.taps; tap++) sum += a.weights[u64(tap) * a.channels + channel] * input(row + tap);
        a.out[u64(sequence.first_row + row) * a.channels + channel] = a.has_silu ? sum * sigmoid(sum) : sum;
    }
    // Each entry is read before it is overwritten, since a sequence has at least one row.
    for (u32 i = 0; i < kept; i++) past[u64(i) * a.channels] = input(sequence.rows + i);
}

struct DeltaRule {
    const Sequence* sequences;
    u64 slot_offset;
    Columns queries;
    Columns keys;
    Columns values;
    Columns betas;
    Columns alphas;
    const float* decay_rates;
    const float* step_biases;
    float* out;
    u32 key_heads;
    u32 value_heads;
    u32 key_dim;
    u32 value_dim;
    // Whether value heads are dealt to the key heads in turn.
    u32 is_in_gguf_form;
    u32 unused;
};

KERNEL(delta_rule, DeltaRule, 128) {
    u32 width = a.value_heads * a.value_dim;
    u32 column = thread_index();
    if (column >= width) return;
    Sequence sequence = a.sequences[blockIdx.y];
    u32 head = column / a.value_dim;
    u32 key_head = a.is_in_gguf_form ? head % a.key_heads : head / (a.value_heads / a.key_heads);
    float* entries = sequence.state + a.slot_offset + u64(head) * a.key_dim * a.value_dim + column % a.value_dim;
    if (sequence.is_new) {
        for (u32 i = 0; i < a.key_dim; i++) entries[i * a.value_dim] = 0.0f;
    }

    for (u32 row = sequence.first_row; row < sequence.first_row + sequence.rows; row++) {
        const float* query = a.queries.row(row) + key_head * a.key_dim;
        const float* key = a.keys.row(row) + key_head * a.key_dim;
        float beta = sigmoid(a.betas.row(row)[head]);
        float step = softplus(a.alphas.row(row)[head] + a.step_biases[head]);
        float decay = exp_f32(a.decay_rates[head] * step);

        float recalled = 0.0f;
        for (u32 i = 0; i < a.key_dim; i++) recalled += entries[i * a.value_dim] * key[i];
        float change = beta * (a.values.row(row)[column] - recalled * decay);
        float output = 0.0f;
        for (u32 i = 0; i < a.key_dim; i++) {
            float entry = entries[i * a.value_dim] * decay + key[i] * change;
            entries[i * a.value_dim] = entry;
            output += entry * query[i];
        }
        a.out[u64(row) * width + column] = output;
    }
}
