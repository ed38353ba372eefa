//! One decoder for every architecture and device.
//!
//! A [`Config`] says which parts a model has. The forward pass (`stack`, `layer`) is
//! written once, over the operations in `ops`. `cuda` implements those with our GPU kernels.
//! `unfused` builds them from the smaller ones in `primitives`, which `cpu` implements with our own
//! kernels and `candle` with candle. [`Decoder`] hides which of them is in use.

mod attention;
mod blocks;
mod cache;
mod candle;
mod capacity;
pub(crate) mod compare;
mod cpu;
pub(crate) mod cuda;
mod experts;
mod layer;
mod linear;
mod loader;
mod ops;
mod pages;
mod primitives;
mod recurrent;
mod rope;
mod router;
mod stack;
mod unfused;

use candle_core::{DType, Device};
use half::f16;
use rayon::prelude::*;

pub use self::cache::Cache;
pub(crate) use self::cache::Checkpoint;
use self::candle::CandleOps;
pub(crate) use self::candle::PART_BYTES;
pub use self::capacity::Capacity;
pub(crate) use self::capacity::{CacheLayout, Room};
use self::cpu::{Cpu, Isa};
use self::pages::PageAllocator;
use self::primitives::Primitives;
use self::stack::{Forward, Stack};
use self::unfused::Unfused;
use crate::weights::Weights;
use crate::{Error, Result, arch, bad_input};

#[deprecated = "kept for older programs"]
#[doc(hidden)]
pub use crate::compat::decoder::*;

/// The most tokens in one pass. Longer prompts go in chunks, which bounds the scratch memory.
pub const CHUNK_TOKENS: usize = 128;

/// What carries out the operations, other than our GPU kernels. `engine::Device` has those too.
#[derive(Clone, Debug)]
pub enum Backend {
    /// Our kernels, on the best instruction set that the CPU has.
    Cpu,
    /// Our kernels without vector instructions: the same bits, slowly.
    Portable,
    /// candle's operations, on a GPU or on the CPU.
    Candle(Device),
}

impl Backend {
    /// The instruction set that [`Backend::Cpu`] uses here.
    pub fn instruction_set() -> &'static str {
        Isa::best().name()
    }

    /// candle's operations, without a GPU.
    pub fn candle_on_cpu() -> Self {
        Self::Candle(Device::Cpu)
    }

    /// Whether it runs on a GPU.
    pub fn is_gpu(&self) -> bool {
        matches!(self, Self::Candle(device) if device.is_cuda())
    }

    /// Tokens in a page of the KV cache.
    pub fn page_tokens(&self) -> usize {
        match self {
            Self::Cpu | Self::Portable => Cpu::<f32>::PAGE_TOKENS,
            Self::Candle(_) => CandleOps::PAGE_TOKENS,
        }
    }
}

/// How keys and values are cached.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KvPrecision {
    /// f16 under our kernels and bf16 under candle's.
    Half,
    /// 32-bit floats.
    Full,
}

impl KvPrecision {
    pub(crate) fn bytes(self) -> usize {
        if self == Self::Half { 2 } else { 4 }
    }
}

/// One sequence's part in a forward step.
pub struct Step<'a> {
    /// The sequence's cache, which the step extends.
    pub cache: &'a mut Cache,
    /// The tokens that follow those in the cache.
    pub tokens: &'a [u32],
    /// How many of the last tokens need logits.
    pub logits: usize,
}

/// A model's weights on a device, ready to compute logits.
pub struct Decoder {
    stack: Box<dyn Forward>,
    config: arch::Config,
    allocator: PageAllocator,
    pool: rayon::ThreadPool,
}

fn all_finite(rows: Vec<Vec<f32>>) -> Result<Vec<Vec<f32>>> {
    if rows.par_iter().all(|row| {
        row.iter()
            .fold(true, |finite, logit| finite & logit.is_finite())
    }) {
        return Ok(rows);
    }
    Err(Error::Outage(
        "the model gave a non-finite logit: its weights are damaged, or a value overflowed".into(),
    ))
}

fn unfused(primitives: impl Primitives, weights: &Weights) -> Result<Box<dyn Forward>> {
    Ok(Box::new(Stack::load(Unfused(primitives), weights)?))
}

fn on_cpu(isa: Isa, kv: KvPrecision, weights: &Weights) -> Result<Box<dyn Forward>> {
    match kv {
        KvPrecision::Half => unfused(Cpu::<f16>::new(isa), weights),
        KvPrecision::Full => unfused(Cpu::<f32>::new(isa), weights),
    }
}

