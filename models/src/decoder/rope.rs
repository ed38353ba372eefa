//! The cosines and sines of a batch's positions.

use std::ops::Range;

use super::ops::CosSin;
use crate::arch::Architecture;

/// `factor` gives what a position's values are multiplied by. The angle is rounded to f32, as in
/// transformers. Its sine is taken in f64, so that math libraries agree on the rounded result.
pub fn cos_sin(
    frequencies: &[f32],
    positions: &[Range<usize>],
    factor: impl Fn(usize) -> f64,
) -> CosSin {
    let mut table = CosSin {
        cos: Vec::new(),
        sin: Vec::new(),
        half: frequencies.len(),
    };
    for position in positions.iter().cloned().flatten() {
        let factor = factor(position);
        for frequency in frequencies {
            let (sin, cos) = f64::from(position as f32 * frequency).sin_cos();
            table.cos.push((cos * factor) as f32);
            table.sin.push((sin * factor) as f32);
        }
    }
    table
}

/// Where the queries' tables begin among [`tables`]. Usually they are those of the keys.
pub fn query_ropes_start(architecture: &Architecture) -> usize {
    if architecture.rope_scaling.query_beta == 0.0 {
        return 0;
    }
    architecture.config.ropes.len()
}

/// A table for each RoPE, and then one for its queries if those grow with their position.
pub fn tables(architecture: &Architecture, positions: &[Range<usize>]) -> Vec<CosSin> {
    let scaling = &architecture.rope_scaling;
    let ropes = architecture.config.ropes.iter();
    let for_keys = ropes
        .clone()
        .map(|frequencies| cos_sin(frequencies, positions, |_| scaling.magnitude));
    let query_factor = |position| scaling.magnitude * scaling.query_factor(position);
    let for_queries = ropes
        .take(query_ropes_start(architecture))
        .map(|frequencies| cos_sin(frequencies, positions, query_factor));
    for_keys.chain(for_queries).collect()
}
