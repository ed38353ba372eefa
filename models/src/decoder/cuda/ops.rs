//! Each of the forward pass's operations, as launches.

use std::ops::Range;

use rayon::prelude::*;

use super::arena::Lease;
use super::attention::Batch;
use super::matrix::{Content, Matrix, Piece};
use super::pages::Page;
use super::products::Experts;
use super::rows::{Rows, Terms};
use super::{Cuda, lock, plan};
use crate::Result;
use crate::decoder::Step;
use crate::decoder::capacity::KvCacheGroup;
use crate::decoder::ops::{
    Activation, Attention, Convolution, CosSin, DeltaInputs, DeltaRule, ExpertWeights, Norm, Ops,
    Update,
};
use crate::weights::Stored;

pub struct Vector {
    pub piece: Piece,
    pub length: usize,
}

impl Ops for Cuda {
    type Rows = Rows;
    type Vector = Vector;
    type Matrix = Matrix;
    type Experts = Experts;
    type Page = Page;
    type State = Page;
    type Batch = Batch;
    const PAGE_TOKENS: usize = plan::PAGE_TOKENS;

    fn vector(&self, values: Vec<f32>) -> Result<Vector> {
        Ok(Vector {
            length: values.len(),
            piece: self.list(Content::Floats(values)),
        })
    }

    fn matrix(&self, parts: &[&Stored]) -> Result<Matrix> {
        let parts: Vec<&[Stored]> = parts
            .iter()
            .map(|&part| std::slice::from_ref(part))
            .collect();
        Matrix::new(&parts, |content| self.list(content))
    }

    fn experts(&self, weights: ExpertWeights) -> Result<Experts> {
        Ok(Experts {
            gate_up: Matrix::new(&[&weights.gate, &weights.up], |content| self.list(content))?,
            down: Matrix::new(&[&weights.down], |content| self.list(content))?,
            scales: self.list(Content::Floats(weights.scales)),
            used: weights.used,
            activation: weights.activation,
        })
    }

    fn finish_loading(&self) -> Result<()> {
        self.load()
    }

    fn new_page(&self, index: usize, _: &KvCacheGroup) -> Result<Page> {
        self.loaded().pools[index].take()
    }

    /// This is not recorded but queued at once, so the copy is whole even if its step fails.
    fn copy_page(&self, page: &Page) -> Result<Page> {
        let copy = page.pool.take()?;
        self.stream
            .copy(copy.address, page.address, page.pool.page_bytes)?;
        Ok(copy)
    }

    fn new_state(&self, _: &[usize]) -> Result<Page> {
        self.loaded().states.take()
    }

    fn copy_state(&self, state: &Page) -> Result<Page> {
        self.copy_page(state)
    }

    fn batch(
        &self,
        steps: &[Step],
        positions: Vec<Range<usize>>,
        ropes: Vec<CosSin>,
    ) -> Result<Batch> {
        self.stage_batch(steps, &positions, &ropes)
    }

    fn upload(&self, values: Vec<f32>, width: usize) -> Result<Rows> {
        let address = self.recorder().inputs.push(&values)?;
        Ok(Rows::new(
            Lease::borrowed(address),
            values.len() / width,
            width,
            width,
        ))
    }

    fn download(&self, x: Rows) -> Result<Vec<Vec<f32>>> {
        self.run()?;
        let length = (x.count - 1) * x.stride + x.width;
        let mut downloaded = lock(&self.loaded().downloaded);
        if downloaded.len() < length {
            downloaded.resize(length, 0.0);
        }
        self.stream.download(x.address, &mut downloaded[..length])?;
        let width = x.width;
        Ok(downloaded[..length]
            .par_chunks(x.stride)
            .map(|row| row[..width].to_vec())
            .collect())
    }

