//! The launches of `kernels/recurrent.cu`.

use std::ops::Range;
use std::sync::Arc;

use super::arguments::{self, Columns, Convolve, Sequence};
use super::attention::Batch;
use super::rows::Rows;
use super::{Cuda, Shape};
use crate::Result;
use crate::decoder::Step;
use crate::decoder::ops::{Convolution, DeltaInputs, DeltaRule};
use crate::decoder::pages::wrong_decoder_error;

fn columns(rows: &Rows) -> Columns {
    Columns {
        values: rows.address,
        stride: rows.stride as u32,
        unused: 0,
    }
}

/// A thread for each column of each sequence.
fn shape(width: usize, batch: &Batch) -> Shape {
    Shape::new([width.div_ceil(128), batch.sequence_count, 1], 128)
}

impl Cuda {
    /// Each sequence's rows and state, or nothing for a model without states.
    pub(super) fn states(
        &self,
        steps: &[Step],
        positions: &[Range<usize>],
    ) -> Result<Vec<Sequence>> {
        let mut sequences = Vec::new();
        if !self.plan.layout.is_recurrent() {
            return Ok(sequences);
        }
        let mut first_row = 0;
        for (step, positions) in steps.iter().zip(positions) {
            let state = step.cache.state::<Self>()?;
            if !Arc::ptr_eq(&state.pool, &self.loaded().states) {
                return Err(wrong_decoder_error());
            }
            sequences.push(Sequence {
                state: state.address,
                first_row,
                rows: positions.len() as u32,
                is_new: u32::from(positions.start == 0),
                unused: 0,
            });
            first_row += positions.len() as u32;
        }
        Ok(sequences)
    }

    fn slot_offset(&self, slot: usize) -> u64 {
        self.plan.layout.state_slots[..slot].iter().sum::<usize>() as u64
    }

    pub(super) fn launch_convolve(
        &self,
        convolution: &Convolution<Self>,
        batch: &Batch,
        x: &Rows,
    ) -> Result<Rows> {
        let out = self.floats(x.count, x.width, x.width)?;
        let arguments = Convolve {
            sequences: batch.sequences,
            slot_offset: self.slot_offset(convolution.slot),
            x: columns(x),
            weights: self.address(convolution.weights.piece),
            out: out.address,
            channels: x.width as u32,
            taps: convolution.taps as u32,
            has_silu: u32::from(convolution.has_silu),
            unused: 0,
        };
        self.record("convolve", shape(x.width, batch), arguments)?;
        Ok(out)
    }

    pub(super) fn launch_delta_rule(
        &self,
        rule: &DeltaRule<Self>,
        batch: &Batch,
        inputs: &DeltaInputs<Rows>,
    ) -> Result<Rows> {
        let net = &rule.net;
        let width = net.value_width();
        let out = self.floats(inputs.values.count, width, width)?;
        let arguments = arguments::DeltaRule {
            sequences: batch.sequences,
            slot_offset: self.slot_offset(rule.slot),
            queries: columns(&inputs.queries),
            keys: columns(&inputs.keys),
            values: columns(&inputs.values),
            betas: columns(&inputs.betas),
            alphas: columns(&inputs.alphas),
            decay_rates: self.address(rule.decay_rates.piece),
            step_biases: self.address(rule.step_biases.piece),
            out: out.address,
            key_heads: net.key_heads as u32,
            value_heads: net.value_heads as u32,
            key_dim: net.key_dim as u32,
            value_dim: net.value_dim as u32,
            is_in_gguf_form: u32::from(net.is_in_gguf_form),
            unused: 0,
        };
        self.record("delta_rule", shape(width, batch), arguments)?;
        Ok(out)
    }
}
