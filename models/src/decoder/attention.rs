//! A layer's attention, from its normed input to the heads' outputs.

use super::Step;
use super::capacity::Place;
use super::layer::Mixing;
use super::linear::{Linear, Part};
use super::loader::Loader;
use super::ops::{Activation, Attention, Ops};
use super::rope::query_ropes_start;
use crate::Result;
use crate::arch::Heads;

pub struct AttentionBlock<O: Ops> {
    /// Queries, any gates, keys and values. A layer that reads an earlier one's cache has neither
    /// of the last two, and one whose values start from its keys lacks the last.
    projections: Linear<O>,
    has_gate: bool,
    attention: Attention<O>,
}

/// The kernels pair dimension `d` with `d + dim / 2`. A model that turns only its first
/// `rotary_dims` pairs them among themselves, so queries and keys get this order, which changes no
/// score.
fn rotary_order(dim: usize, rotary_dims: usize) -> Vec<usize> {
    let half = rotary_dims / 2;
    let middle = rotary_dims + (dim - rotary_dims) / 2;
    let front = (0..half).chain(rotary_dims..middle);
    front.chain(half..rotary_dims).chain(middle..dim).collect()
}

/// The rows `within` each head, where each head takes `stride` rows.
fn of_each_head(part: &Part, heads: usize, stride: usize, within: &[usize]) -> Part {
    let head_rows = |head: usize| within.iter().map(move |row| (head * stride + row) as u32);
    part.select(&(0..heads).flat_map(head_rows).collect::<Vec<_>>())
}

/// `order` is that of a head's dimensions, if it is not the file's.
fn queries<O: Ops>(load: &Loader<O>, heads: &Heads, order: Option<&[usize]>) -> Result<Vec<Part>> {
    let Heads { query, dim, .. } = *heads;
    let part = load.part("attn_q")?;
    let has_gate = load.weights.architecture().family.parts.attention_gate;
    let stride = if has_gate { 2 * dim } else { dim };
    let mut parts = vec![match order {
        None if !has_gate => part.clone(),
        None => of_each_head(&part, query, stride, &Vec::from_iter(0..dim)),
        Some(order) => of_each_head(&part, query, stride, order),
    }];
    if has_gate {
        let gate_rows = Vec::from_iter(dim..stride);
        parts.push(of_each_head(&part, query, stride, &gate_rows));
    }
    Ok(parts)
}

impl<O: Ops> AttentionBlock<O> {
    pub fn load(load: &Loader<O>, index: usize, place: Place) -> Result<Self> {
        let architecture = load.weights.architecture();
        let parts = architecture.family.parts;
        let config = &architecture.config.layers[index];
        let heads = &config.heads;
        let owns_cache = config.kv_layer == index;
        let order = architecture
            .rotary_dims
            .map(|rotary_dims| rotary_order(heads.dim, rotary_dims));

        let mut matrices = queries(load, heads, order.as_deref())?;
        if owns_cache {
            let keys = load.part("attn_k")?;
            matrices.push(match &order {
                Some(order) => of_each_head(&keys, heads.kv, heads.dim, order),
                None => keys,
            });
            if !config.value_is_key {
                matrices.push(load.part("attn_v")?);
            }
        }
        let mut biases = Vec::new();
        if parts.qkv_bias {
            for name in ["attn_q.bias", "attn_k.bias", "attn_v.bias"] {
                biases.push(load.ops.vector(load.values(name)?)?);
            }
        }
        let head_norm = |name: &str| {
            let weights = load.values(name)?;
            load.ops.vector(match &order {
                Some(order) => order.iter().map(|&at| weights[at]).collect(),
                None => weights,
            })
        };
        let projections = Linear::new(load.ops, &matrices)?.with_biases(biases);
        let attention = Attention {
            heads: heads.clone(),
            rope: config.rope,
            query_rope: config.rope + query_ropes_start(architecture),
            place,
            query_norm: (parts.head_norms)
                .then(|| head_norm("attn_q_norm.weight"))
                .transpose()?,
            key_norm: (owns_cache && parts.head_norms)
                .then(|| head_norm("attn_k_norm.weight"))
                .transpose()?,
            value_norm: (owns_cache && parts.value_norm)
                .then(|| load.ops.vector(vec![1.0; heads.dim]))
                .transpose()?,
            eps: architecture.config.eps,
        };
        Ok(Self {
            projections,
            has_gate: parts.attention_gate,
            attention,
        })
    }

    /// Writes the batch's keys and values into each sequence's cache, and gives its queries.
    pub fn project(
        &self,
        ops: &O,
        batch: &O::Batch,
        steps: &mut [Step],
        normed: O::Rows,
    ) -> Result<Mixing<O>> {
        let mut projections = self.projections.parts(ops, &normed)?;
        drop(normed);
        let queries = projections.remove(0);
        let gate = self.has_gate.then(|| projections.remove(0));
        if let [keys] = &projections[..] {
            let heads = &self.attention.heads;
            projections.push(ops.take_columns(keys, 0..heads.kv * heads.dim)?);
        }
        let keys_and_values = projections.try_into().ok();
        let rows =
            ops.rope_and_store_kv(&self.attention, batch, steps, queries, keys_and_values)?;
        Ok(Mixing { rows, gate })
    }

    pub fn attend(
        &self,
        ops: &O,
        batch: &O::Batch,
        steps: &[Step],
        queries: Mixing<O>,
    ) -> Result<O::Rows> {
        let mixed = ops.attend(&self.attention, batch, steps, &queries.rows)?;
        match queries.gate {
            Some(gate) => ops.gate(Activation::Sigmoid, gate, &mixed),
            None => Ok(mixed),
        }
    }
}
