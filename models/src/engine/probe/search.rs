//! The search over the ways in which one value can be split into tokens.

use super::super::grammar_matcher::GrammarMatcher;
use crate::decoder::Cache;

/// The search for a value's tokenisations ends when those left could add less than this share.
const PRECISION: f64 = 1e-3;

/// Or when those left could add less than this.
const NEGLIGIBLE: f64 = 1e-9;

/// Or after this many forward steps beyond the first whole tokenisation.
const MAX_DETOURS: usize = 64;

/// A partial tokenisation of a value, with the state of the decoder and the grammar after it.
#[derive(Clone)]
pub struct Continuation {
    pub cache: Cache,
    pub grammar: Option<GrammarMatcher>,
    /// The token drawn but not yet fed.
    pub next: Option<u32>,
    /// How much of the target is written.
    pub length: usize,
    /// For each way of sampling.
    pub chances: Vec<f64>,
}

impl Continuation {
    /// One token longer, with its chances still to be filled in.
    pub fn extended(&self, token: u32, bytes: usize) -> Self {
        Self {
            next: Some(token),
            length: self.length + bytes,
            chances: vec![0.0; self.chances.len()],
            ..self.clone()
        }
    }
}

/// A best-first search over the tokenisations of one target.
pub struct Search {
    /// For each way of sampling, the chance of the whole tokenisations so far.
    pub found: Vec<f64>,
    pub open: Vec<Continuation>,
    pub detours: usize,
}

impl Search {
    /// How many times the wanted precision these chances could add. At 1 or less, they are not
    /// worth a step.
    pub fn promise(&self, chances: &[f64]) -> f64 {
        let ratios = chances
            .iter()
            .zip(&self.found)
            .map(|(chance, found)| chance / (found * PRECISION + NEGLIGIBLE));
        ratios.fold(0.0, f64::max)
    }

    /// The continuation to take further, unless the search is over.
    pub fn next_branch(&mut self) -> Option<Continuation> {
        let left_for =
            |sampler: usize| self.open.iter().map(|branch| branch.chances[sampler]).sum();
        let left: Vec<f64> = (0..self.found.len()).map(left_for).collect();
        if self.detours >= MAX_DETOURS || self.promise(&left) <= 1.0 {
            return None;
        }
        // The newest is the longest, so following it reaches the end once before any other is
        // tried.
        let has_found_none = self.found.iter().all(|chance| *chance == 0.0);
        if has_found_none && self.promise(&self.open.last()?.chances) > 1.0 {
            return self.open.pop();
        }
        self.detours += 1;
        let promise = |index: &usize| self.promise(&self.open[*index].chances);
        let best = (0..self.open.len()).max_by(|a, b| promise(a).total_cmp(&promise(b)))?;
        Some(self.open.remove(best))
    }
}
