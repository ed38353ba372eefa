//! A run of 32 unpacked weights from each of a tile's rows, and the sum that each kind of run adds.
//!
//! These few formulas define the bits of every quantised product, on the GPU too.

use super::simd::{Bytes32, Simd};

/// Tokens whose dot products are interleaved. One token's instructions each wait for the one before,
/// which leaves the processor idle; the sums of more than four would not fit in registers.
const TOKEN_TILE: usize = 4;

pub trait Run<const L: usize, S: Simd<L>> {
    fn add<const N: usize>(&self, simd: S, x: &[Bytes32; N], sums: &mut [S::Floats; N]);

    /// `x` has the run's activations for each of the `sums`, and may go on beyond that.
    #[inline(always)]
    fn add_to_all(&self, simd: S, x: &[Bytes32], sums: &mut [S::Floats]) {
        let (x, other_x) = x[..sums.len()].as_chunks::<TOKEN_TILE>();
        let (sums, other_sums) = sums.as_chunks_mut::<TOKEN_TILE>();
        for (x, sums) in x.iter().zip(sums) {
            self.add(simd, x, sums);
        }
        for (x, sum) in other_x.iter().zip(other_sums) {
            self.add(simd, std::array::from_ref(x), std::array::from_mut(sum));
        }
    }
}

/// Weights `scale * (nibble - 8)`.
pub struct Centred<const L: usize, S: Simd<L>> {
    pub weights: [S::Bytes; 8],
    pub scale: S::Floats,
}

impl<const L: usize, S: Simd<L>> Run<L, S> for Centred<L, S> {
    #[inline(always)]
    fn add<const N: usize>(&self, simd: S, x: &[Bytes32; N], sums: &mut [S::Floats; N]) {
        let dots = simd.dot_unsigned::<4, N>(&self.weights, x, 0..2);
        for ((&dot, x), sum) in dots.iter().zip(x).zip(sums) {
            let centred = simd.fma(dot, simd.splat(x.scale), simd.splat(x.minus_8_sum));
            *sum = simd.fma(centred, self.scale, *sum);
        }
    }
}

/// Weights `scale * byte`, with the bytes from [`Simd::signed`].
pub struct Signed<const L: usize, S: Simd<L>> {
    pub weights: [S::Bytes; 8],
    pub scale: S::Floats,
}

impl<const L: usize, S: Simd<L>> Run<L, S> for Signed<L, S> {
    #[inline(always)]
    fn add<const N: usize>(&self, simd: S, x: &[Bytes32; N], sums: &mut [S::Floats; N]) {
        let dots = simd.dot_signed(&self.weights, x);
        for ((&dot, x), sum) in dots.iter().zip(x).zip(sums) {
            *sum = simd.fma(simd.mul(dot, simd.splat(x.scale)), self.scale, *sum);
        }
    }
}

/// Weights `scale * q - 8 * eighth`, where `q` has so many bits.
pub struct WithMin<const BITS: u32, const L: usize, S: Simd<L>> {
    pub weights: [S::Bytes; 8],
    pub scale: S::Floats,
    pub eighth: S::Floats,
}

impl<const BITS: u32, const L: usize, S: Simd<L>> Run<L, S> for WithMin<BITS, L, S> {
    #[inline(always)]
    fn add<const N: usize>(&self, simd: S, x: &[Bytes32; N], sums: &mut [S::Floats; N]) {
        let dots = simd.dot_unsigned::<BITS, N>(&self.weights, x, 0..2);
        for ((&dot, x), sum) in dots.iter().zip(x).zip(sums) {
            let with_min = simd.fma(simd.splat(x.minus_8_sum), self.eighth, *sum);
            *sum = simd.fma(simd.mul(dot, simd.splat(x.scale)), self.scale, with_min);
        }
    }
}

/// Weights `scale * (six_bits - 32)`, with a scale for each half of the run.
pub struct CentredHalves<const L: usize, S: Simd<L>> {
    pub weights: [S::Bytes; 8],
    pub scales: [S::Floats; 2],
}

impl<const L: usize, S: Simd<L>> CentredHalves<L, S> {
    #[inline(always)]
    fn add_half<const N: usize>(
        &self,
        simd: S,
        half: usize,
        x: &[Bytes32; N],
        sums: &mut [S::Floats; N],
    ) {
        let dots = simd.dot_unsigned::<6, N>(&self.weights, x, half..half + 1);
        for ((&dot, x), sum) in dots.iter().zip(x).zip(sums) {
            let offset = simd.splat(x.minus_32_half_sums[half]);
            let centred = simd.fma(dot, simd.splat(x.scale), offset);
            *sum = simd.fma(centred, self.scales[half], *sum);
        }
    }
}

impl<const L: usize, S: Simd<L>> Run<L, S> for CentredHalves<L, S> {
    #[inline(always)]
    fn add<const N: usize>(&self, simd: S, x: &[Bytes32; N], sums: &mut [S::Floats; N]) {
        self.add_half(simd, 0, x, sums);
        self.add_half(simd, 1, x, sums);
    }
}

/// Weights `scale * q - 32 * offset`, where `q` has up to four bits. Each half of the run has its own
/// scale and offset.
pub struct HalvesWithMin<const L: usize, S: Simd<L>> {
    pub weights: [S::Bytes; 8],
    pub factors: [[S::Floats; 2]; 2],
}

impl<const L: usize, S: Simd<L>> Run<L, S> for HalvesWithMin<L, S> {
    #[inline(always)]
    fn add<const N: usize>(&self, simd: S, x: &[Bytes32; N], sums: &mut [S::Floats; N]) {
        for (half, &[scale, offset]) in self.factors.iter().enumerate() {
            let dots = simd.dot_unsigned::<4, N>(&self.weights, x, half..half + 1);
            for ((&dot, x), sum) in dots.iter().zip(x).zip(&mut *sums) {
                let with_min = simd.fma(simd.splat(x.minus_32_half_sums[half]), offset, *sum);
                *sum = simd.fma(simd.mul(dot, simd.splat(x.scale)), scale, with_min);
            }
        }
    }
}
