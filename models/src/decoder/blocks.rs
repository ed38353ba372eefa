//! GGUF's quantised blocks, unpacked into one form from which each backend makes its own layout.

use candle_core::quantized::GgmlDType;
use half::f16;

use crate::weights::{WeightType, iq4_xs_run_scales};
use crate::{Error, bad_input};

/// The lowest bit of each of four bytes.
pub const EACH_BYTE: u32 = 0x0101_0101;

/// 32 weights, or the 256 of a K-quant.
pub struct Block {
    /// Four consecutive weights in each, a byte apiece. They are unsigned, except in Q8_0. An
    /// I-quant has indices into its codebook.
    pub quads: [u32; 64],
    pub scale: f16,
    pub min: f16,
    /// A K-quant's sub-block scales. Q4_K and Q5_K have eight scales, then eight mins; Q3_K and
    /// Q6_K sixteen signed scales, and Q2_K a scale and a min in the nibbles of each. IQ4_XS has
    /// eight signed scales.
    pub runs: [u8; 16],
}

impl Default for Block {
    fn default() -> Self {
        Self {
            quads: [0; 64],
            scale: f16::ZERO,
            min: f16::ZERO,
            runs: [0; 16],
        }
    }
}

pub fn unsupported(dtype: GgmlDType) -> Error {
    bad_input!("no kernel multiplies by weights of type {dtype:?}")
}

fn half_at(bytes: &[u8], at: usize) -> f16 {
    f16::from_le_bytes([bytes[at], bytes[at + 1]])
}

/// `count` bits from each byte of word `index`, starting at bit `shift`.
fn bits(bytes: &[u8], index: usize, shift: usize, count: u32) -> u32 {
    let word = u32::from_le_bytes(bytes.as_chunks().0[index]);
    (word >> shift) & (((1 << count) - 1) * EACH_BYTE)
}

/// Q4_K's and Q5_K's sixteen 6-bit numbers in twelve bytes. The last of each kind borrow the top
/// bits of the first.
pub fn run_scales_and_mins(packed: &[u8]) -> [u8; 16] {
    let mut runs = [0; 16];
    for i in 0..4 {
        let scale = packed[i];
        let min = packed[i + 4];
        let rest = packed[i + 8];
        runs[i] = scale & 63;
        runs[i + 4] = rest & 15 | scale >> 6 << 4;
        runs[i + 8] = min & 63;
        runs[i + 12] = rest >> 4 | min >> 6 << 4;
    }
    runs
}

/// Q3_K's sixteen 6-bit scales in twelve bytes: the low nibbles, and then the high pairs of bits.
fn signed_run_scales(packed: &[u8]) -> [u8; 16] {
    std::array::from_fn(|run| {
        let low = packed[run % 8] >> (run / 8 * 4) & 15;
        let high = packed[8 + run % 4] >> (run / 4 * 2) & 3;
        (low | high << 4).wrapping_sub(32)
    })
}

impl Block {
    /// Overwrites the parts that this type has.
    #[inline]
    pub fn unpack(&mut self, weight_type: WeightType, bytes: &[u8]) {
        match weight_type {
            WeightType::Iq4Xs => self.unpack_iq4_xs(bytes),
            other if other.block_size() == 32 => self.unpack_32(other.nearest(), bytes),
            other => self.unpack_256(other.nearest(), bytes),
        }
    }

    fn unpack_iq4_xs(&mut self, bytes: &[u8]) {
        self.scale = half_at(bytes, 0);
        self.runs[..8].copy_from_slice(&iq4_xs_run_scales(bytes).map(i8::cast_unsigned));
        self.fill(8, |run, i| bits(&bytes[8..], 4 * run + i % 4, i / 4 * 4, 4));
    }

    #[inline]
    fn unpack_32(&mut self, dtype: GgmlDType, bytes: &[u8]) {
        self.scale = half_at(bytes, 0);
        if dtype == GgmlDType::Q8_0 {
            return self.fill(1, |_, i| bits(&bytes[2..], i, 0, 8));
        }
        let (head, nibbles) = bytes.split_at(bytes.len() - 16);
        if matches!(dtype, GgmlDType::Q4_1 | GgmlDType::Q5_1) {
            self.min = half_at(bytes, 2);
        }
        let has_fifth_bits = matches!(dtype, GgmlDType::Q5_0 | GgmlDType::Q5_1);
        let fifth_bits = if has_fifth_bits {
            bits(&head[head.len() - 4..], 0, 0, 8)
        } else {
            0
        };
        self.fill(1, |_, i| {
            // The product moves each of four bits to a byte of its own.
            let high = ((fifth_bits >> (4 * i) & 15) * 0x0020_4081) & EACH_BYTE;
            bits(nibbles, i % 4, i / 4 * 4, 4) | high << 4
        });
    }

    fn unpack_256(&mut self, dtype: GgmlDType, bytes: &[u8]) {
        let pairs =
            |bytes: &[u8], run: usize, i: usize| bits(bytes, run / 4 * 8 + i, run % 4 * 2, 2);
        match dtype {
            GgmlDType::Q2K => {
                self.runs.copy_from_slice(&bytes[..16]);
                self.fill(8, |run, i| pairs(&bytes[16..], run, i));
                self.scale = half_at(bytes, 80);
                self.min = half_at(bytes, 82);
            }
            GgmlDType::Q3K => {
                self.fill(8, |run, i| {
                    pairs(&bytes[32..], run, i) | bits(bytes, i, run, 1) << 2
                });
                self.runs = signed_run_scales(&bytes[96..108]);
                self.scale = half_at(bytes, 108);
            }
            GgmlDType::Q6K => {
                let low = |run: usize, i: usize| {
                    bits(bytes, run / 4 * 16 + run % 2 * 8 + i, run % 4 / 2 * 4, 4)
                };
                self.fill(8, |run, i| low(run, i) | pairs(&bytes[128..], run, i) << 4);
                self.runs.copy_from_slice(&bytes[192..208]);
                self.scale = half_at(bytes, 208);
            }
            _ => {
                self.scale = half_at(bytes, 0);
                self.min = half_at(bytes, 2);
                self.runs = run_scales_and_mins(&bytes[4..16]);
                let nibbles = &bytes[bytes.len() - 128..];
                let high = |run, i| {
                    if dtype == GgmlDType::Q5K {
                        bits(&bytes[16..], i, run, 1)
                    } else {
                        0
                    }
                };
                self.fill(8, |run, i| {
                    bits(nibbles, run / 2 * 8 + i, run % 2 * 4, 4) | high(run, i) << 4
                });
            }
        }
    }

    /// `quad` gets the index of a run of 32 weights, and that of the quad within it.
    #[inline]
    fn fill(&mut self, runs: usize, quad: impl Fn(usize, usize) -> u32) {
        for run in 0..runs {
            for i in 0..8 {
                self.quads[8 * run + i] = quad(run, i);
            }
        }
    }
}
