// The KV cache as the kernels see it. `page_table.rs` writes the tables anew for each step, so that the
// arguments of a launch, and so a graph, do not change as sequences grow.
#pragma once
#include "elements.h"

constexpr u32 PAGE_TOKENS = 32;
// Dimensions that lie together for one token: of a key, and of a value.
constexpr u32 KEY_RUN = 8;
constexpr u32 VALUE_RUN = 16;

// A page that some rows of the batch can see. Each is listed once, in the order of `start`.
struct Page {
    u8* memory;
    u32 start;
    // Where its rows are listed in `indices`, and how many they are.
    u32 readers_at;
    u32 readers;
    u32 unused;
};

struct Row {
    u32 first_visible;
    u32 position;
    // Where its pages are listed in `indices`, from the one that holds `first_visible`.
    u32 pages_at;
};

// For one kind of layer.
struct PageTable {
    const Page* pages;
    const Row* rows;
    const u32* indices;
    u32 page_count;
    u32 unused;

    // The index in `pages` of the one that holds a position of this row.
    DEVICE u32 page_of(const Row& row, u32 position) const {
        return indices[row.pages_at + position / PAGE_TOKENS - row.first_visible / PAGE_TOKENS];
    }
};

// One layer's place in each page: all heads' keys, then all heads' values.
struct Layer {
    const PageTable* table;
    u64 offset;
    u32 kv_heads;
    u32 query_heads;
    u32 dim;
    u32 rows;

    DEVICE u32 group() const { return query_heads / kv_heads; }

    // Indexed by run of dimensions, token, and dimension within the run.
    template <class E> DEVICE typename E::Bits* keys(const Page& page, u32 head) const {
        u32 padded = (dim + VALUE_RUN - 1) / VALUE_RUN * VALUE_RUN;
        return reinterpret_cast<typename E::Bits*>(page.memory + offset) + u64(head) * padded * PAGE_TOKENS;
    }

    template <class E> DEVICE typename E::Bits* values(const Page& page, u32 head) const {
        return keys<E>(page, kv_heads + head);
    }
};

template <u32 RUN> DEVICE u32 place(u32 position, u32 dimension) {
    return (dimension / RUN * PAGE_TOKENS + position % PAGE_TOKENS) * RUN + dimension % RUN;
}
