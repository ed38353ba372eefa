//! The forward pass: embeddings, the layers in turn, and logits.

use std::ops::Range;

use super::capacity::CacheLayout;
use super::layer::Layer;
use super::linear::{Linear, Part};
use super::loader::Loader;
use super::ops::{Norm, Ops, Update};
use super::pages::PageAllocator;
use super::{Step, rope};
use crate::Result;
use crate::arch::Architecture;
use crate::weights::{Stored, Weights};

pub trait Forward: Send + Sync {
    /// The wanted rows of logits.
    fn forward(&self, allocator: &PageAllocator, steps: &mut [Step]) -> Result<Vec<Vec<f32>>>;
}

pub struct Stack<O: Ops> {
    pub ops: O,
    architecture: Architecture,
    /// Tables stay in the file, quantised; a step reads only its tokens' rows.
    embeddings: Stored,
    layer_inputs: Option<LayerInputs<O>>,
    layers: Vec<Layer<O>>,
    /// The last layer that writes to the caches.
    last_writer: usize,
    output_norm: Norm<O>,
    output: Linear<O>,
}

/// Gemma 4's per-layer embeddings.
struct LayerInputs<O: Ops> {
    table: Stored,
    projection: Linear<O>,
    norm: Norm<O>,
}

/// The last `count(step)` positions of each sequence.
pub fn last_positions(steps: &[Step], count: impl Fn(&Step) -> usize) -> Vec<Range<usize>> {
    steps
        .iter()
        .map(|step| step.cache.tokens().len() - count(step)..step.cache.tokens().len())
        .collect()
}

impl<O: Ops> Stack<O> {
    pub fn load(ops: O, weights: &Weights) -> Result<Self> {
        let architecture = weights.architecture().clone();
        let config = &architecture.config;
        let load = Loader {
            ops: &ops,
            weights,
            prefix: String::new(),
        };
        let layer_inputs = match config.layer_input_width {
            0 => None,
            _ => Some(LayerInputs {
                table: load.tensor("per_layer_token_embd")?.clone(),
                projection: load.linear(&["per_layer_model_proj"])?,
                norm: load.norm("per_layer_proj_norm")?,
            }),
        };
        let layout = CacheLayout::of(&architecture);
        let layers = (0..config.layers.len())
            .map(|index| Layer::load(&ops, weights, &layout, index))
            .collect::<Result<_>>()?;
        // The logits are linear in the last norm's weights, so their multiplier costs nothing there.
        let mut output_norm = load.values("output_norm.weight")?;
        for weight in &mut output_norm {
            *weight *= architecture.multipliers.logits;
        }
        let output = Part {
            stored: weights.output_matrix().clone(),
            low_rank: weights.low_rank("output.weight").cloned(),
        };
        let stack = Self {
            embeddings: load.tensor("token_embd")?.clone(),
            layer_inputs,
            layers,
            last_writer: config.kv_owners().count().saturating_sub(1),
            output_norm: load.norm_with(ops.vector(output_norm)?),
            output: Linear::new(&ops, &[output])?,
            architecture,
            ops,
        };
        stack.ops.finish_loading()?;
        Ok(stack)
    }

    fn look_up(&self, table: &Stored, tokens: &[u32], scale: f32) -> Result<O::Rows> {
        let mut values = Vec::with_capacity(tokens.len() * table.width());
        for &token in tokens {
            values.extend(
                table
                    .floats(token as usize..token as usize + 1)?
                    .iter()
                    .map(|value| value * scale),
            );
        }
        self.ops.upload(values, table.width())
    }

    /// Every layer's extra input, side by side.
    fn layer_inputs(&self, tokens: &[u32], embedded: &O::Rows) -> Result<Option<O::Rows>> {
        let ops = &self.ops;
        let config = &self.architecture.config;
        let Some(inputs) = &self.layer_inputs else {
            return Ok(None);
        };
        let own = self.look_up(
            &inputs.table,
            tokens,
            (config.layer_input_width as f32).sqrt(),
        )?;
        let projected = ops.scale(
            inputs.projection.forward(ops, embedded)?,
            1.0 / (config.hidden as f32).sqrt(),
        )?;
        let update = Update {
            rows: ops.norm(&projected, &inputs.norm)?,
            norm: None,
        };
        ops.add(own, update, Some(std::f32::consts::FRAC_1_SQRT_2))
            .map(Some)
    }

    /// A batch of the last `count(step)` tokens of each sequence.
    fn batch(&self, steps: &[Step], count: impl Fn(&Step) -> usize) -> Result<O::Batch> {
        let positions = last_positions(steps, count);
        let ropes = rope::tables(&self.architecture, &positions);
        self.ops.batch(steps, positions, ropes)
    }
}

/// The rows of a batch that need logits.
fn wanted_rows(steps: &[Step]) -> Vec<u32> {
    let mut rows = Vec::new();
    let mut end = 0;
    for step in steps {
        end += step.tokens.len() as u32;
        rows.extend(end - step.logits as u32..end);
    }
    rows
}

impl<O: Ops> Forward for Stack<O> {
    fn forward(&self, allocator: &PageAllocator, steps: &mut [Step]) -> Result<Vec<Vec<f32>>> {
        let ops = &self.ops;
        let config = &self.architecture.config;
        for step in steps.iter_mut() {
            step.cache.extend(ops, allocator, step.tokens)?;
        }
        let tokens: Vec<u32> = steps.iter().flat_map(|step| step.tokens).copied().collect();
        let scale = self.architecture.multipliers.embedding;
        let mut hidden = self.look_up(&self.embeddings, &tokens, scale)?;
        let mut inputs = self.layer_inputs(&tokens, &hidden)?;
        let mut batch = self.batch(steps, |step| step.tokens.len())?;
        let wanted = wanted_rows(steps);

        for (index, layer) in self.layers.iter().enumerate() {
            let mut mixing = layer.write_caches(ops, &batch, steps, &hidden)?;
            // Once the caches are written, only the rows that need logits have work left.
            if index == self.last_writer && wanted.len() < tokens.len() {
                if wanted.is_empty() {
                    return Ok(Vec::new());
                }
                hidden = ops.take_rows(&hidden, &wanted)?;
                mixing = mixing.take_rows(ops, &wanted)?;
                inputs = inputs
                    .map(|inputs| ops.take_rows(&inputs, &wanted))
                    .transpose()?;
                batch = self.batch(steps, |step| step.logits)?;
            }
            let mixed = layer.mix(ops, &batch, steps, mixing)?;
            hidden = layer.feed_forward(ops, hidden, mixed, inputs.as_ref())?;
        }

        let logits = self
            .output
            .forward(ops, &ops.norm(&hidden, &self.output_norm)?)?;
        ops.download(match config.softcap {
            Some(cap) => ops.softcap(logits, cap)?,
            None => logits,
        })
    }
}
