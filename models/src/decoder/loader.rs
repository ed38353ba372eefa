//! Hands a backend the tensors under one name prefix.

use super::linear::{Linear, Part};
use super::ops::{Activation, Norm, Ops};
use crate::Result;
use crate::weights::{Stored, Weights};

pub struct Loader<'a, O> {
    pub ops: &'a O,
    pub weights: &'a Weights,
    pub prefix: String,
}

impl<O: Ops> Loader<'_, O> {
    pub fn activation(&self) -> Activation {
        if self.weights.architecture().family.parts.gelu {
            Activation::GeluTanh
        } else {
            Activation::Silu
        }
    }

    pub fn tensor(&self, name: &str) -> Result<&Stored> {
        self.weights
            .tensor(&format!("{}{name}.weight", self.prefix))
    }

    /// `name` has its ending, which is not always `.weight`.
    pub fn values(&self, name: &str) -> Result<Vec<f32>> {
        self.weights.vector(&format!("{}{name}", self.prefix))
    }

    pub fn part(&self, name: &str) -> Result<Part> {
        let name = format!("{}{name}.weight", self.prefix);
        Ok(Part {
            stored: self.weights.tensor(&name)?.clone(),
            low_rank: self.weights.low_rank(&name).cloned(),
        })
    }

    pub fn linear(&self, names: &[&str]) -> Result<Linear<O>> {
        let parts = names.iter().map(|name| self.part(name));
        Linear::new(self.ops, &parts.collect::<Result<Vec<_>>>()?)
    }

    pub fn vector(&self, name: &str) -> Result<O::Vector> {
        self.ops.vector(self.values(&format!("{name}.weight"))?)
    }

    pub fn norm(&self, name: &str) -> Result<Norm<O>> {
        Ok(self.norm_with(self.vector(name)?))
    }

    pub fn norm_with(&self, weight: O::Vector) -> Norm<O> {
        Norm {
            weight,
            eps: self.weights.config().eps,
        }
    }
}
