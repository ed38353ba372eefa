//! Plans a model's memory before loading it. On a Jetson the GPU draws on the same pool as
//! everything else, so running out means the kernel killing the sweep hours in.

use std::fmt;

use candle_core::quantized::GgmlDType;

use super::describe_gpu;
use crate::decoder::{Backend, CHUNK_TOKENS, Config, KvPrecision, PART_BYTES};
use crate::weights::{Quant, Weights, byte_size};
use crate::{Error, Result, files, note};

const MIB: u64 = 1 << 20;
/// An estimate, not a measurement, of CUDA's context, cuBLAS and the loaded kernels.
const CUDA_OVERHEAD: u64 = 600 * MIB;
/// Rows of logits allowed for in one step: a sweep's usual branches, with their drafts.
pub(super) const LOGIT_ROWS: usize = 16;
/// Contexts are suggested in steps of this many tokens.
const CONTEXT_STEP: usize = 512;

/// What a model is loaded as.
#[derive(Clone, Copy)]
pub struct Layout {
    /// Applied only to tensors that are stored unquantised.
    pub quant: Quant,
    pub kv: KvPrecision,
    pub gpu: bool,
}

#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Plan {
    pub weights: u64,
    pub kv_cache: u64,
    pub scratch: u64,
}

impl Plan {
    pub fn total(&self) -> u64 {
        self.weights + self.kv_cache + self.scratch
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [total, weights, kv, scratch] =
            [self.total(), self.weights, self.kv_cache, self.scratch].map(|bytes| bytes.div_ceil(MIB));
        write!(f, "{total} MiB (weights {weights}, KV cache {kv}, scratch {scratch})")
    }
}

impl Layout {
    /// Lookup tables stay in their file, and are not counted.
    fn weight_bytes(&self, weights: &Weights) -> u64 {
        let config = weights.config();
        let size = |(name, shape): &(String, Vec<usize>)| {
            let stored = weights.tensor(name).map_or(GgmlDType::F32, |stored| stored.dtype);
            let dtype = self.quant.type_of(config, name, shape).filter(|_| stored.block_size() == 1).unwrap_or(stored);
            let bytes = byte_size(if shape.len() == 1 { GgmlDType::F32 } else { dtype }, shape.iter().product()) as u64;
            // Our Q4_K tiles unpack twelve bytes of scales into sixteen.
            if dtype == GgmlDType::Q4K && !self.gpu { bytes * 148 / 144 } else { bytes }
        };
        let multiplied =
            |name: &str| name != "per_layer_token_embd.weight" && (config.tied || name != "token_embd.weight");
        config.tensors().iter().filter(|(name, _)| multiplied(name)).map(size).sum()
    }

    fn scratch_bytes(&self, config: &Config, tokens: usize) -> u64 {
        let widest =
            |width: fn(&crate::decoder::LayerConfig) -> usize| config.layers.iter().map(width).max().unwrap_or(0);
        let (mlp, heads) = (widest(|layer| layer.mlp), widest(|layer| layer.heads.query));
        let queries = widest(|layer| layer.heads.query * layer.heads.dim);
        // Only the GPU holds all of a chunk's attention scores at once, in up to three copies.
        let scores = if self.gpu { 3 * heads * tokens } else { tokens };
        let row =
            4 * mlp + 4 * queries + 6 * config.hidden + 4 * config.layers.len() * config.layer_input_width + scores;
        let floats = CHUNK_TOKENS.min(tokens) * row + 3 * LOGIT_ROWS * config.vocab;
        4 * floats as u64 + if self.gpu { CUDA_OVERHEAD + 2 * PART_BYTES as u64 } else { 0 }
    }

    /// The peak, which is reached only once `tokens` are in the KV cache.
    pub fn plan(&self, weights: &Weights, tokens: usize) -> Plan {
        self.plan_with(self.weight_bytes(weights), weights.config(), tokens)
    }

