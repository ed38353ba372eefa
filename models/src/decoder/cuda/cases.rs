//! Small pieces of work at the row widths of real models, which between them use every kernel.
//!
//! They are written over [`Ops`], so the CPU and the GPU do the very same. The order matters: each
//! case adds as few kernels as it can to those before it, so that a wrong result points at one.

use candle_core::quantized::GgmlDType::*;

use crate::Result;
use crate::arch::{DeltaNet, Heads};
use crate::decoder::capacity::{CacheLayout, KvCacheGroup, Place};
use crate::decoder::ops::{
    Activation, Attention, Convolution, DeltaInputs, DeltaRule, ExpertWeights, Norm, Ops, Update,
};
use crate::decoder::pages::PageAllocator;
use crate::decoder::rope::cos_sin;
use crate::decoder::stack::last_positions;
use crate::decoder::{CHUNK_TOKENS, Cache, KvPrecision, Step};
use crate::random::Random;
use crate::weights::{Stored, WeightType};

/// Gemma 4 12B's hidden size and MLP width.
const HIDDEN: usize = 3840;
const MLP: usize = 15360;
const EPS: f32 = 1e-6;
const TAPS: usize = 4;
const EXPERTS: usize = 5;
const EXPERT_WIDTH: usize = 96;
/// The longest sequence in any case, and the most that share a batch.
pub const MAX_LENGTH: usize = 1040;
pub const MAX_FORKS: usize = 18;

pub enum Case {
    Norms,
    /// Two matrices side by side.
    Product {
        parts: [Stored; 2],
        tokens: usize,
    },
    NormRuns,
    Gate(Stored),
    Softcap,
    Attention {
        heads: Heads,
        kv: KvPrecision,
        prompt: usize,
    },
    Convolution,
    DeltaRule(DeltaNet),
    Experts {
        stack: Stored,
        tokens: usize,
    },
}

pub fn all() -> Result<Vec<Case>> {
    let mut cases = vec![Case::Norms];
    // Widths that end inside a tile, where the type allows it.
    let ragged = |dtype: WeightType| match dtype.block_size() {
        1 => HIDDEN + 5,
        32 => HIDDEN + 32,
        _ => HIDDEN,
    };
    let types = [
        Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2K, Q3K, Q4K, Q5K, Q6K, F32, F16, BF16,
    ];
    let types = types.map(WeightType::from).into_iter();
    for (dtype, width) in types
        .chain([WeightType::Iq4Nl, WeightType::Iq4Xs])
        .map(|dtype| (dtype, ragged(dtype)))
        .chain([(Q4_0.into(), MLP)])
    {
        let stored = Stored::random(dtype, 40, width)?;
        let parts = [stored.slice(0..29), stored.slice(29..40)];
        cases.extend([5, 35].map(|tokens| Case::Product {
            parts: parts.clone(),
            tokens,
        }));
    }
    cases.extend([
        Case::NormRuns,
        Case::Gate(Stored::random(Q6K.into(), 8, MLP)?),
        Case::Softcap,
    ]);
    for kv in [KvPrecision::Half, KvPrecision::Full] {
        for (query, kv_heads, dim, window, prompt) in [
            (4, 2, 256, Some(37), 70),
            (16, 1, 512, None, 34),
            (3, 1, 64, None, MAX_LENGTH - 10),
        ] {
            let heads = Heads {
                query,
                kv: kv_heads,
                dim,
                window,
                scale: 2.0 / (dim as f32).sqrt(),
            };
            cases.push(Case::Attention { heads, kv, prompt });
        }
    }
    cases.push(Case::Convolution);
    cases.extend([false, true].map(|is_in_gguf_form| {
        Case::DeltaRule(DeltaNet {
            taps: TAPS,
            key_heads: 2,
            value_heads: 4,
            key_dim: 128,
            value_dim: 120,
            is_in_gguf_form,
        })
    }));
    for (dtype, tokens) in [(Q4_0, 3), (Q4_0, 40), (BF16, 10)] {
        cases.push(Case::Experts {
            stack: Stored::random(dtype.into(), 3 * EXPERTS * EXPERT_WIDTH, EXPERT_WIDTH)?,
            tokens,
        });
    }
    Ok(cases)
}

/// Seeded inputs for one backend.
struct Inputs<'a, O> {
    ops: &'a O,
    random: Random,
}

impl<O: Ops> Inputs<'_, O> {
    fn values(&mut self, count: usize, centre: f32, size: f32) -> Vec<f32> {
        (0..count)
            .map(|_| centre + self.random.around_zero(size))
            .collect()
    }

    fn rows(&mut self, count: usize, width: usize, size: f32) -> Result<O::Rows> {
        self.ops
            .upload(self.values(count * width, 0.0, size), width)
    }

    fn vector(&mut self, width: usize) -> Result<O::Vector> {
        self.ops.vector(self.values(width, 0.8, 0.3))
    }

    fn norm(&mut self, width: usize) -> Result<Norm<O>> {
        Ok(Norm {
            weight: self.vector(width)?,
            eps: EPS,
        })
    }
}

