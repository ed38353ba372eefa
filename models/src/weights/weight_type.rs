//! The types that weights are stored in: candle's, and the two I-quants that it lacks.

use candle_core::quantized::GgmlDType;
use half::f16;

/// The values that an IQ4 nibble stands for, which are closer together near zero.
pub const IQ4_CODEBOOK: [i8; 16] = [
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WeightType {
    Ggml(GgmlDType),
    /// 32 weights, each `scale * IQ4_CODEBOOK[nibble]`, laid out as in Q4_0.
    Iq4Nl,
    /// Eight such runs under one scale, each with a 6-bit scale of its own.
    Iq4Xs,
}

impl From<GgmlDType> for WeightType {
    fn from(dtype: GgmlDType) -> Self {
        Self::Ggml(dtype)
    }
}

/// The signed scale of each run in a block of IQ4_XS.
pub fn iq4_xs_run_scales(block: &[u8]) -> [i8; 8] {
    let high_bits = u16::from_le_bytes([block[2], block[3]]);
    std::array::from_fn(|run| {
        let low = block[4 + run / 2] >> (run % 2 * 4) & 15;
        let high = (high_bits >> (2 * run) & 3) as u8;
        (low | high << 4) as i8 - 32
    })
}

impl WeightType {
    /// Weights in one block.
    pub fn block_size(self) -> usize {
        self.nearest().block_size()
    }

    pub fn block_bytes(self) -> usize {
        match self {
            Self::Ggml(dtype) => dtype.type_size(),
            Self::Iq4Nl => 18,
            Self::Iq4Xs => 136,
        }
    }

    /// The bytes that so many weights take.
    pub fn bytes(self, values: usize) -> usize {
        values / self.block_size() * self.block_bytes()
    }

    pub fn is_quantised(self) -> bool {
        self.block_size() > 1
    }

    /// The type of candle's that has the same blocks and bits.
    pub fn nearest(self) -> GgmlDType {
        match self {
            Self::Ggml(dtype) => dtype,
            Self::Iq4Nl => GgmlDType::Q4_0,
            Self::Iq4Xs => GgmlDType::Q4K,
        }
    }

    /// As the table spells it: `q4_k`, `bf16`.
    pub fn name(self) -> String {
        match self {
            Self::Ggml(dtype) => super::type_name(dtype),
            Self::Iq4Nl => "iq4_nl".into(),
            Self::Iq4Xs => "iq4_xs".into(),
        }
    }

    /// The values of some blocks of an I-quant.
    pub(super) fn expand_iq4(self, blocks: &[u8]) -> Vec<f32> {
        let mut values = Vec::new();
        for block in blocks.chunks_exact(self.block_bytes()) {
            let scale = f16::from_le_bytes([block[0], block[1]]).to_f32();
            let (run_scales, nibbles) = match self {
                Self::Iq4Xs => (iq4_xs_run_scales(block), &block[8..]),
                _ => ([1; 8], &block[2..]),
            };
            for (run, run_scale) in nibbles.chunks(16).zip(run_scales) {
                let scale = scale * f32::from(run_scale);
                for shift in [0, 4] {
                    let code = |byte: &u8| IQ4_CODEBOOK[usize::from(byte >> shift & 15)];
                    values.extend(run.iter().map(|byte| scale * f32::from(code(byte))));
                }
            }
        }
        values
    }
}
