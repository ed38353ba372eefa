//! Small pieces of work at the row widths of real models, which between them use every kernel.
//!
//! They are written over [`Ops`], so the CPU and the GPU do the very same. The order matters: each
//! case adds as few kernels as it can to those before it, so that a wrong result points at one.

use candle_core::quantized::GgmlDType::{self, *};

use crate::Result;
use crate::arch::Heads;
use crate::decoder::cache::{KvCacheGroup, PageAllocator, Place};
use crate::decoder::ops::{Activation, Attention, ExpertWeights, Norm, Ops, Update};
use crate::decoder::stack::{cos_sin, last_positions};
use crate::decoder::{CHUNK_TOKENS, Cache, KvPrecision, Step};
use crate::random::Random;
use crate::weights::Stored;

/// Gemma 4 12B's hidden size and MLP width.
const HIDDEN: usize = 3840;
const MLP: usize = 15360;
const EPS: f32 = 1e-6;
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
    Experts {
        stack: Stored,
        tokens: usize,
    },
}

pub fn all() -> Result<Vec<Case>> {
    let mut cases = vec![Case::Norms];
    // Widths that end inside a tile, where the type allows it.
    let ragged = |dtype: GgmlDType| match dtype.block_size() {
        1 => HIDDEN + 5,
        32 => HIDDEN + 32,
        _ => HIDDEN,
    };
    let types = [
        Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2K, Q3K, Q4K, Q5K, Q6K, F32, F16, BF16,
    ];
    for (dtype, width) in types
        .map(|dtype| (dtype, ragged(dtype)))
        .into_iter()
        .chain([(Q4_0, MLP)])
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
        Case::Gate(Stored::random(Q6K, 8, MLP)?),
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
    for (dtype, tokens) in [(Q4_0, 3), (Q4_0, 40), (BF16, 10)] {
        cases.push(Case::Experts {
            stack: Stored::random(dtype, 3 * EXPERTS * EXPERT_WIDTH, EXPERT_WIDTH)?,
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

    pub fn kinds(&self) -> Vec<KvCacheGroup> {
        let Self::Attention { heads, .. } = self else {
            return Vec::new();
        };
        // The second layer is the one used, so that its offset in a page counts.
        vec![KvCacheGroup {
            window: heads.window,
            layers: vec![heads.clone(); 2],
        }]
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
                Ok([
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

    /// A prompt, and then batches of its forks in sizes that take each path through the kernels.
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
            place: Place { kind: 0, layer: 1 },
            query_norm: norm()?,
            key_norm: norm()?,
            value_norm: norm()?,
            eps: EPS,
        };
        ops.finish_loading()?;
        let source = PageAllocator::new(self.kinds());
        let frequencies = inputs.values(heads.dim / 2, 0.5, 0.5);
        let mut advance = |caches: &mut [Cache], count: usize, attends: bool| {
            let tokens = vec![0; count];
            let mut steps: Vec<Step> = caches
                .iter_mut()
                .map(|cache| Step {
                    cache,
                    tokens: &tokens,
                    logits: 0,
                })
                .collect();
            steps
                .iter_mut()
                .try_for_each(|step| step.cache.extend(ops, &source, &tokens))?;
            let positions = last_positions(&steps, |_| count);
            let batch = ops.batch(
                &steps,
                positions.clone(),
                vec![cos_sin(&frequencies, &positions)],
            )?;
            let mut rows =
                |head_count: usize| inputs.rows(steps.len() * count, head_count * heads.dim, 1.5);
            let queries = rows(heads.query)?;
            let keys = rows(heads.kv)?;
            let values = rows(heads.kv)?;
            let queries = ops.rope_and_store_kv(
                &attention,
                &batch,
                &mut steps,
                queries,
                Some([keys, values]),
            )?;
            ops.download(if attends {
                ops.attend(&attention, &batch, &steps, &queries)?
            } else {
                queries
            })
        };

        let mut cache = [Cache::new(O::PAGE_TOKENS)];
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
