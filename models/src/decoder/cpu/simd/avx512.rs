//! x86-64 with AVX-512 and its byte dot products (VNNI): Intel from Cascade Lake on, and AMD from Zen 4.

use std::arch::x86_64::*;
use std::ops::Range;

use half::{bf16, f16};

use super::{Bytes32, Quads, Simd, intrinsics};

const LANES: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        present.then_some(Self(()))
    }

    intrinsics! {
        fn dot<const N: usize>(self, starts: [__m512i; N], weights: &[__m512i; 8], x: &[Bytes32; N], quads: Range<usize>) -> [__m512; N] {
            let mut sums = starts;
            for index in quads {
                for (sum, x) in sums.iter_mut().zip(x) {
                    let quad = x.values[4 * index..][..4].as_ptr().cast::<i32>().read_unaligned();
                    *sum = _mm512_dpbusd_epi32(*sum, weights[index], _mm512_set1_epi32(quad));
                }
            }
            let mut floats = [_mm512_setzero_ps(); N];
            for (float, &sum) in floats.iter_mut().zip(&sums) {
                *float = _mm512_cvtepi32_ps(sum);
            }
            floats
        }
    }
}

impl Simd<LANES> for Avx512 {
    type Floats = __m512;
    type Bytes = __m512i;

    fn vectorize<T>(self, work: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn compiled<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `self` comes from `detect`.
        unsafe { compiled(work) }
    }

    intrinsics! {
        fn splat(self, value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn load(self, values: &[f32; LANES]) -> __m512 { _mm512_loadu_ps(values.as_ptr()) }
        fn load_f16(self, values: &[f16; LANES]) -> __m512 {
            _mm512_cvtph_ps(_mm256_loadu_si256(values.as_ptr().cast()))
        }
        fn load_bf16(self, values: &[bf16; LANES]) -> __m512 {
            let wide = _mm512_cvtepu16_epi32(_mm256_loadu_si256(values.as_ptr().cast()));
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(wide))
        }
        fn load_i8(self, values: &[i8; LANES]) -> __m512 {
            _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(values.as_ptr().cast())))
        }
        fn store(self, values: __m512) -> [f32; LANES] {
            let mut out = [0.0; LANES];
            _mm512_storeu_ps(out.as_mut_ptr(), values);
            out
        }
        fn add(self, a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn mul(self, a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn fma(self, a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }

        fn bytes(self, quads: &Quads<LANES>) -> __m512i { _mm512_loadu_si512(quads.as_ptr().cast()) }
        fn bits(self, bytes: __m512i, shift: u8, mask: u8) -> __m512i {
            let shifted = _mm512_srl_epi16(bytes, _mm_cvtsi32_si128(shift.into()));
            _mm512_and_si512(shifted, _mm512_set1_epi8(mask as i8))
        }
        fn join_bits(self, low: __m512i, high: __m512i, shift: u8) -> __m512i {
            _mm512_or_si512(low, _mm512_sll_epi16(high, _mm_cvtsi32_si128(shift.into())))
        }

        fn look_up(self, table: &[i8; 16], bytes: __m512i) -> __m512i {
            let table = _mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast()));
            _mm512_shuffle_epi8(table, bytes)
        }
        fn signed(self, weights: __m512i) -> __m512i {
            // VNNI wants one side unsigned, so each weight gains 128, which `dot_signed` takes back.
            _mm512_xor_si512(weights, _mm512_set1_epi8(i8::MIN))
        }

        fn dot_signed<const N: usize>(self, weights: &[__m512i; 8], x: &[Bytes32; N]) -> [__m512; N] {
            let mut starts = [_mm512_setzero_si512(); N];
            for (start, x) in starts.iter_mut().zip(x) {
                *start = _mm512_set1_epi32(x.minus_128_sum);
            }
            self.dot(starts, weights, x, 0..8)
        }
        fn dot_unsigned<const BITS: u32, const N: usize>(self, weights: &[__m512i; 8], x: &[Bytes32; N], halves: Range<usize>) -> [__m512; N] {
            self.dot([_mm512_setzero_si512(); N], weights, x, 4 * halves.start..4 * halves.end)
        }

        fn prefetch(self, address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}
