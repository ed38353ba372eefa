//! The recurrent layers. Each sum runs in order, over taps or over a key's dimensions, and no
//! product is fused. `cuda/kernels/recurrent.cu` takes the same steps.

use std::ops::Range;

use rayon::prelude::*;

use super::inputs::Rows;
use super::math::{exp, sigmoid, softplus};
use super::simd::{Isa, Kernel, Simd};
use crate::arch::DeltaNet;
use crate::decoder::ops::DeltaInputs;
use crate::decoder::primitives::Carried;

pub fn convolve(
    isa: Isa,
    x: &Rows,
    weights: &Rows,
    has_silu: bool,
    sequences: Vec<Carried<Rows>>,
) -> Rows {
    let outputs = sequences.into_par_iter().map(|Carried { rows, state }| {
        isa.run(Convolve {
            x: &x.values[rows.start * x.width..rows.end * x.width],
            weights: &weights.values,
            past: &mut state.values,
            channels: x.width,
            has_silu,
        })
    });
    Rows::new(outputs.collect::<Vec<_>>().concat(), x.width)
}

/// One sequence's rows.
struct Convolve<'a> {
    x: &'a [f32],
    weights: &'a [f32],
    past: &'a mut [f32],
    channels: usize,
    has_silu: bool,
}

impl Kernel for Convolve<'_> {
    type Output = Vec<f32>;

    #[inline(always)]
    fn run<const L: usize, S: Simd<L>>(self, _: S) -> Vec<f32> {
        let channels = self.channels;
        let inputs = [&*self.past, self.x].concat();
        let mut out = vec![0.0; self.x.len()];
        for (row, sums) in out.chunks_mut(channels).enumerate() {
            let seen = inputs[row * channels..].chunks(channels);
            for (weights, input) in self.weights.chunks(channels).zip(seen) {
                for ((sum, weight), input) in sums.iter_mut().zip(weights).zip(input) {
                    *sum += weight * input;
                }
            }
        }
        if self.has_silu {
            for value in &mut out {
                *value *= sigmoid(*value);
            }
        }
        self.past.copy_from_slice(&inputs[self.x.len()..]);
        out
    }
}

pub fn delta_rule(
    isa: Isa,
    net: &DeltaNet,
    [rates, biases]: [&Rows; 2],
    inputs: &DeltaInputs<Rows>,
    sequences: Vec<Carried<Rows>>,
) -> Rows {
    let mut tasks = Vec::new();
    for Carried { rows, state } in sequences {
        let matrices = state.values.chunks_mut(net.key_dim * net.value_dim);
        tasks.extend(matrices.enumerate().map(|(head, matrix)| DeltaHead {
            net,
            inputs,
            rows: rows.clone(),
            head,
            decay_rate: rates.values[head],
            step_bias: biases.values[head],
            matrix,
        }));
    }
    let outputs: Vec<(Range<usize>, usize, Vec<f32>)> = tasks
        .into_par_iter()
        .map(|task| (task.rows.clone(), task.head, isa.run(task)))
        .collect();

    let width = net.value_width();
    let mut out = vec![0.0; inputs.values.count() * width];
    for (rows, head, values) in outputs {
        for (row, values) in rows.zip(values.chunks(net.value_dim)) {
            out[row * width + head * net.value_dim..][..net.value_dim].copy_from_slice(values);
        }
    }
    Rows::new(out, width)
}

/// One value head of one sequence.
struct DeltaHead<'a> {
    net: &'a DeltaNet,
    inputs: &'a DeltaInputs<Rows>,
    rows: Range<usize>,
    head: usize,
    decay_rate: f32,
    step_bias: f32,
    matrix: &'a mut [f32],
}

impl Kernel for DeltaHead<'_> {
    type Output = Vec<f32>;

    #[inline(always)]
    fn run<const L: usize, S: Simd<L>>(self, _: S) -> Vec<f32> {
        let Self {
            net, inputs, head, ..
        } = self;
        let dim = net.value_dim;
        let key_start = net.key_head(head) * net.key_dim;
        let mut out = vec![0.0; self.rows.len() * dim];
        let mut change = vec![0.0; dim];
        for (row, output) in self.rows.zip(out.chunks_mut(dim)) {
            let query = &inputs.queries.row(row)[key_start..][..net.key_dim];
            let key = &inputs.keys.row(row)[key_start..][..net.key_dim];
            let value = &inputs.values.row(row)[head * dim..][..dim];
            let beta = sigmoid(inputs.betas.row(row)[head]);
            let step = softplus(inputs.alphas.row(row)[head] + self.step_bias);
            let decay = exp(self.decay_rate * step);

            change.fill(0.0);
            for (line, key) in self.matrix.chunks(dim).zip(key) {
                for (recalled, entry) in change.iter_mut().zip(line) {
                    *recalled += entry * key;
                }
            }
            for (change, value) in change.iter_mut().zip(value) {
                *change = beta * (value - *change * decay);
            }
            for ((line, key), query) in self.matrix.chunks_mut(dim).zip(key).zip(query) {
                for ((entry, change), output) in line.iter_mut().zip(&change).zip(&mut *output) {
                    *entry = *entry * decay + key * change;
                    *output += *entry * query;
                }
            }
        }
        out
    }
}
