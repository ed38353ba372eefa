// Norms and turns each head of the queries and keys, and writes the keys and values into their pages.
#include "arithmetic.h"
#include "pages.h"

struct Projection {
    // Null in a layer that reads an earlier one's cache.
    const float* heads;
    // Null where the heads have no norm.
    const float* norm;
    u32 stride;
    u32 unused;
};

struct Rope {
    Layer layer;
    Projection query;
    Projection key;
    Projection value;
    // For each row, the cosines and then the sines: of the keys, and of the queries.
    const float* cos_sin;
    const float* query_cos_sin;
    // Indexed by row, head and dimension.
    float* queries;
    // Of the queries, keys and values together.
    u32 heads;
    float eps;
};

template <class Team, class E> DEVICE void rope_head(const Rope& a) {
    const Layer& layer = a.layer;
    u32 row = Team::row() / a.heads;
    u32 head = Team::row() % a.heads;
    if (row >= layer.rows) return;
    bool is_query = head < layer.query_heads;
    bool is_value = head >= layer.query_heads + layer.kv_heads;
    Projection source = is_query ? a.query : is_value ? a.value : a.key;
    if (!is_query) head = (head - layer.query_heads) % layer.kv_heads;

    const float* x = source.heads + u64(row) * source.stride + head * layer.dim;
    float inverse = source.norm ? inverse_rms<Team>(layer.dim, a.eps, [&](u32 i) { return x[i]; }) : 0.0f;
    auto normed = [&](u32 i) { return source.norm ? x[i] * inverse * source.norm[i] : x[i]; };

    PageTable table = *layer.table;
    u32 position = table.rows[row].position;
    Page page = table.pages[table.page_of(table.rows[row], position)];
    auto write = [&](u32 i, float value) {
        if (is_query) {
            a.queries[(u64(row) * layer.query_heads + head) * layer.dim + i] = value;
        } else if (is_value) {
            layer.values<E>(page, head)[place<VALUE_RUN>(position, i)] = E::narrow(value);
        } else {
            layer.keys<E>(page, head)[place<KEY_RUN>(position, i)] = E::narrow(value);
        }
    };

    const float* cos_sin = (is_query ? a.query_cos_sin : a.cos_sin) + u64(row) * layer.dim;
    u32 half = layer.dim / 2;
    for (u32 i = Team::first(); i < half; i += Team::step()) {
        float front = normed(i);
        float back = normed(half + i);
        float cos = cos_sin[i];
        float sin = cos_sin[half + i];
        write(i, is_value ? front : front * cos - back * sin);
        write(half + i, is_value ? back : back * cos + front * sin);
    }
}

KERNEL(rope_f16, Rope, 128) { rope_head<Together, F16>(a); }
KERNEL(rope_f32, Rope, 128) { rope_head<Together, F32>(a); }
KERNEL(rope_f16_plain, Rope, 128) { rope_head<Alone, F16>(a); }
KERNEL(rope_f32_plain, Rope, 128) { rope_head<Alone, F32>(a); }