    fn plan_with(&self, weights: u64, config: &Config, tokens: usize) -> Plan {
        let page = if self.gpu { Backend::candle_on_cpu() } else { Backend::Cpu }.page_tokens();
        let bytes_per_token = config.kv_values_per_token() * if self.kv == KvPrecision::Half { 2 } else { 4 };
        // One page more, for the copy that a fork makes.
        let kv_cache = (bytes_per_token as u64).saturating_mul((tokens.next_multiple_of(page) + page) as u64);
        Plan { weights, kv_cache, scratch: self.scratch_bytes(config, tokens) }
    }

    /// The longest context that fits in `available` bytes, up to what the model was trained for.
    pub fn longest_context(&self, weights: &Weights, available: u64) -> Option<usize> {
        let (config, bytes) = (weights.config(), self.weight_bytes(weights));
        let contexts =
            (1..=config.context.div_ceil(CONTEXT_STEP)).map(|steps| config.context.min(steps * CONTEXT_STEP));
        contexts.take_while(|&tokens| self.plan_with(bytes, config, tokens).total() <= available).last()
    }
}

/// The number after `key` in a file like `/proc/meminfo`.
fn number_after(path: &std::path::Path, key: &str) -> Option<u64> {
    let text = std::fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}

/// A figure of `/proc/meminfo`, such as `MemTotal`, in bytes.
pub fn system_bytes(name: &str) -> Option<u64> {
    number_after(&files::system_path("proc/meminfo"), &format!("{name}:")).map(|kib| kib.saturating_mul(1024))
}

/// What a model may take: a separate GPU's free memory, or else `MemAvailable`, within any limit
/// on this container.
pub fn available(gpu: bool) -> Option<u64> {
    if let Some(card) = gpu.then(describe_gpu).and_then(Result::ok).filter(|card| !card.integrated) {
        return Some(card.free_bytes);
    }
    let group = |file: &str, key| number_after(&files::system_path(&format!("sys/fs/cgroup/{file}")), key);
    let in_container =
        group("memory.max", "").map(|limit| limit.saturating_sub(group("memory.stat", "anon ").unwrap_or(0)));
    system_bytes("MemAvailable").into_iter().chain(in_container).min()
}

fn advice(layout: Layout, weights: &Weights, tokens: usize, available: u64) -> String {
    let mut ways =
        Vec::from_iter(layout.longest_context(weights, available).map(|context| format!("--context {context}")));
    let smaller = [Quant::Q8_0, Quant::Q4K, Quant::Q4_0]
        .into_iter()
        .filter(|quant| !weights.is_quantised() && *quant != layout.quant);
    let contexts = smaller.filter_map(|quant| {
        Some((quant, Layout { quant, kv: KvPrecision::Half, ..layout }.longest_context(weights, available)?))
    });
    // The finest that keeps the whole context, or else the one that keeps most of it.
    match contexts.rev().max_by_key(|(_, context)| tokens.min(*context)) {
        Some((quant, context)) if context >= tokens => ways.push(format!("--quant {quant}")),
        Some((quant, context)) if ways.is_empty() => ways.push(format!("--quant {quant} --context {context}")),
        _ => {}
    }
    if ways.is_empty() {
        return "No context is short enough, so it takes a smaller model or file; `edgeval doctor` lists those that fit".into();
    }
    format!("It would fit with {}", ways.join(", or with "))
}

/// Says what the model will take, and refuses one that does not fit, unless `forced`.
pub(super) fn admit(
    weights: &Weights,
    quant: Quant,
    backend: &Backend,
    kv: KvPrecision,
    tokens: usize,
    forced: bool,
) -> Result<()> {
    let layout = Layout { quant: if weights.is_quantised() { Quant::None } else { quant }, kv, gpu: backend.is_gpu() };
    let plan = layout.plan(weights, tokens);
    let in_use = number_after("/proc/self/status".as_ref(), "VmRSS:").unwrap_or(0).div_ceil(1024);
    match available(layout.gpu) {
        Some(available) if plan.total() > available && !forced => Err(Error::Fatal(format!(
            "the model needs {plan} for {tokens} tokens, and only {} MiB is available. {}. \
             A Jetson can report too little free memory; --ignore-memory loads it anyway",
            available / MIB,
            advice(layout, weights, tokens, available),
        ))),
        _ => {
            note!("memory: up to {plan} for {tokens} tokens, beside {in_use} MiB in use");
            Ok(())
        }
    }
}
