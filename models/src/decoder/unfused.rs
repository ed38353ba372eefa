//! The forward pass's operations, each as a sequence of [`Primitives`].

use std::ops::Range;

use super::capacity::KvCacheGroup;
use super::ops::{
    Activation, Attention, Convolution, CosSin, DeltaInputs, DeltaRule, ExpertWeights, Norm, Ops,
    Update,
};
use super::primitives::{Carried, Primitives, Span};
use super::{Step, router};
use crate::Result;
use crate::weights::Stored;

pub struct Unfused<P>(pub P);

pub struct Batch<P: Primitives> {
    positions: Vec<Range<usize>>,
    cos_sin: Vec<[P::Rows; 2]>,
}

pub struct Experts<P: Primitives> {
    /// Each expert's gate, up and down matrices.
    matrices: Vec<[P::Matrix; 3]>,
    scales: Vec<f32>,
    used: usize,
    activation: Activation,
    hidden: usize,
}

/// The rows that go to one expert, and how much of its output each takes.
#[derive(Clone, Default)]
struct ExpertBatch {
    rows: Vec<u32>,
    weights: Vec<f32>,
}

impl<P: Primitives> Unfused<P> {
    fn norm_if(&self, x: P::Rows, weight: Option<&P::Rows>, eps: f32) -> Result<P::Rows> {
        match weight {
            Some(weight) => self.0.norm(&x, weight, eps),
            None => Ok(x),
        }
    }

    fn carried<'a>(
        batch: &Batch<P>,
        steps: &'a mut [Step],
        slot: usize,
    ) -> Result<Vec<Carried<'a, P::Rows>>> {
        let mut sequences = Vec::new();
        let mut row = 0;
        for (step, positions) in steps.iter_mut().zip(&batch.positions) {
            sequences.push(Carried {
                rows: row..row + positions.len(),
                state: &mut step.cache.state_mut::<Self>()?[slot],
            });
            row += positions.len();
        }
        Ok(sequences)
    }

    fn store_kv(
        &self,
        attention: &Attention<Self>,
        batch: &Batch<P>,
        steps: &mut [Step],
        kv: [&P::Rows; 2],
    ) -> Result<()> {
        let mut row = 0;
        for (step, positions) in steps.iter_mut().zip(&batch.positions) {
            let mut position = positions.start;
            while position < positions.end {
                let at = position % P::PAGE_TOKENS;
                let count = (P::PAGE_TOKENS - at).min(positions.end - position);
                let page = step
                    .cache
                    .page_mut::<Self>(attention.place.kind, position)?;
                self.0
                    .store(&mut page[attention.place.layer], at, kv, row..row + count)?;
                row += count;
                position += count;
            }
        }
        Ok(())
    }
}

impl<P: Primitives> Ops for Unfused<P> {
    type Rows = P::Rows;
    type Vector = P::Rows;
    type Matrix = Vec<P::Matrix>;
    type Experts = Experts<P>;
    type Page = Vec<P::Page>;
    type State = Vec<P::Rows>;
    type Batch = Batch<P>;
    const PAGE_TOKENS: usize = P::PAGE_TOKENS;

    fn vector(&self, values: Vec<f32>) -> Result<P::Rows> {
        let width = values.len();
        self.0.upload(values, width)
    }

    fn matrix(&self, parts: &[&Stored]) -> Result<Self::Matrix> {
        parts.iter().map(|part| self.0.matrix(part)).collect()
    }

    fn experts(&self, weights: ExpertWeights) -> Result<Experts<P>> {
        let ExpertWeights {
            gate,
            up,
            down,
            scales,
            used,
            activation,
        } = weights;
        let mut matrices = Vec::new();
        for ((gate, up), down) in gate.iter().zip(&up).zip(&down) {
            matrices.push([
                self.0.matrix(gate)?,
                self.0.matrix(up)?,
                self.0.matrix(down)?,
            ]);
        }
        Ok(Experts {
            matrices,
            scales,
            used,
            activation,
            hidden: down[0].rows(),
        })
    }

    fn new_page(&self, _: usize, kind: &KvCacheGroup) -> Result<Self::Page> {
        kind.layers
            .iter()
            .map(|heads| self.0.new_page(heads))
            .collect()
    }

    fn copy_page(&self, page: &Self::Page) -> Result<Self::Page> {
        page.iter().map(|layer| self.0.copy_page(layer)).collect()
    }

    fn new_state(&self, slots: &[usize]) -> Result<Self::State> {
        let zeros = |&size: &usize| self.0.upload(vec![0.0; size], size);
        slots.iter().map(zeros).collect()
    }

    fn copy_state(&self, state: &Self::State) -> Result<Self::State> {
        let copy = |slot| self.0.take_rows(slot, &[0]);
        state.iter().map(copy).collect()
    }

    fn batch(
        &self,
        _: &[Step],
        positions: Vec<Range<usize>>,
        ropes: Vec<CosSin>,
    ) -> Result<Batch<P>> {
        let mut cos_sin = Vec::new();
        for CosSin { cos, sin, half } in ropes {
            cos_sin.push([self.0.upload(cos, half)?, self.0.upload(sin, half)?]);
        }
        Ok(Batch { positions, cos_sin })
    }

    fn upload(&self, values: Vec<f32>, width: usize) -> Result<P::Rows> {
        self.0.upload(values, width)
    }

    fn download(&self, x: P::Rows) -> Result<Vec<Vec<f32>>> {
        self.0.download(x)
    }

    fn take_rows(&self, x: &P::Rows, rows: &[u32]) -> Result<P::Rows> {
        self.0.take_rows(x, rows)
    }

