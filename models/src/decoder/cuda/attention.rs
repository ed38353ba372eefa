//! The launches of `kernels/rope.cu` and `kernels/attention.cu`.

use std::ops::Range;
use std::sync::Arc;

use super::arguments::{self, Layer, PageTable, Projection, Rope};
use super::compiled::MAX_SHARED_BYTES;
use super::driver::Address;
use super::ops::Vector;
use super::pages::{Sequence, Table};
use super::plan::{PAGE_TOKENS, VALUE_RUN, layer_bytes};
use super::rows::Rows;
use super::{Cuda, Shape};
use crate::Result;
use crate::arch::Heads;
use crate::decoder::ops::{Attention, CosSin};
use crate::decoder::pages::wrong_decoder_error;
use crate::decoder::{KvPrecision, Step};

/// For the `mix` kernel (attention weights times values): the most threads in a block,
/// and the shared memory for `STAGED_PAGES` pages of `STAGED_STRIDE` floats.
const MIX_THREADS: usize = 512;
const MIX_SHARED_BYTES: usize = 16 * (PAGE_TOKENS * VALUE_RUN + 4) * 4;
/// Blocks of `scores` for each multiprocessor. A fixed grid keeps the launch the same as the
/// context grows.
const SCORE_BLOCKS: usize = 8;

pub struct Batch {
    rows: usize,
    /// For each kind of layer.
    tables: Vec<Address>,
    /// For each RoPE.
    cos_sin: Vec<Address>,
    /// For recurrent layers.
    pub sequences: Address,
    pub sequence_count: usize,
}

/// Whether the tuned kernels take heads of this shape, as they do those of every real model.
fn suits_tuned(heads: &Heads) -> bool {
    heads.dim.is_multiple_of(VALUE_RUN)
        && heads.dim * PAGE_TOKENS * size_of::<f32>() <= MAX_SHARED_BYTES
        && heads.query / heads.kv <= MIX_THREADS
}

impl Cuda {
    pub(super) fn stage_batch(
        &self,
        steps: &[Step],
        positions: &[Range<usize>],
        ropes: &[CosSin],
    ) -> Result<Batch> {
        let states = self.states(steps, positions)?;
        let mut recorder = self.recorder();
        let mut batch = Batch {
            rows: positions.iter().map(Range::len).sum(),
            tables: Vec::new(),
            cos_sin: Vec::new(),
            sequences: recorder.inputs.push(&states)?,
            sequence_count: states.len(),
        };
        for CosSin { cos, sin, half } in ropes {
            let rows: Vec<&[f32]> = cos
                .chunks(*half)
                .zip(sin.chunks(*half))
                .flat_map(<[_; 2]>::from)
                .collect();
            batch.cos_sin.push(recorder.inputs.push(&rows.concat())?);
        }
        for (index, kind) in self.plan.layout.kinds.iter().enumerate() {
            let table = Table::new(kind, &self.sequences(index, steps, positions)?);
            let header = PageTable {
                pages: recorder.tables.push(&table.pages)?,
                rows: recorder.tables.push(&table.rows)?,
                indices: recorder.tables.push(&table.indices)?,
                page_count: table.pages.len() as u32,
                unused: 0,
            };
            batch.tables.push(recorder.inputs.push(&[header])?);
        }
        Ok(batch)
    }

    fn sequences(
        &self,
        kind: usize,
        steps: &[Step],
        positions: &[Range<usize>],
    ) -> Result<Vec<Sequence>> {
        let mut sequences = Vec::new();
        for (step, positions) in steps.iter().zip(positions) {
            let (first_page, pages) = step.cache.pages::<Self>(kind, positions.clone())?;
            if !pages
                .iter()
                .all(|page| Arc::ptr_eq(&page.pool, &self.loaded().pools[kind]))
            {
                return Err(wrong_decoder_error());
            }
            let pages = pages.iter().map(|page| page.address).collect();
            sequences.push(Sequence {
                positions: positions.clone(),
                pages,
                first_page,
            });
        }
        Ok(sequences)
    }

    fn layer(&self, attention: &Attention<Self>, batch: &Batch) -> Layer {
        let Attention { heads, place, .. } = attention;
        let before = &self.plan.layout.kinds[place.kind].layers[..place.layer];
        Layer {
            table: batch.tables[place.kind],
            offset: before
                .iter()
                .map(|heads| layer_bytes(heads, self.plan.kv) as u64)
                .sum(),
            kv_heads: heads.kv as u32,
            query_heads: heads.query as u32,
            dim: heads.dim as u32,
            rows: batch.rows as u32,
        }
    }

