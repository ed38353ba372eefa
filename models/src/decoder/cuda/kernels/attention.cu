// Paged attention over the whole batch, in three passes: scores, softmax, and the mix of values.
//
// A score sums over dimensions in order, and an output over positions in order, so softmax cannot be
// done on the way. A page that several sequences share is read once for all of them.
#include "arithmetic.h"
#include "pages.h"

// A query is one head of one row, and is numbered `row * query_heads + head`.
struct Attention {
    Layer layer;
    // Indexed by row, head and dimension.
    const float* queries;
    // Indexed by query and position.
    float* scores;
    // Indexed by query and dimension.
    float* out;
    u32 query_stride;
    u32 score_stride;
    float scale;
    // How `mix` shares out its work.
    u32 rows_per_block;
    u32 dims_per_thread;
    u32 unused;

    DEVICE const float* query(u32 index) const {
        return queries + u64(index / layer.query_heads) * query_stride + index % layer.query_heads * layer.dim;
    }
};

DEVICE bool sees(const Row& row, u32 position) { return position >= row.first_visible && position <= row.position; }

// Queries that a warp scores at once, so that each key is read from shared memory once for all of them.
constexpr u32 SCORED_TOGETHER = 4;

// Each lane scores one token of the page, for the page's queries from `first` on.
template <class E> DEVICE void score_queries(const Attention& a, const PageTable& table, const Page& page,
                                             u32 kv_head, u32 first) {
    constexpr u32 VECTORS = KEY_RUN / PER_VECTOR<E>;
    const Layer& layer = a.layer;
    u32 lane = threadIdx.x % WARP;
    u32 count = lesser(SCORED_TOGETHER, page.readers * layer.group() - first);
    u32 queries[SCORED_TOGETHER];
    const float4* vectors[SCORED_TOGETHER];
    UNROLL for (u32 i = 0; i < SCORED_TOGETHER; i++) {
        u32 index = first + lesser(i, count - 1);
        u32 row = table.indices[page.readers_at + index / layer.group()];
        queries[i] = row * layer.query_heads + kv_head * layer.group() + index % layer.group();
        vectors[i] = reinterpret_cast<const float4*>(a.query(queries[i]));
    }

    float sums[SCORED_TOGETHER] = {};
    for (u32 run = 0; run < layer.dim / KEY_RUN; run++) {
        float key[KEY_RUN];
        const uint4* staged = shared_memory<uint4>() + (run * PAGE_TOKENS + lane) * VECTORS;
        UNROLL for (u32 i = 0; i < VECTORS; i++) widen_vector<E>(staged[i], key + i * PER_VECTOR<E>);
        UNROLL for (u32 i = 0; i < SCORED_TOGETHER; i++) {
            float4 front = vectors[i][2 * run];
            float4 back = vectors[i][2 * run + 1];
            float values[KEY_RUN] = {front.x, front.y, front.z, front.w, back.x, back.y, back.z, back.w};
            UNROLL for (u32 d = 0; d < KEY_RUN; d++) sums[i] = fmaf(values[d], key[d], sums[i]);
        }
    }

    u32 position = page.start + lane;
    UNROLL for (u32 i = 0; i < SCORED_TOGETHER; i++) {
        if (i < count && sees(table.rows[queries[i] / layer.query_heads], position)) {
            a.scores[u64(queries[i]) * a.score_stride + position] = sums[i];
        }
    }
}

// Thread blocks take turns at one head of one page, whose keys they hold in shared memory.
template <class E> DEVICE void score_pages(const Attention& a) {
    const Layer& layer = a.layer;
    PageTable table = *layer.table;
    for (u32 item = blockIdx.x; item < table.page_count * layer.kv_heads; item += gridDim.x) {
        Page page = table.pages[item / layer.kv_heads];
        u32 kv_head = item % layer.kv_heads;
        const uint4* keys = reinterpret_cast<const uint4*>(layer.keys<E>(page, kv_head));
        for (u32 i = threadIdx.x; i < layer.dim * PAGE_TOKENS / PER_VECTOR<E>; i += blockDim.x) {
            shared_memory<uint4>()[i] = load_cached(keys + i);
        }
        __syncthreads();  // The keys are staged.
        u32 step = blockDim.x / WARP * SCORED_TOGETHER;
        for (u32 first = threadIdx.x / WARP * SCORED_TOGETHER; first < page.readers * layer.group(); first += step) {
            score_queries<E>(a, table, page, kv_head, first);
        }
        __syncthreads();  // The keys are used.
    }
}

