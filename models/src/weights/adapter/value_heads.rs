//! GGUF and safetensors order the value heads of Qwen3.5's linear layers differently, and an
//! adapter in one form may meet a model in the other.

use super::super::Stored;
use super::super::layout::Outputs;
use super::Adapter;
use crate::arch::{Architecture, DeltaNet, Recurrence};
use crate::{Result, bad_input};

/// The adapter's head for each of the model's.
fn adapters_heads(net: &DeltaNet) -> Vec<usize> {
    let group = net.value_heads / net.key_heads;
    let theirs = |head: usize| {
        if net.is_in_gguf_form {
            net.key_head(head) * group + head / net.key_heads
        } else {
            net.key_head(head) + head % group * net.key_heads
        }
    };
    (0..net.value_heads).map(theirs).collect()
}

/// `unmoved` rows stay, and are followed by the heads, of `dim` rows each.
fn rows(heads: &[usize], unmoved: usize, dim: usize) -> Vec<u32> {
    let moved = heads.iter().flat_map(|head| head * dim..(head + 1) * dim);
    let rows = (0..unmoved).chain(moved.map(|row| unmoved + row));
    rows.map(|row| row as u32).collect()
}

fn reorder_columns(matrix: &Stored, columns: &[u32]) -> Result<Stored> {
    let values = matrix.all_floats()?;
    let reordered: Vec<f32> = values
        .chunks(matrix.width())
        .flat_map(|row| columns.iter().map(|&column| row[column as usize]))
        .collect();
    Stored::from_floats(&reordered, matrix.shape().to_vec())
}

/// The adapter's shapes have been checked.
pub fn match_order(architecture: &Architecture, adapter: &mut Adapter) -> Result<()> {
    let Some(Recurrence::GatedDeltaNet(net)) = architecture.recurrence else {
        return Ok(());
    };
    if net.is_in_gguf_form == adapter.is_gguf {
        return Ok(());
    }
    let is_ordered_by_head = |name: &&String| {
        let parts = [".ssm_", ".attn_qkv.", ".attn_gate."];
        parts.iter().any(|part| name.contains(part)) && !name.ends_with("norm.weight")
    };
    if let Some(name) = adapter.replacements.keys().filter(is_ordered_by_head).min() {
        return Err(bad_input!(
            "it replaces `{name}`, which GGUF and safetensors hold differently; use a base model \
             in the adapter's form"
        ));
    }
    let heads = adapters_heads(&net);
    let values = rows(&heads, 0, net.value_dim);
    for (name, low_rank) in &mut adapter.low_ranks {
        match name.split('.').nth(2) {
            Some("attn_qkv") => low_rank.reorder(&rows(&heads, 2 * net.key_width(), net.value_dim)),
            Some("attn_gate") => low_rank.reorder(&values),
            Some("ssm_beta" | "ssm_alpha") => low_rank.reorder(&rows(&heads, 0, 1)),
            Some("ssm_out") => low_rank.a = reorder_columns(&low_rank.a, &values)?,
            _ => {}
        }
    }
    Ok(())
}