impl Decoder {
    /// Reads the weights into memory. Zero threads means one for each core.
    pub fn load(
        weights: &Weights,
        backend: &Backend,
        kv: KvPrecision,
        threads: usize,
    ) -> Result<Self> {
        Self::new(weights, backend.page_tokens(), threads, || match backend {
            Backend::Cpu => on_cpu(Isa::best(), kv, weights),
            Backend::Portable => on_cpu(Isa::Portable, kv, weights),
            Backend::Candle(device) => {
                let cached = if kv == KvPrecision::Half {
                    DType::BF16
                } else {
                    DType::F32
                };
                unfused(
                    CandleOps {
                        device: device.clone(),
                        cached,
                    },
                    weights,
                )
            }
        })
    }

    pub(crate) fn load_on_gpu(
        weights: &Weights,
        context: &'static cuda::Context,
        choice: cuda::KernelConfig,
        kv: KvPrecision,
        capacity: Capacity,
        threads: usize,
    ) -> Result<Self> {
        Self::new(weights, cuda::PAGE_TOKENS, threads, || {
            cuda::load(context, choice, weights, kv, capacity)
        })
    }

    fn new(
        weights: &Weights,
        page_tokens: usize,
        threads: usize,
        load: impl FnOnce() -> Result<Box<dyn Forward>> + Send,
    ) -> Result<Self> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        let pool =
            pool.map_err(|error| Error::Fatal(format!("cannot start {threads} threads: {error}")))?;
        Ok(Self {
            stack: pool.install(load)?,
            config: weights.config().clone(),
            allocator: PageAllocator::new(CacheLayout::of(weights.architecture()), page_tokens),
            pool,
        })
    }

    /// The threads that `--threads` allows, which are idle between steps.
    pub(crate) fn pool(&self) -> &rayon::ThreadPool {
        &self.pool
    }

    /// The model's shape.
    pub fn config(&self) -> &arch::Config {
        &self.config
    }

    /// An empty cache, for a new sequence.
    pub fn new_cache(&self) -> Cache {
        Cache::new(&self.allocator)
    }

    /// Tokens in one page of the cache.
    pub fn page_tokens(&self) -> usize {
        self.allocator.page_tokens
    }

    /// Pages held by all of this decoder's caches, a shared one counted once, for whichever kind of
    /// layer has the most.
    pub fn pages_in_use(&self) -> usize {
        self.in_use().pages.into_iter().max().unwrap_or(0)
    }

    pub(crate) fn in_use(&self) -> Room {
        self.allocator.in_use()
    }

    pub(crate) fn cache_layout(&self) -> &CacheLayout {
        &self.allocator.layout
    }

    /// Computes again whatever a rewind took from the cache.
    fn catch_up(&self, cache: &mut Cache) -> Result<()> {
        let missing = cache.take_uncomputed();
        if missing.is_empty() {
            return Ok(());
        }
        let all = [cache.tokens(), &missing].concat();
        let fed = self.feed(cache, &missing, 0);
        cache.reset_tokens(all);
        fed.map(drop)
    }

    /// Advances several sequences in one pass over the weights, and gives the rows of logits that
    /// they asked for, in order. After an error the caches are as they were.
    pub fn step(&self, steps: &mut [Step]) -> Result<Vec<Vec<f32>>> {
        for step in steps.iter() {
            if step.tokens.is_empty() || step.logits > step.tokens.len() {
                return Err(bad_input!(
                    "a step of {} tokens cannot give {} rows of logits",
                    step.tokens.len(),
                    step.logits
                ));
            }
            if let Some(token) = step
                .tokens
                .iter()
                .find(|&&token| token as usize >= self.config.vocab)
            {
                return Err(bad_input!(
                    "token {token} is outside the vocabulary of {}",
                    self.config.vocab
                ));
            }
        }
        if steps.is_empty() {
            return Ok(Vec::new());
        }
        for step in steps.iter_mut() {
            self.catch_up(step.cache)?;
        }
        let lengths: Vec<usize> = steps.iter().map(|step| step.cache.tokens().len()).collect();
        let logits = self.pool.install(|| {
            self.stack
                .forward(&self.allocator, steps)
                .and_then(all_finite)
        });
        if logits.is_err() {
            for (step, length) in steps.iter_mut().zip(lengths) {
                step.cache.rewind(length);
            }
        }
        logits
    }

    /// Feeds any number of tokens to one sequence, and gives logits for the last `logits` of them.
    pub fn feed(&self, cache: &mut Cache, tokens: &[u32], logits: usize) -> Result<Vec<Vec<f32>>> {
        let mut rows = Vec::new();
        let mut left = tokens.len();
        for tokens in tokens.chunks(CHUNK_TOKENS) {
            left -= tokens.len();
            let logits = logits.saturating_sub(left).min(tokens.len());
            rows.extend(self.step(&mut [Step {
                cache,
                tokens,
                logits,
            }])?);
        }
        Ok(rows)
    }
}