    /// The name of the kernel for this cache's precision.
    fn cached_as(&self, kernel: &str) -> String {
        format!(
            "{kernel}_{}",
            if self.plan.kv == KvPrecision::Half {
                "f16"
            } else {
                "f32"
            }
        )
    }

    pub(super) fn rope(
        &self,
        attention: &Attention<Self>,
        batch: &Batch,
        queries: &Rows,
        keys_and_values: Option<&[Rows; 2]>,
    ) -> Result<Rows> {
        let projection = |rows: &Rows, norm: &Option<Vector>| Projection {
            heads: rows.address,
            norm: norm.as_ref().map_or(0, |norm| self.address(norm.piece)),
            stride: rows.stride as u32,
            unused: 0,
        };
        let out = self.floats(queries.count, queries.width, queries.width)?;
        let heads = attention.heads.query + keys_and_values.map_or(0, |_| 2 * attention.heads.kv);
        let arguments = Rope {
            layer: self.layer(attention, batch),
            query: projection(queries, &attention.query_norm),
            key: keys_and_values
                .map(|[keys, _]| projection(keys, &attention.key_norm))
                .unwrap_or_default(),
            value: keys_and_values
                .map(|[_, values]| projection(values, &attention.value_norm))
                .unwrap_or_default(),
            cos_sin: batch.cos_sin[attention.rope],
            query_cos_sin: batch.cos_sin[attention.query_rope],
            queries: out.address,
            heads: heads as u32,
            eps: attention.eps,
        };
        let all = batch.rows * heads;
        let tuned =
            Shape::a_block_each(all, (attention.heads.dim / 2).next_multiple_of(32).min(128));
        self.record_tuned_or_reference(
            &self.cached_as("rope"),
            Some(tuned),
            Shape::a_thread_each(all),
            arguments,
        )?;
        Ok(out)
    }

    pub(super) fn paged_attention(
        &self,
        attention: &Attention<Self>,
        batch: &Batch,
        queries: &Rows,
    ) -> Result<Rows> {
        let heads = &attention.heads;
        let all = batch.rows * heads.query;
        let out = self.floats(batch.rows, queries.width, queries.width)?;
        let scores = self.lease(4 * all * self.plan.context)?;
        // One block of `mix` takes as many rows as it can, so that they read a shared page once.
        let group = heads.query / heads.kv;
        let rows_per_block = (MIX_THREADS / group).clamp(1, batch.rows);
        let threads_with = |dims: usize| rows_per_block * group * VALUE_RUN / dims;
        let dims_per_thread = [1, 4]
            .into_iter()
            .find(|&dims| threads_with(dims) <= MIX_THREADS)
            .unwrap_or(VALUE_RUN);
        let arguments = arguments::Attention {
            layer: self.layer(attention, batch),
            queries: queries.address,
            scores: scores.address,
            out: out.address,
            query_stride: queries.stride as u32,
            score_stride: self.plan.context as u32,
            scale: heads.scale,
            rows_per_block: rows_per_block as u32,
            dims_per_thread: dims_per_thread as u32,
            unused: 0,
        };

        let tuned = suits_tuned(heads).then_some(Shape {
            grid: [SCORE_BLOCKS * self.context.multiprocessors as usize, 1, 1],
            threads: 128,
            shared_bytes: heads.dim * PAGE_TOKENS * self.plan.kv.bytes(),
        });
        self.record_tuned_or_reference(
            &self.cached_as("scores"),
            tuned,
            Shape::new([all, 1, 1], 128),
            arguments,
        )?;
        self.record_tuned_or_reference(
            "softmax",
            Some(Shape::a_block_each(all, 64)),
            Shape::a_thread_each(all),
            arguments,
        )?;
        let tuned = suits_tuned(heads).then_some(Shape {
            grid: [
                heads.dim / VALUE_RUN,
                heads.kv,
                batch.rows.div_ceil(rows_per_block),
            ],
            threads: threads_with(dims_per_thread).next_multiple_of(32).max(128),
            shared_bytes: MIX_SHARED_BYTES,
        });
        self.record_tuned_or_reference(
            &self.cached_as("mix"),
            tuned,
            Shape::a_thread_each(all * heads.dim),
            arguments,
        )?;
        Ok(out)
    }
}
