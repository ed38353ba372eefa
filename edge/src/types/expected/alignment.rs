//! Which written item of an array stands for which expected one.
//!
//! Short arrays are aligned exactly, by measuring every pair. That is quadratic, so in long ones
//! only the pairs that an [`ItemIndex`] suggests, or that keep the order, are measured.

use std::collections::HashMap;

use edgeval_models::json::total;
use serde_json::Value;

use super::align::{self, Pairs};
use super::item_index::ItemIndex;
use super::value::ExpectedValue;

/// Every pair is measured while the product of the two arrays' sizes, in values, is within this.
const MAX_EXACT_WORK: usize = 1 << 16;
/// In long arrays, the best way to keep the order is sought if the lengths differ by at most this.
const MAX_SURPLUS: usize = 8;

pub struct Alignment {
    pub pairs: Pairs,
    /// Whether the items had to be in order, and are not.
    pub is_disordered: bool,
    cost: usize,
}

/// The distance of each pair. None is measured twice, which would double the work at every level of
/// nesting.
struct Costs<'a> {
    expected: &'a [ExpectedValue],
    written: &'a [Value],
    known: HashMap<(usize, usize), usize>,
}

impl Costs<'_> {
    fn of(&mut self, expected: usize, written: usize) -> usize {
        let measure = || self.expected[expected].distance(&self.written[written]);
        *self
            .known
            .entry((expected, written))
            .or_insert_with(measure)
    }

    fn total(&mut self, pairs: &Pairs) -> usize {
        pairs
            .iter()
            .map(|&(expected, written)| self.of(expected, written))
            .sum()
    }

    fn is_short(&self) -> bool {
        let expected: usize = self.expected.iter().map(ExpectedValue::size).sum();
        let written: usize = self.written.iter().map(|item| total(item, &|_| 1)).sum();
        self.expected.len() * self.written.len() <= 1
            || expected.saturating_mul(written) <= MAX_EXACT_WORK
    }

    /// The pairs, if the shorter array is just the longer with some items left out.
    fn subsequence(&mut self) -> Option<Pairs> {
        let count = self.expected.len().min(self.written.len());
        let surplus = self.expected.len().abs_diff(self.written.len());
        let mut pairs = Pairs::new();
        let mut skipped = 0;
        while pairs.len() < count {
            let at = pairs.len();
            let pair = if self.expected.len() > count {
                (at + skipped, at)
            } else {
                (at, at + skipped)
            };
            if self.of(pair.0, pair.1) == 0 {
                pairs.push(pair);
            } else if skipped < surplus {
                skipped += 1;
            } else {
                return None;
            }
        }
        Some(pairs)
    }

    fn in_order(&mut self) -> Pairs {
        align::in_order(
            self.expected.len(),
            self.written.len(),
            |expected, written| self.of(expected, written),
        )
    }

    /// Keeps the order, unless these pairs fit better.
    fn ordered_or(&mut self, free: Pairs) -> Pairs {
        let ordered = self.in_order();
        if self.total(&free) < self.total(&ordered) {
            free
        } else {
            ordered
        }
    }

    fn exact_pairs(&mut self) -> Pairs {
        let mut matrix = Vec::new();
        for expected in 0..self.expected.len() {
            matrix.push(
                (0..self.written.len())
                    .map(|written| self.of(expected, written))
                    .collect(),
            );
        }
        self.ordered_or(align::freely(&matrix))
    }

    fn indexed_pairs(&mut self, ordered: bool) -> Pairs {
        let index = ItemIndex::new(self.written);
        if !ordered && let Some(pairs) = index.match_all(self.expected) {
            return pairs;
        }
        let free = index.match_roughly(self.expected, |expected, written| {
            self.of(expected, written)
        });
        if self.expected.len().abs_diff(self.written.len()) <= MAX_SURPLUS {
            self.ordered_or(free)
        } else {
            free
        }
    }
}

impl Alignment {
    pub fn new(expected: &[ExpectedValue], ordered: bool, written: &[Value]) -> Self {
        let mut costs = Costs {
            expected,
            written,
            known: HashMap::new(),
        };
        let is_short = costs.is_short();
        let unchanged = if is_short && expected.len() != written.len() {
            None
        } else {
            costs.subsequence()
        };
        let pairs = match unchanged {
            Some(pairs) => pairs,
            None if is_short => costs.exact_pairs(),
            None => costs.indexed_pairs(ordered),
        };
        // An item that is wrong throughout says nothing about order.
        let alike = pairs
            .iter()
            .filter(|&&(at, written)| costs.of(at, written) < expected[at].size());
        let is_disordered = ordered && !alike.map(|(_, written)| written).is_sorted();
        Self {
            cost: costs.total(&pairs),
            pairs,
            is_disordered,
        }
    }

    /// What is wrong in the pairs, with the items that are missing, extra or out of order.
    pub fn distance(&self, expected: &[ExpectedValue], written: &[Value]) -> usize {
        let is_paired = |at: &usize| self.pairs.binary_search_by_key(at, |pair| pair.0).is_ok();
        let missing: usize = (0..expected.len())
            .filter(|at| !is_paired(at))
            .map(|at| expected[at].size())
            .sum();
        let extra = written.len() - self.pairs.len();
        self.cost + missing + extra + usize::from(self.is_disordered)
    }
}
