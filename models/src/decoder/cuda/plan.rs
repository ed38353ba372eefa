//! How much of the arena a model's steps and KV cache take.

use super::arena::ALIGNMENT;
use super::arguments::{Page, Row, Sequence};
use super::repack::BAND_ROWS;
use crate::arch::{Architecture, Heads, LayerConfig, Recurrence};
use crate::decoder::capacity::{CacheLayout, KvCacheGroup, Room};
use crate::decoder::{CHUNK_TOKENS, Capacity, KvPrecision};

pub const PAGE_TOKENS: usize = 32;
/// A head is padded to whole runs of this many dimensions.
pub const VALUE_RUN: usize = 16;
/// Rows that a product reads are padded with zeros to whole tiles of the narrower types.
pub const OPERAND_COLUMNS: usize = 64;
/// Pages or states beyond the scheduler's KV budget, which a fork's copy-on-write can overshoot.
const SPARE_PAGES: usize = 2;

/// Sizes are in bytes.
pub struct Plan {
    pub kv: KvPrecision,
    pub context: usize,
    pub layout: CacheLayout,
    room: Room,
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

fn operand(width: usize) -> usize {
    operand_bytes(width).iter().sum()
}

fn product(rows: usize) -> usize {
    4 * rows.next_multiple_of(BAND_ROWS)
}

/// What a layer's attention, or whatever it has in its place, takes for one token.
fn mixer_scratch(architecture: &Architecture, index: usize, context: usize) -> usize {
    let config = &architecture.config;
    match architecture.recurrence_of(index) {
        Some(Recurrence::ShortConv { .. }) => 6 * operand(config.hidden),
        Some(Recurrence::GatedDeltaNet(net)) => {
            3 * operand(net.channels()) + 4 * operand(net.value_width())
        }
        None => {
            let Heads { query, kv, dim, .. } = config.layers[index].heads;
            let parts = architecture.family.parts;
            let projections = product(query * dim) + 2 * product(kv * dim);
            let copies = if parts.qkv_bias || parts.attention_gate {
                4
            } else {
                1
            };
            copies * projections + 4 * operand(query * dim) + 4 * query * context
        }
    }
}

/// An adapter's product and its sum with the matrix's own are as wide as that.
fn adapter_scratch(architecture: &Architecture) -> usize {
    let config = &architecture.config;
    let Some(adapter) = architecture.adapter else {
        return 0;
    };
    let matrices = architecture.tensors().into_iter();
    let is_adaptable = |name: &str| !name.contains("token_embd") && name != "output.weight";
    let rows = matrices.filter_map(|(name, shape)| is_adaptable(&name).then_some(shape[0]));
    let output = if adapter.adapts_output {
        config.vocab
    } else {
        0
    };
    let widest = rows.max().unwrap_or(0);
    8 * operand(adapter.highest_rank) + 5 * operand(widest) + 2 * operand(output)
}

/// An upper bound on scratch bytes per token. It assumes that no buffer is freed within
/// a layer, which leaves slack for fragmentation in the first-fit allocator.
fn scratch_for_a_row(architecture: &Architecture, context: usize) -> usize {
    let config = &architecture.config;
    let layer = |(index, layer): (usize, &LayerConfig)| {
        mixer_scratch(architecture, index, context) + 2 * product(layer.mlp) + operand(layer.mlp)
    };
    let experts = config.experts.as_ref().map_or(0, |experts| {
        let choice =
            2 * product(experts.width) + operand(experts.width) + product(config.hidden) + 8;
        experts.used.min(experts.count) * choice + 3 * product(experts.count)
    });
    let layer_inputs = 4 * operand(config.layers.len() * config.layer_input_width);
    let widest_layer = config.layers.iter().enumerate().map(layer).max();
    12 * operand(config.hidden)
        + widest_layer.unwrap_or(0)
        + experts
        + layer_inputs
        + adapter_scratch(architecture)
        + product(config.vocab)
}

impl Plan {
    pub fn new(architecture: &Architecture, kv: KvPrecision, capacity: Capacity) -> Self {
        let config = &architecture.config;
        let pairs: usize = config.ropes.iter().map(Vec::len).sum();
        // Cosines and sines, for keys and perhaps for queries, in each of a step's two batches.
        let rope = 8 * pairs;
        let input_floats =
            config.hidden + config.layers.len() * config.layer_input_width + rope + 3;
        let input = 4 * input_floats + 2 * size_of::<Sequence>();
        let row = scratch_for_a_row(architecture, capacity.context.next_multiple_of(PAGE_TOKENS));
        let slack = 64 * ALIGNMENT + 2 * config.layers.len() * ALIGNMENT;
        let sizes = [row, input].map(|bytes| CHUNK_TOKENS * bytes + slack);
        Self::with_sizes(CacheLayout::of(architecture), kv, capacity, sizes)
    }

    pub fn with_sizes(
        layout: CacheLayout,
        kv: KvPrecision,
        capacity: Capacity,
        [scratch, inputs]: [usize; 2],
    ) -> Self {
        let context = capacity.context.next_multiple_of(PAGE_TOKENS);
        // Each row lists its pages, and each page its rows. A prefill step makes two batches.
        let visits = CHUNK_TOKENS * context / PAGE_TOKENS;
        let table =
            visits * (8 + size_of::<Page>()) + CHUNK_TOKENS * size_of::<Row>() + 3 * ALIGNMENT;
        Self {
            tables: 2 * layout.kinds.len() * table,
            kv,
            context,
            room: capacity.room(&layout, PAGE_TOKENS),
            layout,
            scratch,
            inputs,
        }
    }

    fn page_bytes(&self, kind: &KvCacheGroup) -> usize {
        kind.layers
            .iter()
            .map(|heads| layer_bytes(heads, self.kv))
            .sum()
    }

    /// The size and the number of the pages of each kind of layer, and last of the states.
    pub fn pools(&self) -> impl Iterator<Item = (usize, usize)> {
        let pages = self.layout.kinds.iter().zip(&self.room.pages);
        let pages = pages.map(|(kind, count)| (self.page_bytes(kind), count + SPARE_PAGES));
        let states = match self.room.states {
            0 => 0,
            count => count + SPARE_PAGES,
        };
        pages.chain([(4 * self.layout.state_floats(), states)])
    }

    pub fn kv_bytes(&self) -> usize {
        let bytes = self
            .pools()
            .map(|(bytes, count)| bytes.saturating_mul(count));
        bytes.fold(0, usize::saturating_add)
    }

    pub fn step_bytes(&self) -> usize {
        self.scratch + self.inputs + self.tables
    }
}