    fn take_rows(&self, x: &Rows, rows: &[u32]) -> Result<Rows> {
        let take = Some((self.recorder().inputs.push(rows)?, rows.len()));
        let out = self.padded_floats(rows.len(), x.width)?;
        self.add_norm(
            x,
            Terms {
                take,
                ..Terms::default()
            },
            Some(&out),
            None,
        )?;
        Ok(out)
    }

    fn take_columns(&self, x: &Rows, columns: Range<usize>) -> Result<Rows> {
        Ok(x.columns(columns))
    }

    fn matmuls(&self, x: &Rows, weights: &Matrix) -> Result<Vec<Rows>> {
        self.multiply(x, weights, None)
    }

    fn norm(&self, x: &Rows, norm: &Norm<Self>) -> Result<Rows> {
        if norm.weight.length < x.width {
            return self.norm_runs(x, norm);
        }
        let out = self.operand(x.count, x.width)?;
        self.add_norm(x, Terms::default(), None, Some((&out, norm)))?;
        Ok(out)
    }

    fn add(&self, x: Rows, update: Update<Self>, scale: Option<f32>) -> Result<Rows> {
        let out = self.operand(x.count, x.width)?;
        self.add_norm(
            &x,
            Terms {
                update: Some(&update),
                scale,
                take: None,
            },
            Some(&out),
            None,
        )?;
        Ok(out)
    }

    fn add_and_norm(&self, x: Rows, update: Update<Self>, norm: &Norm<Self>) -> Result<[Rows; 2]> {
        let sum = self.padded_floats(x.count, x.width)?;
        let normed = self.operand(x.count, x.width)?;
        self.add_norm(
            &x,
            Terms {
                update: Some(&update),
                ..Terms::default()
            },
            Some(&sum),
            Some((&normed, norm)),
        )?;
        Ok([sum, normed])
    }

    fn add_bias(&self, x: Rows, bias: &Vector) -> Result<Rows> {
        let bias = Lease::borrowed(self.address(bias.piece));
        let update = Update {
            rows: Rows::new(bias, x.count, x.width, 0),
            norm: None,
        };
        self.add(x, update, None)
    }

    fn scale(&self, x: Rows, factor: f32) -> Result<Rows> {
        let out = self.padded_floats(x.count, x.width)?;
        self.add_norm(
            &x,
            Terms {
                scale: Some(factor),
                ..Terms::default()
            },
            Some(&out),
            None,
        )?;
        Ok(out)
    }

    fn gate(&self, activation: Activation, gate: Rows, up: &Rows) -> Result<Rows> {
        self.gated(activation, &gate, up)
    }

    fn softcap(&self, x: Rows, cap: f32) -> Result<Rows> {
        self.cap(&x, cap)?;
        Ok(x.columns(0..x.width))
    }

    fn rope_and_store_kv(
        &self,
        attention: &Attention<Self>,
        batch: &Batch,
        _: &mut [Step],
        queries: Rows,
        keys_and_values: Option<[Rows; 2]>,
    ) -> Result<Rows> {
        self.rope(attention, batch, &queries, keys_and_values.as_ref())
    }

    fn attend(
        &self,
        attention: &Attention<Self>,
        batch: &Batch,
        _: &[Step],
        queries: &Rows,
    ) -> Result<Rows> {
        self.paged_attention(attention, batch, queries)
    }

    fn convolve(
        &self,
        convolution: &Convolution<Self>,
        batch: &Batch,
        _: &mut [Step],
        x: &Rows,
    ) -> Result<Rows> {
        self.launch_convolve(convolution, batch, x)
    }

    fn delta_rule(
        &self,
        rule: &DeltaRule<Self>,
        batch: &Batch,
        _: &mut [Step],
        inputs: &DeltaInputs<Rows>,
    ) -> Result<Rows> {
        self.launch_delta_rule(rule, batch, inputs)
    }

    fn moe_forward(&self, experts: &Experts, scores: Rows, x: &Rows) -> Result<Rows> {
        self.route_and_mix(experts, &scores, x)
    }
}
