//! The decoder's operations on our own CPU kernels.
//!
//! Every output is summed in one fixed order, so logits do not change by a bit with the batch,
//! the thread count or the instruction set.

mod attention;
mod inputs;
mod iq4;
mod math;
mod matmul;
mod planes;
mod recurrent;
mod runs;
mod simd;
mod stripe;
#[cfg(test)]
mod tests;
mod tiles;

use std::marker::PhantomData;
use std::ops::Range;

use rayon::prelude::*;

use self::inputs::Rows;
use self::simd::Element;
pub use self::simd::Isa;
use super::ops::{Activation, DeltaInputs};
use super::primitives::{Carried, Primitives, Span};
use crate::Result;
use crate::arch::{DeltaNet, Heads};
use crate::weights::Stored;

/// Element-wise work smaller than this is not worth handing to another thread.
const MIN_PARALLEL_LEN: usize = 1 << 14;

/// `E` is the type that keys and values are cached in.
pub struct Cpu<E> {
    isa: Isa,
    cached: PhantomData<E>,
}

impl<E> Cpu<E> {
    pub fn new(isa: Isa) -> Self {
        Self {
            isa,
            cached: PhantomData,
        }
    }
}

/// Rewrites each run of `length` values in place; `change` also gets the run's index.
fn map_runs(x: Rows, length: usize, change: impl Fn(usize, &mut [f32]) + Sync) -> Rows {
    let mut values = x.values;
    let width = x.width;
    let runs = values
        .par_chunks_mut(length)
        .with_min_len(MIN_PARALLEL_LEN.div_ceil(length));
    runs.enumerate().for_each(|(index, run)| change(index, run));
    Rows::new(values, width)
}

impl<E: Element> Primitives for Cpu<E> {
    type Rows = Rows;
    type Matrix = Box<dyn matmul::Matrix>;
    type Page = attention::Page<E>;
    const PAGE_TOKENS: usize = attention::PAGE;

    fn matrix(&self, stored: &Stored) -> Result<Self::Matrix> {
        matmul::load(stored, self.isa)
    }

    fn upload(&self, values: Vec<f32>, width: usize) -> Result<Rows> {
        Ok(Rows::new(values, width))
    }

    fn download(&self, x: Rows) -> Result<Vec<Vec<f32>>> {
        Ok(x.values.chunks(x.width).map(<[f32]>::to_vec).collect())
    }

    fn matmul(&self, x: &Rows, weights: &Self::Matrix) -> Result<Rows> {
        Ok(weights.multiply(x))
    }

    fn norm(&self, x: &Rows, weight: &Rows, eps: f32) -> Result<Rows> {
        Ok(map_runs(
            Rows::new(x.values.clone(), x.width),
            weight.width,
            |_, run| {
                let mean_square = math::sum(run, |value| value * value) / run.len() as f32;
                // On overflow give NaN: dividing by infinity would give zeros and hide the fault.
                let inverse = if mean_square.is_finite() {
                    1.0 / (mean_square + eps).sqrt()
                } else {
                    f32::NAN
                };
                for (value, weight) in run.iter_mut().zip(&weight.values) {
                    *value = *value * inverse * weight;
                }
            },
        ))
    }

    fn rope(&self, x: Rows, cos: &Rows, sin: &Rows) -> Result<Rows> {
        let width = x.width;
        let half = cos.width;
        Ok(map_runs(x, width, |token, row| {
            for head in row.chunks_exact_mut(2 * half) {
                let (front, back) = head.split_at_mut(half);
                let cos_sin = cos.row(token).iter().zip(sin.row(token));
                for ((a, b), (cos, sin)) in front.iter_mut().zip(back).zip(cos_sin) {
                    (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
                }
            }
        }))
    }

    fn gate(&self, activation: Activation, gate: Rows, up: &Rows) -> Result<Rows> {
        Ok(map_runs(gate, up.width, |token, gate| {
            self.isa.run(math::Gate {
                activation,
                gate,
                up: up.row(token),
            });
        }))
    }

    fn add(&self, x: Rows, other: &Rows) -> Result<Rows> {
        Ok(map_runs(x, other.width, |token, row| {
            row.iter_mut()
                .zip(other.row(token))
                .for_each(|(a, b)| *a += b);
        }))
    }

    fn add_bias(&self, x: Rows, bias: &Rows) -> Result<Rows> {
        Ok(map_runs(x, bias.width, |_, row| {
            row.iter_mut().zip(&bias.values).for_each(|(a, b)| *a += b);
        }))
    }

    fn scale(&self, x: Rows, factor: f32) -> Result<Rows> {
        Ok(map_runs(x, MIN_PARALLEL_LEN, |_, run| {
            run.iter_mut().for_each(|value| *value *= factor)
        }))
    }

    fn softcap(&self, x: Rows, cap: f32) -> Result<Rows> {
        Ok(map_runs(x, MIN_PARALLEL_LEN, |_, logits| {
            self.isa.run(math::Softcap { logits, cap })
        }))
    }

    fn take_rows(&self, x: &Rows, rows: &[u32]) -> Result<Rows> {
        let rows: Vec<&[f32]> = rows.iter().map(|&row| x.row(row as usize)).collect();
        Ok(Rows::new(rows.concat(), x.width))
    }

    fn take_columns(&self, x: &Rows, columns: Range<usize>) -> Result<Rows> {
        let rows: Vec<&[f32]> = x
            .values
            .chunks(x.width)
            .map(|row| &row[columns.clone()])
            .collect();
        Ok(Rows::new(rows.concat(), columns.len()))
    }

    fn add_to_rows(&self, x: Rows, rows: &[u32], other: &Rows, weights: &[f32]) -> Result<Rows> {
        let mut values = x.values;
        let width = x.width;
        for (index, (&row, weight)) in rows.iter().zip(weights).enumerate() {
            let row = &mut values[row as usize * width..][..width];
            row.iter_mut()
                .zip(other.row(index))
                .for_each(|(a, b)| *a += b * weight);
        }
        Ok(Rows::new(values, width))
    }

    fn new_page(&self, heads: &Heads) -> Result<Self::Page> {
        Ok(attention::Page::new(heads.kv, heads.dim))
    }

    fn copy_page(&self, page: &Self::Page) -> Result<Self::Page> {
        Ok(page.clone())
    }

    fn store(
        &self,
        page: &mut Self::Page,
        at: usize,
        [k, v]: [&Rows; 2],
        rows: Range<usize>,
    ) -> Result<()> {
        for (token, row) in (at..).zip(rows) {
            page.store(token, k.row(row), v.row(row));
        }
        Ok(())
    }

    fn attend(&self, q: &Rows, spans: &[Span<Self::Page>], heads: &Heads) -> Result<Rows> {
        Ok(attention::attend(self.isa, q, spans, heads))
    }

    fn convolve(
        &self,
        x: &Rows,
        weights: &Rows,
        has_silu: bool,
        sequences: Vec<Carried<Rows>>,
    ) -> Result<Rows> {
        Ok(recurrent::convolve(
            self.isa, x, weights, has_silu, sequences,
        ))
    }

    fn delta_rule(
        &self,
        net: &DeltaNet,
        decay: [&Rows; 2],
        inputs: &DeltaInputs<Rows>,
        sequences: Vec<Carried<Rows>>,
    ) -> Result<Rows> {
        Ok(recurrent::delta_rule(
            self.isa, net, decay, inputs, sequences,
        ))
    }
}
