//! Hands a backend the tensors under one name prefix.

use super::ops::{Activation, Norm, Ops};
use crate::Result;
use crate::arch::Config;
use crate::weights::{Stored, Weights};

pub struct Loader<'a, O> {
    pub ops: &'a O,
    pub weights: &'a Weights,
    pub prefix: String,
}

pub fn activation(config: &Config) -> Activation {
    if config.family.is_gemma() {
        Activation::GeluTanh
    } else {
        Activation::Silu
    }
}

impl<O: Ops> Loader<'_, O> {
    pub fn tensor(&self, name: &str) -> Result<&Stored> {
        self.weights
            .tensor(&format!("{}{name}.weight", self.prefix))
    }

    /// `name` has its ending, which is not always `.weight`.
    pub fn values(&self, name: &str) -> Result<Vec<f32>> {
        self.weights.vector(&format!("{}{name}", self.prefix))
    }

    pub fn matrix(&self, parts: &[&str]) -> Result<O::Matrix> {
        let parts: Vec<&Stored> = parts
            .iter()
            .map(|name| self.tensor(name))
            .collect::<Result<_>>()?;
        self.ops.matrix(&parts)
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