// A thread block for each query, whose threads take turns at its positions.
template <class E> DEVICE void score_plain(const Attention& a) {
    const Layer& layer = a.layer;
    PageTable table = *layer.table;
    u32 query = blockIdx.x;
    const float* vector = a.query(query);
    Row row = table.rows[query / layer.query_heads];
    u32 kv_head = query % layer.query_heads / layer.group();
    for (u32 position = row.first_visible + threadIdx.x; position <= row.position; position += blockDim.x) {
        const auto* keys = layer.keys<E>(table.pages[table.page_of(row, position)], kv_head);
        float sum = 0.0f;
        for (u32 d = 0; d < layer.dim; d++) {
            float key = E::widen(load_cached(keys + place<KEY_RUN>(position, d)));
            sum = fmaf(vector[d], key, sum);
        }
        a.scores[u64(query) * a.score_stride + position] = sum;
    }
}

template <class Team> DEVICE void softmax_query(const Attention& a) {
    u32 query = Team::row();
    if (query >= a.layer.rows * a.layer.query_heads) return;
    Row row = a.layer.table->rows[query / a.layer.query_heads];
    float* scores = a.scores + u64(query) * a.score_stride + row.first_visible;
    u32 count = row.position + 1 - row.first_visible;

    float highest = minus_infinity();
    for (u32 i = Team::first(); i < count; i += Team::step()) highest = scores[i] > highest ? scores[i] : highest;
    highest = Team::highest(highest);
    float total = Team::sum(count, [&](u32 i) {
        float gap = (scores[i] - highest) * a.scale;
        scores[i] = gap < -50.0f ? 0.0f : exp_f32(gap);
        return scores[i];
    });
    float inverse = 1.0f / total;
    for (u32 i = Team::first(); i < count; i += Team::step()) scores[i] *= inverse;
}

// Pages whose values are in shared memory at once.
constexpr u32 STAGED_PAGES = 16;
// Floats for each. The four spare ones put the same place in two pages on different banks.
constexpr u32 STAGED_STRIDE = PAGE_TOKENS * VALUE_RUN + 4;

template <class E> DEVICE void stage_values(const Layer& layer, const PageTable& table, u32 first, u32 count) {
    constexpr u32 VECTORS = PAGE_TOKENS * VALUE_RUN / PER_VECTOR<E>;
    for (u32 i = threadIdx.x; i < count * VECTORS; i += blockDim.x) {
        const auto* values = layer.values<E>(table.pages[first + i / VECTORS], blockIdx.y);
        uint4 vector = load_cached(reinterpret_cast<const uint4*>(values) + blockIdx.x * VECTORS + i % VECTORS);
        float widened[PER_VECTOR<E>];
        widen_vector<E>(vector, widened);
        float* staged = shared_memory<float>() + i / VECTORS * STAGED_STRIDE + i % VECTORS * PER_VECTOR<E>;
        UNROLL for (u32 d = 0; d < PER_VECTOR<E>; d += 4) {
            *reinterpret_cast<float4*>(staged + d) =
                make_float4(widened[d], widened[d + 1], widened[d + 2], widened[d + 3]);
        }
    }
}

template <u32 DIMS> DEVICE void add_value(float weight, const float* value, float (&sums)[DIMS]) {
    if constexpr (DIMS == 1) {
        sums[0] = fmaf(weight, value[0], sums[0]);
    } else {
        UNROLL for (u32 d = 0; d < DIMS; d += 4) {
            float4 four = *reinterpret_cast<const float4*>(value + d);
            sums[d] = fmaf(weight, four.x, sums[d]);
            sums[d + 1] = fmaf(weight, four.y, sums[d + 1]);
            sums[d + 2] = fmaf(weight, four.z, sums[d + 2]);
            sums[d + 3] = fmaf(weight, four.w, sums[d + 3]);
        }
    }
}

// Adds tokens `from` to `to` of one staged page.
template <u32 DIMS> DEVICE void add_page(const float* weights, const float* values, u32 from, u32 to,
                                         float (&sums)[DIMS]) {
    if (to - from < PAGE_TOKENS) {
        NO_UNROLL for (u32 token = from; token < to; token++) {
            add_value(weights[token], values + token * VALUE_RUN, sums);
        }
        return;
    }
    // All of a whole page's weights are asked for at once, since each takes long to come.
    float4 fours[PAGE_TOKENS / 4];
    UNROLL for (u32 i = 0; i < PAGE_TOKENS / 4; i++) fours[i] = reinterpret_cast<const float4*>(weights)[i];
    UNROLL for (u32 i = 0; i < PAGE_TOKENS / 4; i++) {
        add_value(fours[i].x, values + 4 * i * VALUE_RUN, sums);
        add_value(fours[i].y, values + (4 * i + 1) * VALUE_RUN, sums);
        add_value(fours[i].z, values + (4 * i + 2) * VALUE_RUN, sums);
        add_value(fours[i].w, values + (4 * i + 3) * VALUE_RUN, sums);
    }
}

