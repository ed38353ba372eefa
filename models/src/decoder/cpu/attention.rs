//! Attention over paged keys and values.
//!
//! A score sums over a head's dimensions in order, and an output sums over positions in order.
//! Queries that read the same page go through it together, whichever sequence they belong to;
//! a position that one of them cannot see has weight zero for it, which changes no bit.

use std::ops::Range;

use rayon::prelude::*;

use super::inputs::Rows;
use super::math::softmax;
use super::simd::{Element, Isa, Kernel, Simd};
use crate::arch::Heads;
use crate::decoder::primitives::Span;

/// Tokens in a page, and so the floats that one step of the inner loop reads.
pub const PAGE: usize = 32;
/// The vectors that a page's width takes at the most.
const VECTORS: usize = PAGE / 8;
/// Queries that fit in registers together.
const QUERY_TILE: usize = 3;
const MAX_QUERIES_IN_A_TASK: usize = 48;

#[derive(Clone)]
pub struct Page<E> {
    /// Indexed by head and dimension; each entry spans the page's tokens.
    keys: Vec<[E; PAGE]>,
    /// Indexed by head, run of 32 dimensions and token; each entry spans that run.
    values: Vec<[E; PAGE]>,
    dim: usize,
}

impl<E: Element> Page<E> {
    pub fn new(kv_heads: usize, dim: usize) -> Self {
        let zeros = |count| vec![[E::default(); PAGE]; count];
        Self {
            keys: zeros(kv_heads * dim),
            values: zeros(kv_heads * dim.next_multiple_of(PAGE)),
            dim,
        }
    }

    pub fn store(&mut self, token: usize, key: &[f32], value: &[f32]) {
        for (tokens, &key) in self.keys.iter_mut().zip(key) {
            tokens[token] = E::narrow(key);
        }
        let runs = value.chunks(self.dim).flat_map(|head| head.chunks(PAGE));
        for (tokens, run) in self.values.chunks_mut(PAGE).zip(runs) {
            for (stored, &value) in tokens[token].iter_mut().zip(run) {
                *stored = E::narrow(value);
            }
        }
    }
}

struct Query<'a, E> {
    /// Where this head starts among the query values, and in the output.
    offset: usize,
    span: &'a Span<'a, Page<E>>,
    visible: Range<usize>,
}

pub fn attend<E: Element>(isa: Isa, q: &Rows, spans: &[Span<Page<E>>], heads: &Heads) -> Rows {
    let group = heads.query / heads.kv;
    let mut queries = Vec::with_capacity(heads.query * q.count());
    for kv_head in 0..heads.kv {
        let tokens = spans
            .iter()
            .flat_map(|span| span.positions.clone().map(move |at| (span, at)));
        for (row, (span, position)) in tokens.enumerate() {
            queries.extend((kv_head * group..(kv_head + 1) * group).map(|head| Query {
                offset: row * q.width + head * heads.dim,
                span,
                visible: heads.first_visible(position)..position + 1,
            }));
        }
    }
    let size = queries
        .len()
        .div_ceil(rayon::current_num_threads())
        .min(MAX_QUERIES_IN_A_TASK);
    let tasks: Vec<Task<E>> = (queries.chunks(group * q.count()).enumerate())
        .flat_map(|(kv_head, queries)| {
            queries.chunks(size).map(move |queries| Task {
                q: &q.values,
                queries,
                kv_head,
                heads,
            })
        })
        .collect();
    let mixed: Vec<Vec<f32>> = tasks.into_par_iter().map(|task| isa.run(task)).collect();

    let mut out = vec![0.0; q.values.len()];
    let padded = heads.dim.next_multiple_of(PAGE);
    for (query, mixed) in queries
        .iter()
        .zip(mixed.iter().flat_map(|task| task.chunks(padded)))
    {
        out[query.offset..][..heads.dim].copy_from_slice(&mixed[..heads.dim]);
    }
    Rows::new(out, q.width)
}

/// Some of the queries that share one key head.
struct Task<'a, E> {
    q: &'a [f32],
    queries: &'a [Query<'a, E>],
    kv_head: usize,
    heads: &'a Heads,
}

/// Up to [`QUERY_TILE`] neighbouring queries on one page.
struct Visit<'a, E> {
    page: &'a Page<E>,
    /// The position of the page's first token.
    start: usize,
    /// The page's tokens that any of the queries can see.
    tokens: Range<usize>,
    queries: Range<usize>,
}

impl<'a, E> Task<'a, E> {
    fn visits(&self, positions: Range<usize>) -> Vec<Visit<'a, E>> {
        let mut visits: Vec<Visit<E>> = Vec::new();
        for start in positions.step_by(PAGE) {
            for (index, query) in self.queries.iter().enumerate() {
                let from = query.visible.start.max(start);
                let to = query.visible.end.min(start + PAGE);
                if from >= to {
                    continue;
                }
                let page = query.span.page(start / PAGE);
                let tokens = from - start..to - start;
                match visits.last_mut() {
                    Some(last)
                        if std::ptr::eq(last.page, page)
                            && last.queries.end == index
                            && last.queries.len() < QUERY_TILE =>
                    {
                        last.queries.end += 1;
                        last.tokens =
                            last.tokens.start.min(tokens.start)..last.tokens.end.max(tokens.end);
                    }
                    _ => visits.push(Visit {
                        page,
                        start,
                        tokens,
                        queries: index..index + 1,
                    }),
                }
            }
        }
        visits
    }
}

