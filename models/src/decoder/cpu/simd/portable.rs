//! Plain Rust, for other CPUs, and the definition that the vector versions are tested against.

use std::array::from_fn;
use std::ops::Range;

use half::{bf16, f16};

use super::{LANES, Quads, Simd};

type Floats = [f32; LANES];

#[derive(Clone, Copy)]
pub struct Portable;

fn dot(weights: &[Quads; 8], x: &[i8; 32], columns: Range<usize>) -> Floats {
    from_fn(|row| {
        let product = |i: usize| i32::from(weights[i / 4][4 * row + i % 4] as i8) * i32::from(x[i]);
        columns.clone().map(product).sum::<i32>() as f32
    })
}

impl Simd for Portable {
    type Floats = Floats;
    type Bytes = Quads;

    fn splat(self, value: f32) -> Floats {
        [value; LANES]
    }
    fn load(self, values: &Floats) -> Floats {
        *values
    }
    fn load_f16(self, values: &[f16; LANES]) -> Floats {
        values.map(f32::from)
    }
    fn load_bf16(self, values: &[bf16; LANES]) -> Floats {
        values.map(f32::from)
    }
    fn load_i8(self, values: &[i8; LANES]) -> Floats {
        values.map(f32::from)
    }
    fn store(self, values: Floats) -> Floats {
        values
    }
    fn add(self, a: Floats, b: Floats) -> Floats {
        from_fn(|i| a[i] + b[i])
    }
    fn mul(self, a: Floats, b: Floats) -> Floats {
        from_fn(|i| a[i] * b[i])
    }
    fn fma(self, a: Floats, b: Floats, c: Floats) -> Floats {
        from_fn(|i| a[i].mul_add(b[i], c[i]))
    }

    fn bytes(self, quads: &Quads) -> Quads {
        *quads
    }
    fn bits(self, bytes: Quads, shift: u8, mask: u8) -> Quads {
        bytes.map(|byte| (byte >> shift) & mask)
    }
    fn join_bits(self, low: Quads, high: Quads, shift: u8) -> Quads {
        from_fn(|i| low[i] | high[i] << shift)
    }

    fn look_up(self, table: &[i8; 16], bytes: Quads) -> Quads {
        bytes.map(|byte| table[usize::from(byte)] as u8)
    }

    fn dot_i8(self, weights: &[Quads; 8], x: &[i8; 32], _: i32) -> Floats {
        dot(weights, x, 0..32)
    }
    fn dot_u4(self, weights: &[Quads; 8], x: &[i8; 32]) -> Floats {
        dot(weights, x, 0..32)
    }
    fn dot_u5(self, weights: &[Quads; 8], x: &[i8; 32]) -> Floats {
        dot(weights, x, 0..32)
    }
    fn dot_u6(self, weights: &[Quads; 8], x: &[i8; 32]) -> [Floats; 2] {
        [dot(weights, x, 0..16), dot(weights, x, 16..32)]
    }
}
