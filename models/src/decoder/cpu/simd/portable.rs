//! Plain Rust, for other CPUs, and the definition that the vector versions are tested against.

use std::array::from_fn;
use std::ops::Range;

use half::{bf16, f16};

use super::{Bytes32, Quads, Simd};

type Floats<const L: usize> = [f32; L];

/// `L` is the number of lanes, which changes no result.
#[derive(Clone, Copy)]
pub struct Portable<const L: usize>;

fn dot<const L: usize>(weights: &[Quads<L>; 8], x: &[i8; 32], columns: Range<usize>) -> Floats<L> {
    from_fn(|row| {
        let product = |i: usize| i32::from(weights[i / 4][row][i % 4] as i8) * i32::from(x[i]);
        columns.clone().map(product).sum::<i32>() as f32
    })
}

impl<const L: usize> Simd<L> for Portable<L> {
    type Floats = Floats<L>;
    type Bytes = Quads<L>;

    fn vectorize<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }

    fn splat(self, value: f32) -> Floats<L> {
        [value; L]
    }
    fn load(self, values: &Floats<L>) -> Floats<L> {
        *values
    }
    fn load_f16(self, values: &[f16; L]) -> Floats<L> {
        values.map(f32::from)
    }
    fn load_bf16(self, values: &[bf16; L]) -> Floats<L> {
        values.map(f32::from)
    }
    fn load_i8(self, values: &[i8; L]) -> Floats<L> {
        values.map(f32::from)
    }
    fn store(self, values: Floats<L>) -> Floats<L> {
        values
    }
    fn add(self, a: Floats<L>, b: Floats<L>) -> Floats<L> {
        from_fn(|i| a[i] + b[i])
    }
    fn mul(self, a: Floats<L>, b: Floats<L>) -> Floats<L> {
        from_fn(|i| a[i] * b[i])
    }
    fn fma(self, a: Floats<L>, b: Floats<L>, c: Floats<L>) -> Floats<L> {
        from_fn(|i| a[i].mul_add(b[i], c[i]))
    }

    fn bytes(self, quads: &Quads<L>) -> Quads<L> {
        *quads
    }
    fn bits(self, bytes: Quads<L>, shift: u8, mask: u8) -> Quads<L> {
        bytes.map(|quad| quad.map(|byte| (byte >> shift) & mask))
    }
    fn join_bits(self, low: Quads<L>, high: Quads<L>, shift: u8) -> Quads<L> {
        from_fn(|row| from_fn(|i| low[row][i] | high[row][i] << shift))
    }

    fn look_up(self, table: &[i8; 16], bytes: Quads<L>) -> Quads<L> {
        bytes.map(|quad| quad.map(|byte| table[usize::from(byte)] as u8))
    }

    fn dot_signed<const N: usize>(
        self,
        weights: &[Quads<L>; 8],
        x: &[Bytes32; N],
    ) -> [Floats<L>; N] {
        x.each_ref().map(|x| dot(weights, &x.values, 0..32))
    }
    fn dot_unsigned<const BITS: u32, const N: usize>(
        self,
        weights: &[Quads<L>; 8],
        x: &[Bytes32; N],
        halves: Range<usize>,
    ) -> [Floats<L>; N] {
        x.each_ref()
            .map(|x| dot(weights, &x.values, 16 * halves.start..16 * halves.end))
    }
}