// A thread block takes run `blockIdx.x` of the dimensions of head `blockIdx.y` through all pages, for many
// rows. A thread sums `DIMS` dimensions for one query, over those of the staged pages that are its row's.
template <class E, u32 DIMS> DEVICE void mix_pages(const Attention& a) {
    constexpr u32 THREADS_PER_QUERY = VALUE_RUN / DIMS;
    const Layer& layer = a.layer;
    PageTable table = *layer.table;
    u32 index = threadIdx.x / THREADS_PER_QUERY;
    u32 dimension = threadIdx.x % THREADS_PER_QUERY * DIMS;
    u32 row_index = blockIdx.z * a.rows_per_block + index / layer.group();
    bool has_query = index / layer.group() < a.rows_per_block && row_index < layer.rows;
    Row row = table.rows[has_query ? row_index : 0];
    u64 query = u64(row_index) * layer.query_heads + blockIdx.y * layer.group() + index % layer.group();

    float sums[DIMS] = {};
    u32 position = row.first_visible;
    for (u32 first = 0; first < table.page_count; first += STAGED_PAGES) {
        u32 count = lesser(STAGED_PAGES, table.page_count - first);
        stage_values<E>(layer, table, first, count);
        __syncthreads();  // The values are staged.
        while (has_query && position <= row.position) {
            u32 slot = table.page_of(row, position) - first;
            if (slot >= count) break;
            u32 start = position / PAGE_TOKENS * PAGE_TOKENS;
            u32 end = lesser(start + PAGE_TOKENS, row.position + 1);
            const float* values = shared_memory<float>() + slot * STAGED_STRIDE + dimension;
            add_page(a.scores + query * a.score_stride + start, values, position - start, end - start, sums);
            position = end;
        }
        __syncthreads();  // The values are used.
    }
    if (!has_query) return;
    UNROLL for (u32 d = 0; d < DIMS; d++) a.out[query * layer.dim + blockIdx.x * VALUE_RUN + dimension + d] = sums[d];
}

template <class E> DEVICE void mix(const Attention& a) {
    if (a.dims_per_thread == 1) {
        mix_pages<E, 1>(a);
    } else if (a.dims_per_thread == 4) {
        mix_pages<E, 4>(a);
    } else {
        mix_pages<E, VALUE_RUN>(a);
    }
}

// A thread for each output.
template <class E> DEVICE void mix_plain(const Attention& a) {
    const Layer& layer = a.layer;
    u32 query = thread_index() / layer.dim;
    u32 dimension = thread_index() % layer.dim;
    if (query >= layer.rows * layer.query_heads) return;
    PageTable table = *layer.table;
    Row row = table.rows[query / layer.query_heads];
    u32 kv_head = query % layer.query_heads / layer.group();
    float sum = 0.0f;
    for (u32 position = row.first_visible; position <= row.position; position++) {
        const auto* values = layer.values<E>(table.pages[table.page_of(row, position)], kv_head);
        float value = E::widen(load_cached(values + place<VALUE_RUN>(position, dimension)));
        sum = fmaf(a.scores[u64(query) * a.score_stride + position], value, sum);
    }
    a.out[thread_index()] = sum;
}

KERNEL(scores_f16, Attention, 128) { score_pages<F16>(a); }
KERNEL(scores_f32, Attention, 128) { score_pages<F32>(a); }
KERNEL(scores_f16_plain, Attention, 128) { score_plain<F16>(a); }
KERNEL(scores_f32_plain, Attention, 128) { score_plain<F32>(a); }
KERNEL(softmax, Attention, 128) { softmax_query<Together>(a); }
KERNEL(softmax_plain, Attention, 128) { softmax_query<Alone>(a); }
KERNEL(mix_f16, Attention, 512) { mix<F16>(a); }
KERNEL(mix_f32, Attention, 512) { mix<F32>(a); }
KERNEL(mix_f16_plain, Attention, 128) { mix_plain<F16>(a); }
KERNEL(mix_f32_plain, Attention, 128) { mix_plain<F32>(a); }
