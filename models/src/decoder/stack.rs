//! The forward pass: embeddings, the layers in turn, and logits.

use std::ops::Range;

use super::cache::PageCount;
use super::layer::{Layer, Loader, Pass};
use super::ops::{Heads, Ops};
use super::{Config, Step};
use crate::Result;
use crate::weights::{Stored, Weights};

pub trait Forward: Send + Sync {
    /// The wanted rows of logits, end to end.
    fn forward(&self, steps: &mut [Step]) -> Result<Vec<f32>>;
    fn pages_in_use(&self) -> usize;
}

pub struct Stack<O: Ops> {
    ops: O,
    config: Config,
    /// Tables stay in the file, quantised; a step reads only its tokens' rows.
    embeddings: Stored,
    layer_inputs: Option<LayerInputs<O>>,
    layers: Vec<Layer<O>>,
    output_norm: O::Rows,
    output: O::Matrix,
    pages: PageCount,
}

/// Gemma 4's per-layer embeddings.
struct LayerInputs<O: Ops> {
    table: Stored,
    projection: O::Matrix,
    norm: O::Rows,
}

impl<O: Ops> Stack<O> {
    pub fn load(ops: O, weights: &Weights) -> Result<Box<dyn Forward>> {
        let config = weights.config().clone();
        let load = Loader { ops: &ops, weights, prefix: String::new() };
        let layer_inputs = match config.layer_input_width {
            0 => None,
            _ => Some(LayerInputs {
                table: weights.tensor("per_layer_token_embd.weight")?.clone(),
                projection: load.matrix("per_layer_model_proj")?,
                norm: load.norm("per_layer_proj_norm")?,
            }),
        };
        Ok(Box::new(Self {
            embeddings: weights.tensor("token_embd.weight")?.clone(),
            layer_inputs,
            layers: (0..config.layers.len()).map(|index| Layer::load(&ops, weights, index)).collect::<Result<_>>()?,
            output_norm: load.norm("output_norm")?,
            output: load.matrix(if config.tied { "token_embd" } else { "output" })?,
            pages: PageCount::default(),
            config,
            ops,
        }))
    }

    fn look_up(&self, table: &Stored, tokens: &[u32], scale: f32) -> Result<O::Rows> {
        let mut values = Vec::with_capacity(tokens.len() * table.width());
        for &token in tokens {
            values.extend(table.floats(token as usize..token as usize + 1)?.iter().map(|value| value * scale));
        }
        self.ops.upload(values, table.width())
    }

    /// Every layer's extra input, side by side.
    fn layer_inputs(&self, tokens: &[u32], embedded: &O::Rows) -> Result<Option<O::Rows>> {
        let (ops, config) = (&self.ops, &self.config);
        let Some(inputs) = &self.layer_inputs else { return Ok(None) };
        let own = self.look_up(&inputs.table, tokens, (config.layer_input_width as f32).sqrt())?;
        let projected = ops.scale(ops.matmul(embedded, &inputs.projection)?, 1.0 / (config.hidden as f32).sqrt())?;
        let sum = ops.add(own, &ops.norm(&projected, &inputs.norm, config.eps)?)?;
        ops.scale(sum, std::f32::consts::FRAC_1_SQRT_2).map(Some)
    }

    /// A pass over the last `count(step)` tokens of each sequence.
    fn pass(&self, steps: &[Step], count: impl Fn(&Step) -> usize) -> Result<Pass<'_, O>> {
        let tail = |step: &Step| step.cache.tokens().len() - count(step)..step.cache.tokens().len();
        let positions: Vec<Range<usize>> = steps.iter().map(tail).collect();
        let mut turns = Vec::new();
        for frequencies in &self.config.ropes {
            // The angle is rounded to f32, as in transformers. Its sine is taken in f64, so that
            // math libraries agree on the rounded result.
            let (sin, cos) = (positions.iter().cloned().flatten())
                .flat_map(|at| frequencies.iter().map(move |frequency| f64::from(at as f32 * frequency).sin_cos()))
                .map(|(sin, cos)| (sin as f32, cos as f32))
                .unzip();
            turns.push([self.ops.upload(cos, frequencies.len())?, self.ops.upload(sin, frequencies.len())?]);
        }
        Ok(Pass { ops: &self.ops, config: &self.config, positions, turns })
    }
}

/// The rows of a batch that need logits.
fn wanted_rows(steps: &[Step]) -> Vec<u32> {
    let (mut rows, mut end) = (Vec::new(), 0);
    for step in steps {
        end += step.tokens.len() as u32;
        rows.extend(end - step.logits as u32..end);
    }
    rows
}

impl<O: Ops> Forward for Stack<O> {
    fn forward(&self, steps: &mut [Step]) -> Result<Vec<f32>> {
        let (ops, config) = (&self.ops, &self.config);
        let owners: Vec<&Heads> = config.kv_owners().map(|layer| &layer.heads).collect();
        for step in steps.iter_mut() {
            step.cache.extend(ops, &owners, &self.pages, step.tokens)?;
        }
        let tokens: Vec<u32> = steps.iter().flat_map(|step| step.tokens).copied().collect();
        let scale = if config.family.is_gemma() { (config.hidden as f32).sqrt() } else { 1.0 };
        let mut hidden = self.look_up(&self.embeddings, &tokens, scale)?;
        let mut inputs = self.layer_inputs(&tokens, &hidden)?;
        let mut pass = self.pass(steps, |step| step.tokens.len())?;
        let wanted = wanted_rows(steps);

        for (index, layer) in self.layers.iter().enumerate() {
            let mut normed = layer.attention_input(&pass, &hidden)?;
            layer.remember(&pass, &normed, steps)?;
            // Once the last keys are cached, only the rows that need logits have work left.
            if index + 1 == owners.len() && wanted.len() < tokens.len() {
                if wanted.is_empty() {
                    return Ok(Vec::new());
                }
                hidden = ops.take_rows(&hidden, &wanted)?;
                normed = ops.take_rows(&normed, &wanted)?;
                inputs = inputs.map(|inputs| ops.take_rows(&inputs, &wanted)).transpose()?;
                pass = self.pass(steps, |step| step.logits)?;
            }
            hidden = ops.add(hidden, &layer.attend(&pass, &normed, steps)?)?;
            hidden = layer.feed_forward(&pass, hidden, inputs.as_ref())?;
        }

        let logits = ops.matmul(&ops.norm(&hidden, &self.output_norm, config.eps)?, &self.output)?;
        ops.download(match config.softcap {
            Some(cap) => ops.softcap(logits, cap)?,
            None => logits,
        })
    }

    fn pages_in_use(&self) -> usize {
        self.pages.get()
    }
}
