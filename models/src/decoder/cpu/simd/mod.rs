//! Eight or sixteen lanes of arithmetic, on each instruction set.
//!
//! Each lane accumulates a whole output, so no kernel sums across lanes in an order
//! that the hardware chooses. Integer dot products are exact and floats round as IEEE says, so
//! every instruction set gives the same bits.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

use std::ops::Range;

use bytemuck::Zeroable;
use half::{bf16, f16};

/// Four consecutive weights from each of `L` rows.
pub type Quads<const L: usize> = [[u8; 4]; L];

/// 32 activations as `scale * byte`, with the sums that undo the offsets of unsigned weights.
#[derive(Clone, Default)]
#[repr(C)]
pub struct Bytes32 {
    pub values: [i8; 32],
    pub scale: f32,
    pub minus_8_sum: f32,
    pub minus_32_half_sums: [f32; 2],
    pub minus_128_sum: i32,
}

/// A value of an implementing type proves that the CPU has its instructions. A vector has `L` lanes.
pub trait Simd<const L: usize>: Copy + Send + Sync + 'static {
    type Floats: Copy;
    type Bytes: Copy;

    /// Runs `work` with these instructions. It and all that it calls must be `#[inline(always)]`, or
    /// they are compiled without them.
    fn vectorize<T>(self, work: impl FnOnce() -> T) -> T;

    fn splat(self, value: f32) -> Self::Floats;
    fn load(self, values: &[f32; L]) -> Self::Floats;
    fn load_f16(self, values: &[f16; L]) -> Self::Floats;
    fn load_bf16(self, values: &[bf16; L]) -> Self::Floats;
    fn load_i8(self, values: &[i8; L]) -> Self::Floats;
    fn store(self, values: Self::Floats) -> [f32; L];
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`, rounded once.
    fn fma(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;

    fn bytes(self, quads: &Quads<L>) -> Self::Bytes;
    /// `(byte >> shift) & mask`, where the mask keeps no bit above the shifted byte.
    fn bits(self, bytes: Self::Bytes, shift: u8, mask: u8) -> Self::Bytes;
    /// `low | high << shift`, where no bit leaves its byte.
    fn join_bits(self, low: Self::Bytes, high: Self::Bytes, shift: u8) -> Self::Bytes;

    /// `table[byte]`, for bytes from 0 to 15.
    fn look_up(self, table: &[i8; 16], bytes: Self::Bytes) -> Self::Bytes;
    /// Signed weights in the form that [`Self::dot_signed`] takes.
    #[inline(always)]
    fn signed(self, weights: Self::Bytes) -> Self::Bytes {
        weights
    }

    /// Each row's dot product with each token's activations, for weights from [`Self::signed`]. No
    /// activation is -128.
    fn dot_signed<const N: usize>(
        self,
        weights: &[Self::Bytes; 8],
        x: &[Bytes32; N],
    ) -> [Self::Floats; N];
    /// The same for weights from 0 to `2^BITS - 1`, over one half of the 32 columns or both.
    fn dot_unsigned<const BITS: u32, const N: usize>(
        self,
        weights: &[Self::Bytes; 8],
        x: &[Bytes32; N],
        halves: Range<usize>,
    ) -> [Self::Floats; N];

    /// Hints that the memory at `address`, which need not be valid, is wanted soon.
    fn prefetch(self, _address: *const u8) {}
}

/// Work to compile once for each instruction set. `run` is as the work of [`Simd::vectorize`].
pub trait Kernel {
    type Output;
    fn run<const L: usize, S: Simd<L>>(self, simd: S) -> Self::Output;
}

fn run_on<const L: usize, K: Kernel>(simd: impl Simd<L>, kernel: K) -> K::Output {
    simd.vectorize(
        #[inline(always)]
        || kernel.run(simd),
    )
}

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub enum Isa {
    Portable,
    /// The tiles of AVX-512, for tests on a CPU that lacks it.
    #[cfg(test)]
    PortableWide,
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon),
}

impl Isa {
    /// The best first.
    pub fn available() -> impl Iterator<Item = Self> {
        let detected = [
            #[cfg(target_arch = "x86_64")]
            avx512::Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            neon::Neon::detect().map(Self::Neon),
            Some(Self::Portable),
            #[cfg(test)]
            Some(Self::PortableWide),
        ];
        detected.into_iter().flatten()
    }

    pub fn best() -> Self {
        Self::available().next().unwrap_or(Self::Portable)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            #[cfg(test)]
            Self::PortableWide => "portable, with 16 lanes",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "AVX-512 and VNNI",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "NEON",
        }
    }

    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        match self {
            Self::Portable => run_on(portable::Portable::<8>, kernel),
            #[cfg(test)]
            Self::PortableWide => run_on(portable::Portable::<16>, kernel),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(avx2) => run_on(avx2, kernel),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(avx512) => run_on(avx512, kernel),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(neon) => run_on(neon, kernel),
        }
    }
}

/// A float type that weights or cached keys are stored in.
pub trait Element: Copy + Default + Zeroable + Send + Sync + 'static {
    fn narrow(value: f32) -> Self;
    fn from_le(bytes: &[u8]) -> Self;
    fn load<const L: usize, S: Simd<L>>(simd: S, values: &[Self; L]) -> S::Floats;
}

macro_rules! element {
    ($type:ty, $narrow:expr, $load:ident) => {
        impl Element for $type {
            #[inline(always)]
            fn narrow(value: f32) -> Self {
                $narrow(value)
            }
            #[inline(always)]
            fn from_le(bytes: &[u8]) -> Self {
                Self::from_le_bytes(std::array::from_fn(|i| bytes[i]))
            }
            #[inline(always)]
            fn load<const L: usize, S: Simd<L>>(simd: S, values: &[Self; L]) -> S::Floats {
                simd.$load(values)
            }
        }
    };
}
element!(f32, std::convert::identity, load);
element!(f16, f16::from_f32, load_f16);
element!(bf16, bf16::from_f32, load_bf16);

/// Implements [`Simd`] methods whose bodies are intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident$(<$(const $parameter:ident: $kind:ty),*>)?($self:ident, $($argument:ident: $type:ty),*) -> $output:ty $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe, reason = "a few bodies only call the other methods")]
        fn $name$(<$(const $parameter: $kind),*>)?($self, $($argument: $type),*) -> $output {
            // SAFETY: `self` exists only after its instructions were detected, and each load or
            // store stays within the fixed-size array that it is given.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use intrinsics;