impl Case {
    pub fn kv(&self) -> KvPrecision {
        if let Self::Attention { kv, .. } = self {
            *kv
        } else {
            KvPrecision::Half
        }
    }

    /// The second layer or slot is the one used, so that its offset counts.
    pub fn layout(&self) -> CacheLayout {
        let mut layout = CacheLayout::default();
        match self {
            Self::Attention { heads, .. } => layout.kinds.push(KvCacheGroup {
                window: heads.window,
                layers: vec![heads.clone(); 2],
            }),
            Self::Convolution => layout.state_slots = vec![7, (TAPS - 1) * (HIDDEN + 5)],
            Self::DeltaRule(net) => layout.state_slots = vec![7, net.key_dim * net.value_width()],
            _ => {}
        }
        layout
    }

    pub fn run<O: Ops>(&self, ops: &O) -> Result<Vec<Vec<f32>>> {
        let mut inputs = Inputs {
            ops,
            random: Random::new(1),
        };
        match self {
            Self::Norms => {
                let first = inputs.norm(HIDDEN)?;
                let second = inputs.norm(HIDDEN)?;
                ops.finish_loading()?;
                let x = ops.take_rows(&inputs.rows(5, HIDDEN, 3.0)?, &[4, 0, 2])?;
                let update = Update {
                    rows: inputs.rows(3, HIDDEN, 90.0)?,
                    norm: Some(&first),
                };
                let [sum, normed] = ops.add_and_norm(x, update, &second)?;
                ops.download(ops.add(
                    sum,
                    Update {
                        rows: normed,
                        norm: None,
                    },
                    Some(0.7),
                )?)
            }
            Self::Product { parts, tokens } => {
                let matrix = ops.matrix(&[&parts[0], &parts[1]])?;
                ops.finish_loading()?;
                let outputs =
                    ops.matmuls(&inputs.rows(*tokens, parts[0].width(), 3.0)?, &matrix)?;
                let outputs: Vec<_> = outputs
                    .into_iter()
                    .map(|rows| ops.download(rows))
                    .collect::<Result<_>>()?;
                Ok(outputs.concat())
            }
            Self::NormRuns => {
                let norm = inputs.norm(256)?;
                ops.finish_loading()?;
                ops.download(ops.norm(&inputs.rows(3, 35 * 256, 3.0)?, &norm)?)
            }
            Self::Gate(down) => {
                let down = ops.matrix(&[down])?;
                ops.finish_loading()?;
                let up = inputs.rows(3, MLP, 2.0)?;
                let silu = ops.gate(Activation::Silu, inputs.rows(3, MLP, 100.0)?, &up)?;
                let gelu = ops.gate(Activation::GeluTanh, inputs.rows(3, MLP, 4.0)?, &up)?;
                let product = ops.matmul(&gelu, &down)?;
                let sigmoid = ops.gate(Activation::Sigmoid, inputs.rows(3, MLP, 9.0)?, &up)?;
                Ok([
                    ops.download(ops.gate(Activation::Identity, sigmoid, &up)?)?,
                    ops.download(silu)?,
                    ops.download(gelu)?,
                    ops.download(product)?,
                ]
                .concat())
            }
            Self::Softcap => {
                ops.finish_loading()?;
                ops.download(ops.softcap(inputs.rows(2, 4099, 80.0)?, 30.0)?)
            }
            Self::Attention { heads, prompt, .. } => self.attention(inputs, heads, *prompt),
            Self::Convolution => self.convolution(inputs),
            Self::DeltaRule(net) => self.delta_rule(inputs, net),
            Self::Experts { stack, tokens } => {
                let part = |first: usize| {
                    (first..first + EXPERTS)
                        .map(|at| stack.slice(at * EXPERT_WIDTH..(at + 1) * EXPERT_WIDTH))
                        .collect()
                };
                let experts = ops.experts(ExpertWeights {
                    gate: part(0),
                    up: part(EXPERTS),
                    down: part(2 * EXPERTS),
                    scales: inputs.values(EXPERTS, 0.8, 0.3),
                    used: 4,
                    activation: Activation::GeluTanh,
                })?;
                ops.finish_loading()?;
                // Coarse scores, so that some tie.
                let scores = inputs
                    .values(tokens * EXPERTS, 0.0, 9.0)
                    .iter()
                    .map(|score| score.round() * 0.37)
                    .collect();
                let x = inputs.rows(*tokens, EXPERT_WIDTH, 2.0)?;
                ops.download(ops.moe_forward(&experts, ops.upload(scores, EXPERTS)?, &x)?)
            }
        }
    }

