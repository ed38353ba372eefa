//! The forward pass: embeddings, the layers in turn, and logits.

use std::ops::Range;

use super::Step;
use super::cache::{PageAllocator, kv_cache_groups};
use super::layer::Layer;
use super::loader::Loader;
use super::ops::{CosSin, Norm, Ops, Update};
use crate::Result;
use crate::arch::Config;
use crate::weights::{Stored, Weights};

pub trait Forward: Send + Sync {
    /// The wanted rows of logits.
    fn forward(&self, steps: &mut [Step]) -> Result<Vec<Vec<f32>>>;
    fn pages_in_use(&self) -> usize;
}

pub struct Stack<O: Ops> {
    pub ops: O,
    config: Config,
    /// Tables stay in the file, quantised; a step reads only its tokens' rows.
    embeddings: Stored,
    layer_inputs: Option<LayerInputs<O>>,
    layers: Vec<Layer<O>>,
    output_norm: Norm<O>,
    output: O::Matrix,
    pages: PageAllocator,
}

/// Gemma 4's per-layer embeddings.
struct LayerInputs<O: Ops> {
    table: Stored,
    projection: O::Matrix,
    norm: Norm<O>,
}

/// The angle is rounded to f32, as in transformers. Its sine is taken in f64, so that math
/// libraries agree on the rounded result.
pub fn cos_sin(frequencies: &[f32], positions: &[Range<usize>]) -> CosSin {
    let mut table = CosSin {
        cos: Vec::new(),
        sin: Vec::new(),
        half: frequencies.len(),
    };
    for position in positions.iter().cloned().flatten() {
        for frequency in frequencies {
            let (sin, cos) = f64::from(position as f32 * frequency).sin_cos();
            table.cos.push(cos as f32);
            table.sin.push(sin as f32);
        }
    }
    table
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
        let config = weights.config().clone();
        let load = Loader {
            ops: &ops,
            weights,
            prefix: String::new(),
        };
        let layer_inputs = match config.layer_input_width {
            0 => None,
            _ => Some(LayerInputs {
                table: load.tensor("per_layer_token_embd")?.clone(),
                projection: load.matrix(&["per_layer_model_proj"])?,
                norm: load.norm("per_layer_proj_norm")?,
            }),
        };
        let (kinds, places) = kv_cache_groups(&config);
        let mut layers = Vec::new();
        for (index, layer) in config.layers.iter().enumerate() {
            layers.push(Layer::load(&ops, weights, index, places[layer.kv_layer])?);
        }
        let stack = Self {
            embeddings: load.tensor("token_embd")?.clone(),
            layer_inputs,
            layers,
            output_norm: load.norm("output_norm")?,
            output: load.matrix(&[if config.tied { "token_embd" } else { "output" }])?,
            pages: PageAllocator::new(kinds),
            config,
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
        let config = &self.config;
        let Some(inputs) = &self.layer_inputs else {
            return Ok(None);
        };
        let own = self.look_up(
            &inputs.table,
            tokens,
            (config.layer_input_width as f32).sqrt(),
        )?;
        let projected = ops.scale(
            ops.matmul(embedded, &inputs.projection)?,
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
        let ropes = self
            .config
            .ropes
            .iter()
            .map(|frequencies| cos_sin(frequencies, &positions))
            .collect();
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
    fn forward(&self, steps: &mut [Step]) -> Result<Vec<Vec<f32>>> {
        let ops = &self.ops;
        let config = &self.config;
        for step in steps.iter_mut() {
            step.cache.extend(ops, &self.pages, step.tokens)?;
        }
        let tokens: Vec<u32> = steps.iter().flat_map(|step| step.tokens).copied().collect();
        let scale = if config.family.is_gemma() {
            (config.hidden as f32).sqrt()
        } else {
            1.0
        };
        let mut hidden = self.look_up(&self.embeddings, &tokens, scale)?;
        let mut inputs = self.layer_inputs(&tokens, &hidden)?;
        let mut batch = self.batch(steps, |step| step.tokens.len())?;
        let wanted = wanted_rows(steps);
        let kv_owners = config.kv_owners().count();

        for (index, layer) in self.layers.iter().enumerate() {
            let mut queries = layer.project(ops, &batch, steps, &hidden)?;
            // Once the last keys are cached, only the rows that need logits have work left.
            if index + 1 == kv_owners && wanted.len() < tokens.len() {
                if wanted.is_empty() {
                    return Ok(Vec::new());
                }
                hidden = ops.take_rows(&hidden, &wanted)?;
                queries = ops.take_rows(&queries, &wanted)?;
                inputs = inputs
                    .map(|inputs| ops.take_rows(&inputs, &wanted))
                    .transpose()?;
                batch = self.batch(steps, |step| step.logits)?;
            }
            let attended = layer.attend(ops, &batch, steps, queries)?;
            hidden = layer.feed_forward(ops, hidden, attended, inputs.as_ref())?;
        }

        let logits = ops.matmul(&ops.norm(&hidden, &self.output_norm)?, &self.output)?;
        ops.download(match config.softcap {
            Some(cap) => ops.softcap(logits, cap)?,
            None => logits,
        })
    }

    fn pages_in_use(&self) -> usize {
        self.pages.in_use()
    }
}
