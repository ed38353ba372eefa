//! x86-64 with AVX2, FMA and F16C.

use std::arch::asm;
use std::arch::x86_64::*;
use std::ops::Range;

use half::{bf16, f16};

use super::{Bytes32, Quads, Simd, intrinsics};

const LANES: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Avx2(());

/// Does nothing, but hides the value from the compiler. It would otherwise reorder the additions into
/// these sums, and then run out of registers.
#[inline]
#[target_feature(enable = "avx2")]
fn pinned(mut sum: __m256i) -> __m256i {
    // SAFETY: there is no instruction, only a comment.
    unsafe { asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        present.then_some(Self(()))
    }

    intrinsics! {
        fn quad(self, x: &Bytes32, index: usize) -> __m256i {
            _mm256_set1_epi32(x.values[4 * index..][..4].as_ptr().cast::<i32>().read_unaligned())
        }
        fn widen(self, pairs: __m256i) -> __m256i {
            _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))
        }
        fn short_sums<const N: usize>(self, weights: &[__m256i; 8], x: &[Bytes32; N], quads: Range<usize>) -> [__m256i; N] {
            let mut sums = [_mm256_setzero_si256(); N];
            for index in quads {
                for (sum, x) in sums.iter_mut().zip(x) {
                    let pairs = _mm256_maddubs_epi16(weights[index], self.quad(x, index));
                    *sum = pinned(_mm256_add_epi16(*sum, pairs));
                }
            }
            sums
        }
        fn floats<const N: usize>(self, sums: [__m256i; N]) -> [__m256; N] {
            let mut floats = [_mm256_setzero_ps(); N];
            for (float, &sum) in floats.iter_mut().zip(&sums) {
                *float = _mm256_cvtepi32_ps(sum);
            }
            floats
        }
    }
}

impl Simd<LANES> for Avx2 {
    type Floats = __m256;
    type Bytes = __m256i;

    fn vectorize<T>(self, work: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn compiled<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `self` comes from `detect`.
        unsafe { compiled(work) }
    }

    intrinsics! {
        fn splat(self, value: f32) -> __m256 { _mm256_set1_ps(value) }
        fn load(self, values: &[f32; LANES]) -> __m256 { _mm256_loadu_ps(values.as_ptr()) }
        fn load_f16(self, values: &[f16; LANES]) -> __m256 {
            _mm256_cvtph_ps(_mm_loadu_si128(values.as_ptr().cast()))
        }
        fn load_bf16(self, values: &[bf16; LANES]) -> __m256 {
            let wide = _mm256_cvtepu16_epi32(_mm_loadu_si128(values.as_ptr().cast()));
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(wide))
        }
        fn load_i8(self, values: &[i8; LANES]) -> __m256 {
            _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(values.as_ptr().cast())))
        }
        fn store(self, values: __m256) -> [f32; LANES] {
            let mut out = [0.0; LANES];
            _mm256_storeu_ps(out.as_mut_ptr(), values);
            out
        }
        fn add(self, a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
        fn mul(self, a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn fma(self, a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_fmadd_ps(a, b, c) }

        fn bytes(self, quads: &Quads<LANES>) -> __m256i { _mm256_loadu_si256(quads.as_ptr().cast()) }
        fn bits(self, bytes: __m256i, shift: u8, mask: u8) -> __m256i {
            let shifted = _mm256_srl_epi16(bytes, _mm_cvtsi32_si128(shift.into()));
            _mm256_and_si256(shifted, _mm256_set1_epi8(mask as i8))
        }
        fn join_bits(self, low: __m256i, high: __m256i, shift: u8) -> __m256i {
            _mm256_or_si256(low, _mm256_sll_epi16(high, _mm_cvtsi32_si128(shift.into())))
        }

        fn look_up(self, table: &[i8; 16], bytes: __m256i) -> __m256i {
            let table = _mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast()));
            _mm256_shuffle_epi8(table, bytes)
        }

        fn dot_signed<const N: usize>(self, weights: &[__m256i; 8], x: &[Bytes32; N]) -> [__m256; N] {
            let mut sums = [_mm256_setzero_si256(); N];
            for (index, &weight) in weights.iter().enumerate() {
                for (sum, x) in sums.iter_mut().zip(x) {
                    // The multiply wants one side unsigned, so the weight's sign moves onto x.
                    let signed_x = _mm256_sign_epi8(self.quad(x, index), weight);
                    let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weight), signed_x);
                    *sum = pinned(_mm256_add_epi32(*sum, self.widen(pairs)));
                }
            }
            self.floats(sums)
        }
        fn dot_unsigned<const BITS: u32, const N: usize>(self, weights: &[__m256i; 8], x: &[Bytes32; N], halves: Range<usize>) -> [__m256; N] {
            // So many pairs of products of up to `(2^BITS - 1) * 127` fit in 16 bits.
            let at_once = (128 >> BITS).min(4 * halves.len());
            let mut sums = [_mm256_setzero_si256(); N];
            for part in 0..4 * halves.len() / at_once {
                let first = 4 * halves.start + part * at_once;
                let short_sums = self.short_sums(weights, x, first..first + at_once);
                for (sum, &short_sum) in sums.iter_mut().zip(&short_sums) {
                    *sum = _mm256_add_epi32(*sum, self.widen(short_sum));
                }
            }
            self.floats(sums)
        }

        fn prefetch(self, address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}
