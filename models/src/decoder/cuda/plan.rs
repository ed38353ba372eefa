//! How much of the arena a model's steps and KV cache take.

use super::arena::ALIGNMENT;
use super::arguments::{Page, Row};
use super::repack::BAND_ROWS;
use crate::arch::{Config, Heads, LayerConfig};
use crate::decoder::cache::{KvCacheGroup, kv_cache_groups};
use crate::decoder::{CHUNK_TOKENS, Capacity, KvPrecision};

pub const PAGE_TOKENS: usize = 32;
/// A head is padded to whole runs of this many dimensions.
pub const VALUE_RUN: usize = 16;
/// Rows that a product reads are padded with zeros to whole tiles of the narrower types.
pub const OPERAND_COLUMNS: usize = 64;
/// Pages beyond the scheduler's KV budget, which a fork's copy-on-write can overshoot.
const SPARE_PAGES: usize = 2;

/// Sizes are in bytes.
pub struct Plan {
    pub kv: KvPrecision,
    pub context: usize,
    pub kinds: Vec<KvCacheGroup>,
    /// Of each kind.
    pub pages: usize,
    pub scratch: usize,
    /// What the host sends for each step: the part whose size follows the rows, and the page
    /// tables.
    pub inputs: usize,
    pub tables: usize,
}

/// The floats, bytes and scales of one row that a product reads.
pub fn operand_bytes(width: usize) -> [usize; 3] {
    let columns = width.next_multiple_of(OPERAND_COLUMNS);
    [4 * columns, columns, columns / 32 * 16]
}

/// One layer's keys and values in a page.
pub fn layer_bytes(heads: &Heads, kv: KvPrecision) -> usize {
    2 * heads.kv * heads.dim.next_multiple_of(VALUE_RUN) * PAGE_TOKENS * kv.bytes()
}

/// An upper bound on scratch bytes per token. It assumes that no buffer is freed within
/// a layer, which leaves slack for fragmentation in the first-fit allocator.
fn scratch_for_a_row(config: &Config, context: usize) -> usize {
    let operand = |width| operand_bytes(width).iter().sum::<usize>();
    let product = |rows: usize| 4 * rows.next_multiple_of(BAND_ROWS);
    let layer = |layer: &LayerConfig| {
        let Heads { query, kv, dim, .. } = layer.heads;
        let attention = product(query * dim)
            + 2 * product(kv * dim)
            + 4 * operand(query * dim)
            + 4 * query * context;
        attention + 2 * product(layer.mlp) + operand(layer.mlp)
    };
    let experts = config.experts.as_ref().map_or(0, |experts| {
        let choice =
            2 * product(experts.width) + operand(experts.width) + product(config.hidden) + 8;
        experts.used.min(experts.count) * choice + 3 * product(experts.count)
    });
    let layer_inputs = 4 * operand(config.layers.len() * config.layer_input_width);
    let widest_layer = config.layers.iter().map(layer).max().unwrap_or(0);
    12 * operand(config.hidden) + widest_layer + experts + layer_inputs + product(config.vocab)
}

impl Plan {
    pub fn new(config: &Config, kv: KvPrecision, capacity: Capacity) -> Self {
        let rope: usize = config
            .ropes
            .iter()
            .map(|frequencies| 2 * frequencies.len())
            .sum();
        let input_floats =
            config.hidden + config.layers.len() * config.layer_input_width + 2 * rope + 3;
        let row = scratch_for_a_row(config, capacity.context.next_multiple_of(PAGE_TOKENS));
        let slack = 64 * ALIGNMENT + 2 * config.layers.len() * ALIGNMENT;
        let sizes = [row, 4 * input_floats].map(|bytes| CHUNK_TOKENS * bytes + slack);
        Self::with_sizes(kv_cache_groups(config).0, kv, capacity, sizes)
    }

    pub fn with_sizes(
        kinds: Vec<KvCacheGroup>,
        kv: KvPrecision,
        capacity: Capacity,
        [scratch, inputs]: [usize; 2],
    ) -> Self {
        let context = capacity.context.next_multiple_of(PAGE_TOKENS);
        let pages = capacity.kv_tokens.div_ceil(PAGE_TOKENS) + SPARE_PAGES;
        // Each row lists its pages, and each page its rows. A prefill step makes two batches.
        let visits = CHUNK_TOKENS * context / PAGE_TOKENS;
        let table =
            visits * (8 + size_of::<Page>()) + CHUNK_TOKENS * size_of::<Row>() + 3 * ALIGNMENT;
        Self {
            tables: 2 * kinds.len() * table,
            kv,
            context,
            kinds,
            pages,
            scratch,
            inputs,
        }
    }

    pub fn page_bytes(&self, kind: &KvCacheGroup) -> usize {
        kind.layers
            .iter()
            .map(|heads| layer_bytes(heads, self.kv))
            .sum()
    }

    pub fn kv_bytes(&self) -> usize {
        self.pages
            .saturating_mul(self.kinds.iter().map(|kind| self.page_bytes(kind)).sum())
    }

    pub fn step_bytes(&self) -> usize {
        self.scratch + self.inputs + self.tables
    }
}
