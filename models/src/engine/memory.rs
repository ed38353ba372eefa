//! Plans a model's memory before loading it. On a Jetson the GPU draws on the same pool as
//! everything else, so running out means the kernel killing the sweep hours in.

use std::fmt;

use candle_core::quantized::GgmlDType;
use tracing::info;

use super::{Device, describe_gpu};
use crate::arch::{Architecture, Config};
use crate::decoder::{Backend, CHUNK_TOKENS, CacheLayout, Capacity, KvPrecision, PART_BYTES, cuda};
use crate::weights::{Quant, WeightType, Weights};
use crate::{Error, Result, files};

const MIB: u64 = 1 << 20;
/// Estimates, not measurements: of CUDA's context with our kernels and graphs, and of what cuBLAS
/// adds for candle.
const CUDA_OVERHEAD: u64 = 400 * MIB;
const CUBLAS_OVERHEAD: u64 = 200 * MIB;
/// Caps both a GPU's default KV budget, in full contexts, and the tokens in a step
/// that has speculative drafts.
pub(super) const GPU_BRANCHES: usize = 32;
/// Rows of logits allowed for in one step: a sweep's usual branches, with their drafts.
pub(super) const LOGIT_ROWS: usize = 24;
/// Contexts are suggested in steps of this many tokens.
const CONTEXT_STEP: usize = 512;

/// What a model is loaded as.
#[derive(Clone, Copy)]
pub struct Layout {
    /// Applied only to tensors that are stored unquantised.
    pub quant: Quant,
    /// The precision of the KV cache.
    pub kv: KvPrecision,
    /// Whether the model is on a GPU.
    pub gpu: bool,
}

/// The bytes that a model will need.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Plan {
    /// For the weights.
    pub weights: u64,
    /// For the KV cache.
    pub kv_cache: u64,
    /// For what one step computes.
    pub scratch: u64,
}

impl Plan {
    /// For all of it.
    pub fn total(&self) -> u64 {
        (self.weights + self.scratch).saturating_add(self.kv_cache)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [total, weights, kv, scratch] =
            [self.total(), self.weights, self.kv_cache, self.scratch]
                .map(|bytes| bytes.div_ceil(MIB));
        write!(
            f,
            "{total} MiB (weights {weights}, KV cache {kv}, scratch {scratch})"
        )
    }
}

impl Layout {
    /// Lookup tables stay in their file, and are not counted.
    fn weight_bytes(&self, weights: &Weights) -> u64 {
        let size = |(name, shape): &(String, Vec<usize>)| {
            let stored = weights.base_type(name);
            let weight_type = match self.quant.type_of(weights.config(), name, shape) {
                _ if shape.len() == 1 => GgmlDType::F32.into(),
                Some(dtype) if !stored.is_quantised() => dtype.into(),
                _ => stored,
            };
            // Our tiles unpack some types' scales, and so take a little more than the file's
            // blocks.
            let block_bytes = match (weight_type, self.gpu) {
                (WeightType::Ggml(GgmlDType::Q2K), false) => 100,
                (WeightType::Ggml(GgmlDType::Q3K), _) => 116,
                (WeightType::Ggml(GgmlDType::Q4K), _) | (WeightType::Iq4Xs, true) => 148,
                (WeightType::Ggml(GgmlDType::Q5K), _) => 180,
                (WeightType::Ggml(GgmlDType::Q6K), true) => 212,
                (WeightType::Iq4Xs, false) => 138,
                _ => weight_type.block_bytes(),
            };
            (shape.iter().product::<usize>() / weight_type.block_size() * block_bytes) as u64
        };
        let tensors = weights.architecture().tensors();
        let loaded = tensors
            .iter()
            .filter(|(name, _)| !weights.is_lookup_only(name));
        loaded.map(size).sum::<u64>() + weights.adapter_bytes() as u64
    }

    /// The peak for one sequence, which the CPU reaches only once that has `tokens`.
    pub fn plan(&self, weights: &Weights, tokens: usize) -> Plan {
        self.plan_for(weights, Capacity::one_sequence(tokens))
    }

    /// The memory that these weights need at this capacity.
    pub fn plan_for(&self, weights: &Weights, capacity: Capacity) -> Plan {
        self.plan_with(self.weight_bytes(weights), weights.architecture(), capacity)
    }

