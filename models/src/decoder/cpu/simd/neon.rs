//! AArch64 with the dot-product extension, which every Jetson from Orin on has.

use std::arch::aarch64::*;
use std::arch::asm;
use std::ops::Range;

use half::{bf16, f16};

use super::{Bytes32, Quads, Simd, intrinsics};

const LANES: usize = 8;

type Floats = [float32x4_t; 2];
type Bytes = [uint8x16_t; 2];

#[derive(Clone, Copy, Debug)]
pub struct Neon(());

/// Adds to each lane its four weights times quad `QUAD` of `x`. The intrinsic is not yet stable.
#[inline]
#[target_feature(enable = "neon,dotprod")]
fn sdot<const QUAD: usize>(mut sum: int32x4_t, weights: uint8x16_t, x: int8x16_t) -> int32x4_t {
    // SAFETY: the instruction touches only these registers, and its feature is enabled above.
    unsafe {
        asm!(
            "sdot {sum:v}.4s, {weights:v}.16b, {x:v}.4b[{quad}]",
            sum = inout(vreg) sum, weights = in(vreg) weights, x = in(vreg) x, quad = const QUAD,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

impl Neon {
    pub fn detect() -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }

    intrinsics! {
        fn half_dot(self, sums: [int32x4_t; 2], weights: &[Bytes; 8], x: &[i8; 32], half: usize) -> [int32x4_t; 2] {
            let x = vld1q_s8(x[16 * half..][..16].as_ptr());
            let mut sums = sums;
            for (rows, sum) in sums.iter_mut().enumerate() {
                *sum = sdot::<0>(*sum, weights[4 * half][rows], x);
                *sum = sdot::<1>(*sum, weights[4 * half + 1][rows], x);
                *sum = sdot::<2>(*sum, weights[4 * half + 2][rows], x);
                *sum = sdot::<3>(*sum, weights[4 * half + 3][rows], x);
            }
            sums
        }
        fn floats(self, sums: [int32x4_t; 2]) -> Floats {
            [vcvtq_f32_s32(sums[0]), vcvtq_f32_s32(sums[1])]
        }
    }
}

impl Simd<LANES> for Neon {
    type Floats = Floats;
    type Bytes = Bytes;

    fn vectorize<T>(self, work: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "neon,dotprod")]
        fn compiled<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `self` comes from `detect`.
        unsafe { compiled(work) }
    }

    intrinsics! {
        fn splat(self, value: f32) -> Floats { [vdupq_n_f32(value); 2] }
        fn load(self, values: &[f32; LANES]) -> Floats {
            [vld1q_f32(values.as_ptr()), vld1q_f32(values[4..].as_ptr())]
        }
        fn load_f16(self, values: &[f16; LANES]) -> Floats {
            let (low, high): (float32x4_t, float32x4_t);
            asm!(
                "fcvtl {low:v}.4s, {halves:v}.4h",
                "fcvtl2 {high:v}.4s, {halves:v}.8h",
                halves = in(vreg) vld1q_u16(values.as_ptr().cast()),
                low = out(vreg) low, high = lateout(vreg) high,
                options(pure, nomem, nostack, preserves_flags),
            );
            [low, high]
        }
        fn load_bf16(self, values: &[bf16; LANES]) -> Floats {
            let halves = vld1q_u16(values.as_ptr().cast());
            let low = vshll_n_u16::<16>(vget_low_u16(halves));
            let high = vshll_high_n_u16::<16>(halves);
            [vreinterpretq_f32_u32(low), vreinterpretq_f32_u32(high)]
        }
        fn load_i8(self, values: &[i8; LANES]) -> Floats {
            let wide = vmovl_s8(vld1_s8(values.as_ptr()));
            self.floats([vmovl_s16(vget_low_s16(wide)), vmovl_high_s16(wide)])
        }
        fn store(self, values: Floats) -> [f32; LANES] {
            let mut out = [0.0; LANES];
            vst1q_f32(out.as_mut_ptr(), values[0]);
            vst1q_f32(out[4..].as_mut_ptr(), values[1]);
            out
        }
        fn add(self, a: Floats, b: Floats) -> Floats {
            [vaddq_f32(a[0], b[0]), vaddq_f32(a[1], b[1])]
        }
        fn mul(self, a: Floats, b: Floats) -> Floats {
            [vmulq_f32(a[0], b[0]), vmulq_f32(a[1], b[1])]
        }
        fn fma(self, a: Floats, b: Floats, c: Floats) -> Floats {
            [vfmaq_f32(c[0], a[0], b[0]), vfmaq_f32(c[1], a[1], b[1])]
        }

        fn bytes(self, quads: &Quads<LANES>) -> Bytes {
            [vld1q_u8(quads.as_ptr().cast()), vld1q_u8(quads[4..].as_ptr().cast())]
        }
        fn bits(self, bytes: Bytes, shift: u8, mask: u8) -> Bytes {
            let shift = vdupq_n_s8(-(shift as i8));
            let mask = vdupq_n_u8(mask);
            [vandq_u8(vshlq_u8(bytes[0], shift), mask), vandq_u8(vshlq_u8(bytes[1], shift), mask)]
        }
        fn join_bits(self, low: Bytes, high: Bytes, shift: u8) -> Bytes {
            let shift = vdupq_n_s8(shift as i8);
            [vorrq_u8(low[0], vshlq_u8(high[0], shift)), vorrq_u8(low[1], vshlq_u8(high[1], shift))]
        }

        fn look_up(self, table: &[i8; 16], bytes: Bytes) -> Bytes {
            let table = vld1q_u8(table.as_ptr().cast());
            [vqtbl1q_u8(table, bytes[0]), vqtbl1q_u8(table, bytes[1])]
        }

        fn dot_signed<const N: usize>(self, weights: &[Bytes; 8], x: &[Bytes32; N]) -> [Floats; N] {
            // The instruction takes signed bytes, and unsigned weights are all under 128.
            self.dot_unsigned::<7, N>(weights, x, 0..2)
        }
        fn dot_unsigned<const BITS: u32, const N: usize>(self, weights: &[Bytes; 8], x: &[Bytes32; N], halves: Range<usize>) -> [Floats; N] {
            let mut dots = [self.splat(0.0); N];
            for (dot, x) in dots.iter_mut().zip(x) {
                let mut sums = [vdupq_n_s32(0); 2];
                for half in halves.clone() {
                    sums = self.half_dot(sums, weights, &x.values, half);
                }
                *dot = self.floats(sums);
            }
            dots
        }
    }
}