impl<E: Element> Kernel for Task<'_, E> {
    type Output = Vec<f32>;

    #[inline(always)]
    fn run<const L: usize, S: Simd<L>>(self, simd: S) -> Vec<f32> {
        let dim = self.heads.dim;
        let padded = self.heads.dim.next_multiple_of(PAGE);
        let visible = self.queries.iter().map(|query| &query.visible);
        let first = visible.clone().map(|range| range.start).min().unwrap_or(0) / PAGE * PAGE;
        let end = visible
            .map(|range| range.end)
            .max()
            .unwrap_or(0)
            .next_multiple_of(PAGE);
        let visits = self.visits(first..end);
        let width = end - first;

        let mut weights = vec![0.0; self.queries.len() * width];
        let mut factors: [&[f32]; QUERY_TILE] = [&[]; QUERY_TILE];
        for (index, visit) in visits.iter().enumerate() {
            for (factors, query) in factors.iter_mut().zip(&self.queries[visit.queries.clone()]) {
                *factors = &self.q[query.offset..];
            }
            let keys = &visit.page.keys[self.kv_head * dim..][..dim];
            let next =
                visits.get(index + 1).unwrap_or(visit).page.keys[self.kv_head * dim..].as_ptr();
            let out = &mut weights[visit.queries.start * width + visit.start - first..];
            Product {
                factors: &factors[..visit.queries.len()],
                rows: keys,
                next,
            }
            .add_to(simd, out, width);
        }

        for (query, weights) in self.queries.iter().zip(weights.chunks_mut(width)) {
            let from = query.visible.start - first;
            let to = query.visible.end - first;
            weights[..from].fill(0.0);
            softmax(&mut weights[from..to], self.heads.scale);
            weights[to..].fill(0.0);
        }

        let mut mixed = vec![0.0; self.queries.len() * padded];
        for (index, visit) in visits.iter().enumerate() {
            for (factors, query) in factors.iter_mut().zip(visit.queries.clone()) {
                *factors = &weights[query * width + visit.start - first + visit.tokens.start..];
            }
            for run in (0..padded).step_by(PAGE) {
                let at = self.kv_head * padded + run;
                let values = &visit.page.values[at..][visit.tokens.clone()];
                let next = visits.get(index + 1).unwrap_or(visit).page.values[at..].as_ptr();
                let out = &mut mixed[visit.queries.start * padded + run..];
                Product {
                    factors: &factors[..visit.queries.len()],
                    rows: values,
                    next,
                }
                .add_to(simd, out, padded);
            }
        }
        mixed
    }
}

/// For each list of factors, the sum of `factor[i] * rows[i]`.
struct Product<'a, E> {
    factors: &'a [&'a [f32]],
    rows: &'a [[E; PAGE]],
    /// The rows wanted after these. Pages are scattered, so the hardware cannot guess them.
    next: *const [E; PAGE],
}

impl<E: Element> Product<'_, E> {
    #[inline(always)]
    fn add_to<const L: usize, S: Simd<L>>(self, simd: S, out: &mut [f32], stride: usize) {
        match self.factors.len() {
            1 => self.add_exactly::<L, S, 1>(simd, out, stride),
            2 => self.add_exactly::<L, S, 2>(simd, out, stride),
            _ => self.add_exactly::<L, S, QUERY_TILE>(simd, out, stride),
        }
    }

    #[inline(always)]
    fn add_exactly<const L: usize, S: Simd<L>, const N: usize>(
        self,
        simd: S,
        out: &mut [f32],
        stride: usize,
    ) {
        let mut sums = [[simd.splat(0.0); VECTORS]; N];
        let mut factors: [&[f32]; N] = [&[]; N];
        for n in 0..N {
            factors[n] = &self.factors[n][..self.rows.len()];
            for (sum, start) in sums[n]
                .iter_mut()
                .zip(out[n * stride..][..PAGE].as_chunks().0)
            {
                *sum = simd.load(start);
            }
        }
        for (i, row) in self.rows.iter().enumerate() {
            simd.prefetch(self.next.wrapping_add(i).cast());
            for (vector, lanes) in row.as_chunks().0.iter().enumerate() {
                let lanes = E::load(simd, lanes);
                for n in 0..N {
                    sums[n][vector] = simd.fma(simd.splat(factors[n][i]), lanes, sums[n][vector]);
                }
            }
        }
        for n in 0..N {
            for (&sum, out) in sums[n]
                .iter()
                .zip(out[n * stride..][..PAGE].as_chunks_mut().0)
            {
                *out = simd.store(sum);
            }
        }
    }
}