    fn plan_with(&self, weights: u64, architecture: &Architecture, capacity: Capacity) -> Plan {
        let config = &architecture.config;
        if self.gpu {
            let arena = cuda::Plan::new(architecture, self.kv, capacity);
            // The host holds the logits twice: as they came, and in rows.
            let logits = 2 * 4 * GPU_BRANCHES * config.vocab;
            let scratch = (arena.step_bytes() + logits) as u64 + CUDA_OVERHEAD;
            return Plan {
                weights,
                kv_cache: arena.kv_bytes() as u64,
                scratch,
            };
        }
        let page = Backend::Cpu.page_tokens();
        let layout = CacheLayout::of(architecture);
        let room = capacity.room(&layout, page);
        let pages = layout.kinds.iter().zip(room.pages).map(|(kind, pages)| {
            let page_bytes = page * kind.values_per_token() * self.kv.bytes();
            // One page more, for the copy that a fork makes.
            (page_bytes as u64).saturating_mul(pages as u64 + 1)
        });
        let states = (room.states * 4 * layout.state_floats()) as u64;
        Plan {
            weights,
            kv_cache: pages.fold(states, u64::saturating_add),
            scratch: cpu_scratch_bytes(config, capacity.kv_tokens),
        }
    }

    /// The most tokens, up to `wanted`, whose `capacity` leaves free what `reserve` makes of the
    /// available bytes.
    pub(super) fn kv_budget(
        &self,
        weights: &Weights,
        wanted: usize,
        reserve: impl Fn(u64) -> u64,
        capacity: impl Fn(usize) -> Capacity,
    ) -> usize {
        let Some(available) = available(self.gpu) else {
            return if self.gpu { 0 } else { wanted };
        };
        let usable = available.saturating_sub(reserve(available));
        let bytes = self.weight_bytes(weights);
        let fits = |tokens| {
            let plan = self.plan_with(bytes, weights.architecture(), capacity(tokens));
            plan.total() <= usable
        };
        let mut budget = 0;
        for bit in (0..usize::BITS - wanted.leading_zeros()).rev() {
            let larger = budget | 1 << bit;
            if larger <= wanted && fits(larger) {
                budget = larger;
            }
        }
        budget
    }

    /// The longest context that fits in `available` bytes, up to what the model was trained for.
    pub fn longest_context(&self, weights: &Weights, available: u64) -> Option<usize> {
        let config = weights.config();
        let bytes = self.weight_bytes(weights);
        let contexts = (1..=config.context.div_ceil(CONTEXT_STEP))
            .map(|steps| config.context.min(steps * CONTEXT_STEP));
        let fits = |&tokens: &usize| {
            self.plan_with(
                bytes,
                weights.architecture(),
                Capacity::one_sequence(tokens),
            )
            .total()
                <= available
        };
        contexts.take_while(fits).last()
    }
}

fn widest(config: &Config, width: fn(&crate::decoder::LayerConfig) -> usize) -> usize {
    config.layers.iter().map(width).max().unwrap_or(0)
}

fn cpu_scratch_bytes(config: &Config, tokens: usize) -> u64 {
    let mlp = widest(config, |layer| layer.mlp);
    let queries = widest(config, |layer| layer.heads.query * layer.heads.dim);
    let row = 4 * mlp
        + 4 * queries
        + 6 * config.hidden
        + 4 * config.layers.len() * config.layer_input_width
        + tokens;
    4 * (CHUNK_TOKENS.min(tokens) * row + 2 * LOGIT_ROWS * config.vocab) as u64
}

/// Extra GPU memory for the candle backend: cuBLAS, buffers for uploading weights,
/// and two more copies of the attention scores.
fn candles_extra_bytes(config: &Config, context: usize) -> u64 {
    let scores = 4 * CHUNK_TOKENS * widest(config, |layer| layer.heads.query) * context;
    CUBLAS_OVERHEAD + 2 * (PART_BYTES + scores) as u64
}

/// The number after `key` in a file like `/proc/meminfo`.
fn number_after(path: &std::path::Path, key: &str) -> Option<u64> {
    let text = std::fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| {
        line.strip_prefix(key)?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    })
}

/// A figure of `/proc/meminfo`, such as `MemTotal`, in bytes.
pub fn system_bytes(name: &str) -> Option<u64> {
    number_after(&files::system_path("proc/meminfo"), &format!("{name}:"))
        .map(|kib| kib.saturating_mul(1024))
}