    fn attention<O: Ops>(
        &self,
        mut inputs: Inputs<O>,
        heads: &Heads,
        prompt: usize,
    ) -> Result<Vec<Vec<f32>>> {
        let ops = inputs.ops;
        let mut norm = || {
            (heads.dim > 64)
                .then(|| inputs.vector(heads.dim))
                .transpose()
        };
        let attention = Attention {
            heads: heads.clone(),
            rope: 0,
            query_rope: 1,
            place: Place { kind: 0, layer: 1 },
            query_norm: norm()?,
            key_norm: norm()?,
            value_norm: norm()?,
            eps: EPS,
        };
        ops.finish_loading()?;
        let frequencies = inputs.values(heads.dim / 2, 0.5, 0.5);
        self.with_forks(ops, prompt, &frequencies, |batch, steps, is_wanted| {
            let count = steps.len() * steps[0].tokens.len();
            let queries = inputs.rows(count, heads.query * heads.dim, 1.5)?;
            let keys = inputs.rows(count, heads.kv * heads.dim, 1.5)?;
            let values = inputs.rows(count, heads.kv * heads.dim, 1.5)?;
            let queries =
                ops.rope_and_store_kv(&attention, batch, steps, queries, Some([keys, values]))?;
            if !is_wanted {
                return Ok(queries);
            }
            ops.attend(&attention, batch, steps, &queries)
        })
    }

    fn convolution<O: Ops>(&self, mut inputs: Inputs<O>) -> Result<Vec<Vec<f32>>> {
        let ops = inputs.ops;
        let channels = HIDDEN + 5;
        let convolution = Convolution {
            weights: inputs.vector(TAPS * channels)?,
            taps: TAPS,
            has_silu: true,
            slot: 1,
        };
        ops.finish_loading()?;
        self.with_forks(ops, 6, &[1.0], |batch, steps, _| {
            let x = inputs.rows(steps.len() * steps[0].tokens.len(), channels, 2.0)?;
            ops.convolve(&convolution, batch, steps, &x)
        })
    }

    fn delta_rule<O: Ops>(&self, mut inputs: Inputs<O>, net: &DeltaNet) -> Result<Vec<Vec<f32>>> {
        let ops = inputs.ops;
        let rule = DeltaRule {
            net: *net,
            decay_rates: ops.vector(inputs.values(net.value_heads, -0.2, 0.1))?,
            step_biases: inputs.vector(net.value_heads)?,
            slot: 1,
        };
        ops.finish_loading()?;
        self.with_forks(ops, 6, &[1.0], |batch, steps, _| {
            let count = steps.len() * steps[0].tokens.len();
            let inputs = DeltaInputs {
                queries: inputs.rows(count, net.key_width(), 0.15)?,
                keys: inputs.rows(count, net.key_width(), 0.15)?,
                values: inputs.rows(count, net.value_width(), 2.0)?,
                betas: inputs.rows(count, net.value_heads, 4.0)?,
                alphas: inputs.rows(count, net.value_heads, 4.0)?,
            };
            ops.delta_rule(&rule, batch, steps, &inputs)
        })
    }

    /// Takes `layer` through a prompt, and then through batches of its forks in sizes that take
    /// each path through the kernels. It is told whether more than its writes are wanted.
    fn with_forks<O: Ops>(
        &self,
        ops: &O,
        prompt: usize,
        frequencies: &[f32],
        mut layer: impl FnMut(&O::Batch, &mut [Step], bool) -> Result<O::Rows>,
    ) -> Result<Vec<Vec<f32>>> {
        let allocator = PageAllocator::new(self.layout(), O::PAGE_TOKENS);
        let mut advance = |caches: &mut [Cache], count: usize, is_wanted: bool| {
            let tokens = vec![0; count];
            let mut steps = Vec::new();
            for cache in caches {
                cache.extend(ops, &allocator, &tokens)?;
                steps.push(Step {
                    cache,
                    tokens: &tokens,
                    logits: 0,
                });
            }
            let positions = last_positions(&steps, |_| count);
            let ropes = [1.0, 1.1].map(|factor| cos_sin(frequencies, &positions, |_| factor));
            let batch = ops.batch(&steps, positions, ropes.into())?;
            ops.download(layer(&batch, &mut steps, is_wanted)?)
        };

        let mut cache = [Cache::new(&allocator)];
        let mut outputs = Vec::new();
        for start in (0..prompt).step_by(CHUNK_TOKENS) {
            let count = CHUNK_TOKENS.min(prompt - start);
            outputs.extend(advance(&mut cache, count, start + count == prompt)?);
        }
        for forks in [1, 5, MAX_FORKS] {
            outputs.extend(advance(&mut vec![cache[0].clone(); forks], 1, true)?);
        }
        Ok(outputs)
    }
}
