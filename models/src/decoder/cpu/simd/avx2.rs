//! x86-64 with AVX2, FMA and F16C, and with AVX-512's VNNI, at 256 bits, where it has that.

use std::arch::x86_64::*;

use half::{bf16, f16};

use super::{Kernel, LANES, Quads, Simd, intrinsics};

#[derive(Clone, Copy, Debug)]
pub struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        let has_vnni =
            is_x86_feature_detected!("avx512vnni") && is_x86_feature_detected!("avx512vl");
        (present && (has_vnni || !VNNI)).then_some(Self(()))
    }

    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn without_vnni<K: Kernel>(kernel: K) -> K::Output {
            kernel.run(Avx2::<false>(()))
        }
        #[target_feature(enable = "avx2,fma,f16c,avx512vnni,avx512vl")]
        fn with_vnni<K: Kernel>(kernel: K) -> K::Output {
            kernel.run(Avx2::<true>(()))
        }
        // SAFETY: `self` comes from `detect`.
        unsafe {
            if VNNI {
                with_vnni(kernel)
            } else {
                without_vnni(kernel)
            }
        }
    }

    intrinsics! {
        fn quad(self, x: &[i8; 32], index: usize) -> __m256i {
            _mm256_set1_epi32(x[4 * index..][..4].as_ptr().cast::<i32>().read_unaligned())
        }
        fn pairs(self, weights: &[__m256i; 8], x: &[i8; 32], index: usize) -> __m256i {
            _mm256_maddubs_epi16(weights[index], self.quad(x, index))
        }
        fn two_pairs(self, weights: &[__m256i; 8], x: &[i8; 32], first: usize) -> __m256i {
            _mm256_add_epi16(self.pairs(weights, x, first), self.pairs(weights, x, first + 1))
        }
        fn widen(self, pairs: __m256i) -> __m256i {
            _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))
        }
        fn half_dot_vnni(self, start: __m256i, weights: &[__m256i; 8], x: &[i8; 32], first: usize) -> __m256i {
            let mut sum = start;
            for (index, &weight) in weights.iter().enumerate().skip(first).take(4) {
                sum = _mm256_dpbusd_epi32(sum, weight, self.quad(x, index));
            }
            sum
        }
        fn dot_vnni(self, start: i32, weights: &[__m256i; 8], x: &[i8; 32]) -> __m256 {
            // Two chains, since each instruction waits for the one before it.
            let front = self.half_dot_vnni(_mm256_set1_epi32(start), weights, x, 0);
            let back = self.half_dot_vnni(_mm256_setzero_si256(), weights, x, 4);
            _mm256_cvtepi32_ps(_mm256_add_epi32(front, back))
        }
        fn half_dot_u6(self, weights: &[__m256i; 8], x: &[i8; 32], first: usize) -> __m256 {
            if VNNI {
                return _mm256_cvtepi32_ps(self.half_dot_vnni(_mm256_setzero_si256(), weights, x, first));
            }
            // Only four products of up to 63 * 127 fit in 16 bits.
            let front = self.widen(self.two_pairs(weights, x, first));
            let back = self.widen(self.two_pairs(weights, x, first + 2));
            _mm256_cvtepi32_ps(_mm256_add_epi32(front, back))
        }
    }
}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type Floats = __m256;
    type Bytes = __m256i;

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

        fn bytes(self, quads: &Quads) -> __m256i { _mm256_loadu_si256(quads.as_ptr().cast()) }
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
        fn signed(self, weights: __m256i) -> __m256i {
            // VNNI wants one side unsigned, so each weight gains 128, which `dot_i8` takes back.
            if VNNI { _mm256_xor_si256(weights, _mm256_set1_epi8(i8::MIN)) } else { weights }
        }

        fn dot_i8(self, weights: &[__m256i; 8], x: &[i8; 32], minus_128_sum: i32) -> __m256 {
            if VNNI {
                return self.dot_vnni(minus_128_sum, weights, x);
            }
            let mut sum = _mm256_setzero_si256();
            for (index, &weight) in weights.iter().enumerate() {
                // The multiply wants one side unsigned, so the weight's sign moves onto x.
                let signed_x = _mm256_sign_epi8(self.quad(x, index), weight);
                let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weight), signed_x);
                sum = _mm256_add_epi32(sum, self.widen(pairs));
            }
            _mm256_cvtepi32_ps(sum)
        }
        fn dot_u4(self, weights: &[__m256i; 8], x: &[i8; 32]) -> __m256 {
            if VNNI {
                return self.dot_vnni(0, weights, x);
            }
            // Sixteen products of up to 15 * 127 fit in 16 bits.
            let front = _mm256_add_epi16(self.two_pairs(weights, x, 0), self.two_pairs(weights, x, 2));
            let back = _mm256_add_epi16(self.two_pairs(weights, x, 4), self.two_pairs(weights, x, 6));
            _mm256_cvtepi32_ps(self.widen(_mm256_add_epi16(front, back)))
        }
        fn dot_u5(self, weights: &[__m256i; 8], x: &[i8; 32]) -> __m256 {
            if VNNI {
                return self.dot_vnni(0, weights, x);
            }
            // Eight products of up to 31 * 127 fit in 16 bits.
            let front = _mm256_add_epi16(self.two_pairs(weights, x, 0), self.two_pairs(weights, x, 2));
            let back = _mm256_add_epi16(self.two_pairs(weights, x, 4), self.two_pairs(weights, x, 6));
            _mm256_cvtepi32_ps(_mm256_add_epi32(self.widen(front), self.widen(back)))
        }
        fn dot_u6(self, weights: &[__m256i; 8], x: &[i8; 32]) -> [__m256; 2] {
            [self.half_dot_u6(weights, x, 0), self.half_dot_u6(weights, x, 4)]
        }

        fn prefetch(self, address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}