/// What a model may take: a separate GPU's free memory, or else `MemAvailable`, within any limit
/// on this container.
pub fn available(gpu: bool) -> Option<u64> {
    if let Some(card) = gpu
        .then(describe_gpu)
        .and_then(Result::ok)
        .filter(|card| !card.integrated)
    {
        return Some(card.free_bytes);
    }
    let group =
        |file: &str, key| number_after(&files::system_path(&format!("sys/fs/cgroup/{file}")), key);
    let in_container = group("memory.max", "")
        .map(|limit| limit.saturating_sub(group("memory.stat", "anon ").unwrap_or(0)));
    system_bytes("MemAvailable")
        .into_iter()
        .chain(in_container)
        .min()
}

fn advice(layout: Layout, weights: &Weights, tokens: usize, available: u64) -> String {
    let mut ways = Vec::from_iter(
        layout
            .longest_context(weights, available)
            .map(|context| format!("--context {context}")),
    );
    let smaller = [Quant::Q8_0, Quant::Q4K, Quant::Q4_0]
        .into_iter()
        .filter(|quant| !weights.is_quantised() && *quant != layout.quant);
    let contexts = smaller.filter_map(|quant| {
        Some((
            quant,
            Layout {
                quant,
                kv: KvPrecision::Half,
                ..layout
            }
            .longest_context(weights, available)?,
        ))
    });
    // Suggest the most precise quantisation that fits the requested context, or else
    // the one that allows the longest context.
    match contexts
        .rev()
        .max_by_key(|(_, context)| tokens.min(*context))
    {
        Some((quant, context)) if context >= tokens => ways.push(format!("--quant {quant}")),
        Some((quant, context)) if ways.is_empty() => {
            ways.push(format!("--quant {quant} --context {context}"))
        }
        _ => {}
    }
    if ways.is_empty() {
        return "No context is short enough, so it takes a smaller model or file; `edgeval \
            doctor` lists those that fit"
            .into();
    }
    format!("It would fit with {}", ways.join(", or with "))
}

pub(super) fn require_room_on_gpu(
    weights: &Weights,
    layout: Layout,
    capacity: Capacity,
) -> Result<()> {
    let plan = layout.plan_for(weights, capacity);
    let too_small = |why| {
        Error::Fatal(format!(
            "the GPU is too small: the model needs {plan} there, and {why}"
        ))
    };
    if let Some(available) = available(true).filter(|&available| plan.total() > available) {
        return Err(too_small(format!("{} MiB is available", available / MIB)));
    }
    weights.drop_from_page_cache();
    match cuda::try_allocating(
        cuda::Context::first()?,
        (plan.total() - CUDA_OVERHEAD) as usize,
    ) {
        Err(error) if cuda::is_out_of_memory(&error) => {
            Err(too_small("the driver cannot give that much".into()))
        }
        other => other,
    }
}

/// Says what the model will take, and refuses one that does not fit, unless `forced`.
pub(super) fn admit(
    weights: &Weights,
    layout: Layout,
    device: &Device,
    capacity: Capacity,
    forced: bool,
) -> Result<()> {
    let tokens = capacity.kv_tokens;
    let mut plan = layout.plan_for(weights, capacity);
    if device.is_candle_on_gpu() {
        plan.scratch += candles_extra_bytes(weights.config(), capacity.context);
    }
    let in_use = number_after("/proc/self/status".as_ref(), "VmRSS:")
        .unwrap_or(0)
        .div_ceil(1024);
    match available(layout.gpu) {
        Some(available) if plan.total() > available && !forced => Err(Error::Fatal(format!(
            "the model needs {plan} for {tokens} tokens, and only {} MiB is available. {}. \
             A Jetson can report too little free memory; --ignore-memory loads it anyway",
            available / MIB,
            advice(layout, weights, tokens, available),
        ))),
        _ => {
            info!("memory: up to {plan} for {tokens} tokens, beside {in_use} MiB in use");
            if CacheLayout::of(weights.architecture()).forgets() {
                let context = capacity.context;
                let alone = layout.plan(weights, context).kv_cache.div_ceil(MIB);
                info!("one sequence of {context} tokens takes {alone} MiB of that cache");
            }
            Ok(())
        }
    }
}
