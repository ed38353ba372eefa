//! Matrices that read the same rows, with any biases and any adapter's factors.

use std::ops::Range;

use super::ops::{Ops, Update};
use crate::Result;
use crate::weights::{LowRank, Stored};

/// One matrix, as the files have it.
#[derive(Clone)]
pub struct Part {
    pub stored: Stored,
    pub low_rank: Option<LowRank>,
}

impl Part {
    /// Only these outputs, in this order.
    pub fn select(&self, rows: &[u32]) -> Self {
        Self {
            stored: self.stored.select(rows),
            low_rank: self.low_rank.as_ref().map(|it| it.select(rows)),
        }
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        self.select(&Vec::from_iter(rows.start as u32..rows.end as u32))
    }
}

/// An adapter's share of some of the parts.
struct Factors<O: Ops> {
    /// Each adapted part's first factor. They all read the input, so they are one matrix.
    down: O::Matrix,
    /// For each of those: the index of the part, its second factor, and its scale.
    up: Vec<(usize, O::Matrix, f32)>,
}

pub struct Linear<O: Ops> {
    matrix: O::Matrix,
    factors: Option<Factors<O>>,
    /// One for each part, or none.
    biases: Vec<O::Vector>,
}

impl<O: Ops> Linear<O> {
    pub fn new(ops: &O, parts: &[Part]) -> Result<Self> {
        let matrices: Vec<&Stored> = parts.iter().map(|part| &part.stored).collect();
        let matrix = ops.matrix(&matrices)?;
        let mut down = Vec::new();
        let mut up = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            if let Some(LowRank { a, b, scale }) = &part.low_rank {
                down.push(a);
                up.push((index, ops.matrix(&[b])?, *scale));
            }
        }
        let down = (!down.is_empty()).then(|| ops.matrix(&down)).transpose()?;
        Ok(Self {
            matrix,
            factors: down.map(|down| Factors { down, up }),
            biases: Vec::new(),
        })
    }

    pub fn with_biases(self, biases: Vec<O::Vector>) -> Self {
        Self { biases, ..self }
    }

    /// The outputs of each part.
    pub fn parts(&self, ops: &O, x: &O::Rows) -> Result<Vec<O::Rows>> {
        let mut outputs = ops.matmuls(x, &self.matrix)?;
        if let Some(Factors { down, up }) = &self.factors {
            for (narrow, (index, up, scale)) in ops.matmuls(x, down)?.into_iter().zip(up) {
                let update = Update {
                    rows: ops.matmul(&ops.scale(narrow, *scale)?, up)?,
                    norm: None,
                };
                let sum = ops.add(outputs.remove(*index), update, None)?;
                outputs.insert(*index, sum);
            }
        }
        if self.biases.is_empty() {
            return Ok(outputs);
        }
        let biased = outputs.into_iter().zip(&self.biases);
        biased.map(|(x, bias)| ops.add_bias(x, bias)).collect()
    }

    /// The outputs of a matrix of one part.
    pub fn forward(&self, ops: &O, x: &O::Rows) -> Result<O::Rows> {
        Ok(self.parts(ops, x)?.swap_remove(0))
    }
}
