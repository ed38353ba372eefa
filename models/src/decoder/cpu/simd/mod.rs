//! Eight lanes of arithmetic, on each instruction set.
//!
//! Each lane accumulates a whole output, so no kernel sums across lanes in an order
//! that the hardware chooses. Integer dot products are exact and floats round as IEEE says, so
//! every instruction set gives the same bits.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

use half::{bf16, f16};

pub const LANES: usize = 8;

/// Four consecutive weights from each of eight rows.
pub type Quads = [u8; 4 * LANES];

/// A value of an implementing type proves that the CPU has its instructions.
pub trait Simd: Copy {
    type Floats: Copy;
    type Bytes: Copy;

    fn splat(self, value: f32) -> Self::Floats;
    fn load(self, values: &[f32; LANES]) -> Self::Floats;
    fn load_f16(self, values: &[f16; LANES]) -> Self::Floats;
    fn load_bf16(self, values: &[bf16; LANES]) -> Self::Floats;
    fn load_i8(self, values: &[i8; LANES]) -> Self::Floats;
    fn store(self, values: Self::Floats) -> [f32; LANES];
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`, rounded once.
    fn fma(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;

    fn bytes(self, quads: &Quads) -> Self::Bytes;
    /// `(byte >> shift) & mask`, where the mask keeps no bit above the shifted byte.
    fn bits(self, bytes: Self::Bytes, shift: u8, mask: u8) -> Self::Bytes;
    /// `low | high << shift`, where no bit leaves its byte.
    fn join_bits(self, low: Self::Bytes, high: Self::Bytes, shift: u8) -> Self::Bytes;

    /// `table[byte]`, for bytes from 0 to 15.
    fn look_up(self, table: &[i8; 16], bytes: Self::Bytes) -> Self::Bytes;
    /// Signed weights in the form that [`Self::dot_i8`] takes.
    #[inline(always)]
    fn signed(self, weights: Self::Bytes) -> Self::Bytes {
        weights
    }

    /// Each row's dot product with `x`, for weights from [`Self::signed`]. `x` never holds -128,
    /// and `minus_128_sum` is its sum times -128.
    fn dot_i8(self, weights: &[Self::Bytes; 8], x: &[i8; 32], minus_128_sum: i32) -> Self::Floats;
    /// The same for weights from 0 to 15.
    fn dot_u4(self, weights: &[Self::Bytes; 8], x: &[i8; 32]) -> Self::Floats;
    /// The same for weights from 0 to 31.
    fn dot_u5(self, weights: &[Self::Bytes; 8], x: &[i8; 32]) -> Self::Floats;
    /// The same for weights from 0 to 63, with the two halves of `x` summed apart.
    fn dot_u6(self, weights: &[Self::Bytes; 8], x: &[i8; 32]) -> [Self::Floats; 2];

    /// Hints that the memory at `address`, which need not be valid, is wanted soon.
    fn prefetch(self, _address: *const u8) {}
}

/// Work to compile once for each instruction set. `run` and all it calls must be
/// `#[inline(always)]`, or they are compiled without those instructions.
pub trait Kernel {
    type Output;
    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub enum Isa {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2<false>),
    #[cfg(target_arch = "x86_64")]
    Avx2Vnni(avx2::Avx2<true>),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon),
}

impl Isa {
    /// The best first.
    pub fn available() -> impl Iterator<Item = Self> {
        let detected = [
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(Self::Avx2Vnni),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            neon::Neon::detect().map(Self::Neon),
            Some(Self::Portable),
        ];
        detected.into_iter().flatten()
    }

    pub fn best() -> Self {
        Self::available().next().unwrap_or(Self::Portable)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2Vnni(_) => "AVX2 and VNNI",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "NEON",
        }
    }

    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        match self {
            Self::Portable => kernel.run(portable::Portable),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(avx2) => avx2.run(kernel),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2Vnni(vnni) => vnni.run(kernel),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(neon) => neon.run(kernel),
        }
    }
}

/// A float type that weights or cached keys are stored in.
pub trait Element: Copy + Default + Send + Sync + 'static {
    fn narrow(value: f32) -> Self;
    fn from_le(bytes: &[u8]) -> Self;
    fn load<S: Simd>(simd: S, values: &[Self; LANES]) -> S::Floats;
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
            fn load<S: Simd>(simd: S, values: &[Self; LANES]) -> S::Floats {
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
    ($(fn $name:ident($self:ident, $($argument:ident: $type:ty),*) -> $output:ty $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe, reason = "a few bodies only call the other methods")]
        fn $name($self, $($argument: $type),*) -> $output {
            // SAFETY: `self` exists only after its instructions were detected, and each load or
            // store stays within the fixed-size array that it is given.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use intrinsics;
