//! Activations on the GPU, and the launches of `kernels/rows.cu`.

use std::ops::Range;
use std::rc::Rc;

use super::arena::Lease;
use super::arguments::{AddNorm, Gate, NormRuns, Operand, Softcap};
use super::driver::Address;
use super::plan::{OPERAND_COLUMNS, operand_bytes};
use super::{Cuda, Shape};
use crate::Result;
use crate::decoder::ops::{Activation, Norm, Update};

#[derive(Clone)]
pub struct Rows {
    pub address: Address,
    pub count: usize,
    pub width: usize,
    /// Floats from one row to the next.
    pub stride: usize,
    /// Set if the rows also have the padded, int8-quantised form that matmul kernels read.
    pub operand: Option<Operand>,
    _lease: Rc<Lease>,
}

impl Rows {
    pub fn new(lease: Lease, count: usize, width: usize, stride: usize) -> Self {
        Self {
            address: lease.address,
            count,
            width,
            stride,
            operand: None,
            _lease: Rc::new(lease),
        }
    }

    /// A view, which copies nothing.
    pub fn columns(&self, columns: Range<usize>) -> Self {
        Self {
            address: self.address + 4 * columns.start as u64,
            width: columns.len(),
            operand: None,
            ..self.clone()
        }
    }

    /// Where a kernel is to write them: as floats, and as bytes too if they are an operand.
    fn output(&self) -> Operand {
        let floats = Operand {
            floats: self.address,
            stride: self.stride as u32,
            ..Operand::default()
        };
        self.operand.unwrap_or(floats)
    }
}

/// What one launch of `add_norm` reads.
#[derive(Default)]
pub struct Terms<'a> {
    /// The address of a list of rows to take, and its length.
    pub take: Option<(Address, usize)>,
    pub update: Option<&'a Update<'a, Cuda>>,
    pub scale: Option<f32>,
}

impl Cuda {
    pub(super) fn floats(&self, count: usize, width: usize, stride: usize) -> Result<Rows> {
        Ok(Rows::new(
            self.lease(4 * count * stride)?,
            count,
            width,
            stride,
        ))
    }

    pub(super) fn padded_floats(&self, count: usize, width: usize) -> Result<Rows> {
        self.floats(count, width, width.next_multiple_of(OPERAND_COLUMNS))
    }

    pub(super) fn operand(&self, count: usize, width: usize) -> Result<Rows> {
        let [floats, words, scales] = operand_bytes(width).map(|bytes| count * bytes);
        let stride = width.next_multiple_of(OPERAND_COLUMNS);
        let mut rows = Rows::new(self.lease(floats + words + scales)?, count, width, stride);
        rows.operand = Some(Operand {
            floats: rows.address,
            words: rows.address + floats as u64,
            scales: rows.address + (floats + words) as u64,
            stride: stride as u32,
            rows: count as u32,
        });
        Ok(rows)
    }

    /// Writes the sum of the terms to `sum`, and its norm to `normed`.
    pub(super) fn add_norm(
        &self,
        x: &Rows,
        terms: Terms,
        sum: Option<&Rows>,
        normed: Option<(&Rows, &Norm<Self>)>,
    ) -> Result<()> {
        let (take, count) = terms.take.unwrap_or((0, x.count));
        let update_norm = terms.update.and_then(|update| update.norm);
        let norm = normed.map(|(_, norm)| norm);
        let arguments = AddNorm {
            x: x.address,
            take,
            update: terms.update.map_or(0, |update| update.rows.address),
            update_weight: update_norm.map_or(0, |norm| self.address(norm.weight.piece)),
            weight: norm.map_or(0, |norm| self.address(norm.weight.piece)),
            sum: sum.map(Rows::output).unwrap_or_default(),
            normed: normed.map(|(rows, _)| rows.output()).unwrap_or_default(),
            x_stride: x.stride as u32,
            update_stride: terms.update.map_or(0, |update| update.rows.stride as u32),
            width: x.width as u32,
            rows: count as u32,
            // A model has one, for all of its norms.
            eps: norm.or(update_norm).map_or(0.0, |norm| norm.eps),
            scale: terms.scale.unwrap_or(1.0),
        };
        let threads = (x.width / 4).next_multiple_of(32).clamp(32, 256);
        self.record_tuned_or_reference(
            "add_norm",
            Some(Shape::a_block_each(count, threads)),
            Shape::a_thread_each(count),
            arguments,
        )
    }

    pub(super) fn norm_runs(&self, x: &Rows, norm: &Norm<Self>) -> Result<Rows> {
        let out = self.padded_floats(x.count, x.width)?;
        let runs = x.width / norm.weight.length;
        let arguments = NormRuns {
            x: x.address,
            weight: self.address(norm.weight.piece),
            out: out.address,
            x_stride: x.stride as u32,
            out_stride: out.stride as u32,
            width: norm.weight.length as u32,
            runs: runs as u32,
            rows: x.count as u32,
            eps: norm.eps,
        };
        let all = x.count * runs;
        self.record_tuned_or_reference(
            "norm_runs",
            Some(Shape::a_block_each(all, 64)),
            Shape::a_thread_each(all),
            arguments,
        )?;
        Ok(out)
    }

    pub(super) fn gated(&self, activation: Activation, gate: &Rows, up: &Rows) -> Result<Rows> {
        let out = self.operand(gate.count, gate.width)?;
        let (linear, cubic) = activation.coefficients();
        let arguments = Gate {
            gate: gate.address,
            up: up.address,
            out: out.output(),
            gate_stride: gate.stride as u32,
            up_stride: up.stride as u32,
            width: gate.width as u32,
            rows: gate.count as u32,
            linear,
            cubic,
            activation: match activation {
                Activation::Silu | Activation::GeluTanh => 0,
                Activation::Sigmoid => 1,
                Activation::Identity => 2,
            },
            unused: 0,
        };
        let tuned = Shape::new([out.stride.div_ceil(4 * 128), out.count, 1], 128);
        self.record_tuned_or_reference(
            "gate",
            Some(tuned),
            Shape::a_thread_each(out.count * out.stride / 32),
            arguments,
        )?;
        Ok(out)
    }

    pub(super) fn cap(&self, x: &Rows, cap: f32) -> Result<()> {
        let arguments = Softcap {
            logits: x.address,
            stride: x.stride as u32,
            width: x.width as u32,
            cap,
            slope: 2.0 / cap,
        };
        self.record(
            "softcap",
            Shape::new([x.width.div_ceil(256), x.count, 1], 256),
            arguments,
        )
    }
}
