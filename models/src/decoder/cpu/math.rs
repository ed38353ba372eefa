//! Element-wise functions, written so that they vectorise and give the same bits on every CPU.

use super::simd::{Kernel, Simd};
use crate::decoder::ops::Activation;

/// Sums and maxima are taken in so many interleaved runs, whatever the width of a vector.
const RUNS: usize = 8;

/// Adding this to a small float rounds it to an integer, which lands in the lowest bits.
pub const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// `e^x`, within two units in the last place, for `x` clamped to ±87.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // ln 2 in two parts, so that subtracting a multiple of the first is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;
    let x = x.clamp(-87.0, 87.0);
    let rounded = x * std::f32::consts::LOG2_E + ROUNDER;
    let power = rounded - ROUNDER;
    let rest = x - power * LN_2_HIGH - power * LN_2_LOW;
    let mut series = 1.0 / 5040.0;
    for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = series * rest + 1.0 / factorial;
    }
    series * f32::from_bits(rounded.to_bits().wrapping_add(127) << 23)
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// `ln(1 + e^x)`, through the series of `ln(1 + u) = 2 atanh(u / (2 + u))` for `u` up to one.
#[inline(always)]
pub fn softplus(x: f32) -> f32 {
    let small = exp(-x.abs());
    let ratio = small / (2.0 + small);
    let mut series = 0.0;
    for odd in [15.0, 13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = series * (ratio * ratio) + 1.0 / odd;
    }
    let positive_part = if x > 0.0 { x } else { 0.0 };
    positive_part + 2.0 * ratio * series
}

/// Sums `term(value)` in eight interleaved runs, then the runs from left to right.
#[inline(always)]
pub fn sum(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    let mut runs = [0.0; RUNS];
    let (whole, rest) = values.as_chunks::<RUNS>();
    for chunk in whole {
        for (run, &value) in runs.iter_mut().zip(chunk) {
            *run += term(value);
        }
    }
    for (run, &value) in runs.iter_mut().zip(rest) {
        *run += term(value);
    }
    runs.iter().sum()
}

#[inline(always)]
pub fn softmax(scores: &mut [f32], scale: f32) {
    let mut highest = [f32::NEG_INFINITY; RUNS];
    let (whole, rest) = scores.as_chunks::<RUNS>();
    for chunk in whole {
        for (highest, &score) in highest.iter_mut().zip(chunk) {
            *highest = if score > *highest { score } else { *highest };
        }
    }
    let highest = highest
        .iter()
        .chain(rest)
        .fold(f32::NEG_INFINITY, |a, &b| a.max(b));
    for score in scores.iter_mut() {
        // Weights this small change no sum, and as subnormals they would slow every product.
        let gap = (*score - highest) * scale;
        *score = if gap < -50.0 { 0.0 } else { exp(gap) };
    }
    let inverse = 1.0 / sum(scores, |weight| weight);
    for score in scores {
        *score *= inverse;
    }
}

/// `gate = activation(gate) * up`.
pub struct Gate<'a> {
    pub activation: Activation,
    pub gate: &'a mut [f32],
    pub up: &'a [f32],
}

impl Kernel for Gate<'_> {
    type Output = ();

    #[inline(always)]
    fn run<const L: usize, S: Simd<L>>(self, _: S) {
        let (linear, cubic) = self.activation.coefficients();
        let pairs = self.gate.iter_mut().zip(self.up);
        match self.activation {
            Activation::Silu | Activation::GeluTanh => {
                for (gate, up) in pairs {
                    let x = *gate;
                    *gate = x / (1.0 + exp(-x * (linear + cubic * x * x))) * up;
                }
            }
            Activation::Sigmoid => {
                for (gate, up) in pairs {
                    *gate = sigmoid(*gate) * up;
                }
            }
            Activation::Identity => {
                for (gate, up) in pairs {
                    *gate *= up;
                }
            }
        }
    }
}

/// `cap * tanh(logit / cap)`.
pub struct Softcap<'a> {
    pub logits: &'a mut [f32],
    pub cap: f32,
}

impl Kernel for Softcap<'_> {
    type Output = ();

    #[inline(always)]
    fn run<const L: usize, S: Simd<L>>(self, _: S) {
        let slope = 2.0 / self.cap;
        for logit in self.logits {
            let growth = exp(*logit * slope);
            let capped = (growth - 1.0) / (growth + 1.0) * self.cap;
            // An overflow must stay visible, not become a confident token.
            *logit = if logit.is_finite() { capped } else { f32::NAN };
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn exp_is_within_two_units_in_the_last_place() {
        for step in -86_000..86_000 {
            let x = step as f32 / 1000.0;
            let error = f64::from(super::exp(x)) / f64::from(x).exp() - 1.0;
            assert!(
                error.abs() < 2.0 * f64::from(f32::EPSILON),
                "exp({x}) is off by {error}"
            );
        }
        assert!(super::exp(f32::NAN).is_nan());
    }

    #[test]
    fn softplus_is_within_four_units_in_the_last_place() {
        for step in -80_000..100_000 {
            let x = step as f32 / 1000.0;
            let error = f64::from(super::softplus(x)) / f64::from(x).exp().ln_1p() - 1.0;
            assert!(
                error.abs() < 4.0 * f64::from(f32::EPSILON),
                "softplus({x}) is off by {error}"
            );
        }
        assert!(super::softplus(f32::NAN).is_nan());
    }
}