    fn take_columns(&self, x: &P::Rows, columns: Range<usize>) -> Result<P::Rows> {
        self.0.take_columns(x, columns)
    }

    fn matmuls(&self, x: &P::Rows, weights: &Self::Matrix) -> Result<Vec<P::Rows>> {
        weights.iter().map(|part| self.0.matmul(x, part)).collect()
    }

    fn norm(&self, x: &P::Rows, norm: &Norm<Self>) -> Result<P::Rows> {
        self.0.norm(x, &norm.weight, norm.eps)
    }

    fn add(&self, x: P::Rows, update: Update<Self>, scale: Option<f32>) -> Result<P::Rows> {
        let added = match update.norm {
            Some(norm) => self.norm(&update.rows, norm)?,
            None => update.rows,
        };
        let sum = self.0.add(x, &added)?;
        match scale {
            Some(scale) => self.0.scale(sum, scale),
            None => Ok(sum),
        }
    }

    fn add_and_norm(
        &self,
        x: P::Rows,
        update: Update<Self>,
        norm: &Norm<Self>,
    ) -> Result<[P::Rows; 2]> {
        let sum = self.add(x, update, None)?;
        let normed = self.norm(&sum, norm)?;
        Ok([sum, normed])
    }

    fn add_bias(&self, x: P::Rows, bias: &P::Rows) -> Result<P::Rows> {
        self.0.add_bias(x, bias)
    }

    fn scale(&self, x: P::Rows, factor: f32) -> Result<P::Rows> {
        self.0.scale(x, factor)
    }

    fn gate(&self, activation: Activation, gate: P::Rows, up: &P::Rows) -> Result<P::Rows> {
        self.0.gate(activation, gate, up)
    }

    fn softcap(&self, x: P::Rows, cap: f32) -> Result<P::Rows> {
        self.0.softcap(x, cap)
    }

    fn rope_and_store_kv(
        &self,
        attention: &Attention<Self>,
        batch: &Batch<P>,
        steps: &mut [Step],
        queries: P::Rows,
        keys_and_values: Option<[P::Rows; 2]>,
    ) -> Result<P::Rows> {
        let [cos, sin] = &batch.cos_sin[attention.rope];
        let norm = |x, weight: &Option<P::Rows>| self.norm_if(x, weight.as_ref(), attention.eps);
        if let Some([keys, values]) = keys_and_values {
            let keys = self.0.rope(norm(keys, &attention.key_norm)?, cos, sin)?;
            let values = norm(values, &attention.value_norm)?;
            self.store_kv(attention, batch, steps, [&keys, &values])?;
        }
        let [cos, sin] = &batch.cos_sin[attention.query_rope];
        self.0.rope(norm(queries, &attention.query_norm)?, cos, sin)
    }

    fn attend(
        &self,
        attention: &Attention<Self>,
        batch: &Batch<P>,
        steps: &[Step],
        queries: &P::Rows,
    ) -> Result<P::Rows> {
        let mut spans = Vec::with_capacity(steps.len());
        for (step, positions) in steps
            .iter()
            .zip(&batch.positions)
            .filter(|(_, positions)| !positions.is_empty())
        {
            let kind = attention.place.kind;
            let (first_page, pages) = step.cache.pages::<Self>(kind, positions.clone())?;
            let pages = pages
                .into_iter()
                .map(|page| &page[attention.place.layer])
                .collect();
            spans.push(Span {
                positions: positions.clone(),
                pages,
                first_page,
            });
        }
        self.0.attend(queries, &spans, &attention.heads)
    }

    fn convolve(
        &self,
        convolution: &Convolution<Self>,
        batch: &Batch<P>,
        steps: &mut [Step],
        x: &P::Rows,
    ) -> Result<P::Rows> {
        let sequences = Self::carried(batch, steps, convolution.slot)?;
        self.0
            .convolve(x, &convolution.weights, convolution.has_silu, sequences)
    }

    fn delta_rule(
        &self,
        rule: &DeltaRule<Self>,
        batch: &Batch<P>,
        steps: &mut [Step],
        inputs: &DeltaInputs<P::Rows>,
    ) -> Result<P::Rows> {
        let sequences = Self::carried(batch, steps, rule.slot)?;
        let decay = [&rule.decay_rates, &rule.step_biases];
        self.0.delta_rule(&rule.net, decay, inputs, sequences)
    }

    fn moe_forward(&self, experts: &Experts<P>, scores: P::Rows, x: &P::Rows) -> Result<P::Rows> {
        let scores = self.0.download(scores)?;
        let mut shares = vec![ExpertBatch::default(); experts.matrices.len()];
        for (row, scores) in scores.iter().enumerate() {
            for (expert, share) in router::route(scores, experts.used) {
                shares[expert].rows.push(row as u32);
                shares[expert].weights.push(share * experts.scales[expert]);
            }
        }
        let mut sum = self
            .0
            .upload(vec![0.0; scores.len() * experts.hidden], experts.hidden)?;
        // Experts add in the order of their index, so a row's sum does not depend on the batch.
        for ([gate, up, down], share) in experts.matrices.iter().zip(shares) {
            if !share.rows.is_empty() {
                let x = self.0.take_rows(x, &share.rows)?;
                let gated = self.0.gate(
                    experts.activation,
                    self.0.matmul(&x, gate)?,
                    &self.0.matmul(&x, up)?,
                )?;
                let output = self.0.matmul(&gated, down)?;
                sum = self
                    .0
                    .add_to_rows(sum, &share.rows, &output, &share.weights)?;
            }
        }
        Ok(sum)
    }
}
