//! Counts one decode step at the shapes of Gemma 4 E2B and 12B, on the emulator, and holds it to
//! its targets.
//!
//! `benches/gpu-counts` runs it. Launches, allocations and copies are counted on the whole model,
//! with the arithmetic skipped. Loads are counted by running the kernels, on one sliding and one
//! global layer.

use std::error::Error;
use std::ffi::{CString, c_char, c_int};

use edgeval_models::arch::Config;
use edgeval_models::catalog;
use edgeval_models::decoder::{CHUNK_TOKENS, Cache, Capacity, Decoder, KvPrecision, Step};
use edgeval_models::engine::{Device, DeviceName};
use edgeval_models::weights::{Quant, Weights};
use libloading::Library;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The smallest models with parts that a `Config` lacks.
const WHOLE_FOR_SCRATCH: [&str; 4] = [
    "granite-4.0-350m",
    "qwen2.5-0.5b",
    "qwen3.5-0.8b",
    "lfm2.5-350m",
];
const MODELS: [&str; 2] = ["gemma-4-e2b", "gemma-4-12b"];
const BATCHES: [usize; 3] = [1, 8, 32];
const CONTEXT: usize = 2000;
/// The sequences fork this many tokens before the step that is counted.
const OWN_TOKENS: usize = 4;
const PAGE_TOKENS: usize = 32;
const VOCAB_FOR_LOADS: usize = 4096;

#[derive(Clone, Copy)]
enum Arithmetic {
    Skipped = 1,
    OnlyCounted = 2,
}

struct Emulator(Library);

impl Emulator {
    fn open() -> Result<Self> {
        // SAFETY: this is the driver, which the decoder has already loaded.
        Ok(Self(unsafe { Library::new("libcuda.so.1") }?))
    }

    fn set(&self, arithmetic: Arithmetic) -> Result<()> {
        // SAFETY: `cross/emulator/driver.cpp` defines it with this signature.
        let set = unsafe {
            self.0
                .get::<extern "C" fn(c_int)>("edgeval_emulator_set_arithmetic")
        }?;
        set(arithmetic as c_int);
        Ok(())
    }

    fn count(&self, name: &str) -> Result<u64> {
        // SAFETY: `cross/emulator/counts.cpp` defines it with this signature.
        let count = unsafe {
            self.0
                .get::<extern "C" fn(*const c_char) -> i64>("edgeval_emulator_count")
        }?;
        Ok(count(CString::new(name)?.as_ptr()).try_into()?)
    }

    /// How much each count rises in one step of sequences that share a context.
    fn step<const N: usize>(
        &self,
        decoder: &Decoder,
        sequences: usize,
        arithmetic: Arithmetic,
        names: [&str; N],
    ) -> Result<[u64; N]> {
        let decode = |caches: &mut [Cache]| {
            let steps = caches.iter_mut().map(|cache| Step {
                cache,
                tokens: &[1],
                logits: 1,
            });
            decoder.step(&mut steps.collect::<Vec<_>>())
        };
        self.set(Arithmetic::Skipped)?;
        let mut shared = decoder.new_cache();
        decoder.feed(&mut shared, &[1; CONTEXT - OWN_TOKENS], 0)?;
        let mut caches = vec![shared; sequences];
        for _ in 0..OWN_TOKENS {
            decode(&mut caches)?;
        }

        self.set(arithmetic)?;
        let mut counts = [0; N];
        for (count, name) in counts.iter_mut().zip(names) {
            *count = self.count(name)?;
        }
        decode(&mut caches)?;
        for (count, name) in counts.iter_mut().zip(names) {
            *count = self.count(name)? - *count;
        }
        self.set(Arithmetic::Skipped)?;
        Ok(counts)
    }
}

fn two_layers(config: &Config) -> Config {
    let mut layers = Vec::new();
    for is_sliding in [true, false] {
        layers.extend(
            config
                .layers
                .iter()
                .find(|layer| layer.heads.window.is_some() == is_sliding)
                .cloned(),
        );
    }
    for (index, layer) in layers.iter_mut().enumerate() {
        layer.kv_layer = index;
    }
    Config {
        layers,
        vocab: VOCAB_FOR_LOADS,
        ..config.clone()
    }
}

/// What the matrices take in their file.
fn weight_bytes(weights: &Weights) -> Result<u64> {
    let mut bytes = 0;
    for (name, shape) in weights.config().tensors() {
        if shape.len() > 1 && name != "per_layer_token_embd.weight" {
            bytes += weights.tensor(&name)?.bytes() as u64;
        }
    }
    Ok(bytes)
}

/// What the pages in view take, with a shared one counted once. Only each sequence's last page is
/// its own.
fn kv_bytes(config: &Config, sequences: usize) -> u64 {
    let layer_bytes = config.layers.iter().map(|layer| {
        let shared_pages = CONTEXT / PAGE_TOKENS - layer.heads.first_visible(CONTEXT) / PAGE_TOKENS;
        (shared_pages + sequences)
            * PAGE_TOKENS
            * 2
            * layer.heads.kv
            * layer.heads.dim
            * size_of::<u16>()
    });
    layer_bytes.sum::<usize>() as u64
}

fn load(device: &Device, weights: &Weights) -> Result<Decoder> {
    Ok(device.load(weights, KvPrecision::Half, Capacity::new(2048, 4096), 0)?)
}

/// Every catalog shape must find room in its planned scratch for the largest steps, whole and
/// narrowed.
fn fill_the_scratch(device: &Device) -> Result<()> {
    for entry in catalog::entries() {
        let weights = if WHOLE_FOR_SCRATCH.contains(&entry.name.as_str()) {
            entry.random_weights()?
        } else {
            Weights::random_at(&two_layers(&entry.shape()?), Quant::Q4_0)?
        };
        let decoder = load(device, &weights)?;
        for logits in [CHUNK_TOKENS, CHUNK_TOKENS - 1] {
            decoder
                .feed(&mut decoder.new_cache(), &[1; CHUNK_TOKENS], logits)
                .map_err(|error| error.within(&entry.name))?;
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let device = Device::open(DeviceName::Cuda)?;
    if device.label() != "emulated" {
        return Err("this must run under cross/emulate".into());
    }
    let emulator = Emulator::open()?;
    emulator.set(Arithmetic::Skipped)?;
    fill_the_scratch(&device)?;
    let mut misses = Vec::new();
    println!(
        "| Shape | Sequences | Launches | Limit | Graphs | Allocations | Copies | Weight loads | \
         KV loads | Sector use |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|");
    for name in MODELS {
        let config = catalog::find(name)
            .ok_or("the catalog lacks the model")?
            .shape()?;
        let whole = load(&device, &Weights::random_at(&config, Quant::Q4_0)?)?;
        let sample = Weights::random_at(&two_layers(&config), Quant::Q4_0)?;
        let part = load(&device, &sample)?;
        for sequences in BATCHES {
            let names = [
                "launches",
                "graph_launches",
                "allocations",
                "copies_to_device",
                "copies_from_device",
                "plain_twin_launches",
            ];
            let [launches, graphs, allocations, to, from, twins] =
                emulator.step(&whole, sequences, Arithmetic::Skipped, names)?;
            let names = [
                "weight_bytes_fetched",
                "weight_bytes_used",
                "kv_bytes_fetched",
                "kv_bytes_used",
            ];
            let [weights, weights_used, kv, kv_used] =
                emulator.step(&part, sequences, Arithmetic::OnlyCounted, names)?;

            let limit = 18 * config.layers.len() as u64 + 20;
            let copies = to + from;
            let weight_loads = weights as f64 / weight_bytes(&sample)? as f64;
            let kv_loads = kv as f64 / kv_bytes(sample.config(), sequences) as f64;
            let sector_use = (weights_used as f64 / weights as f64).min(kv_used as f64 / kv as f64);
            println!(
                "| {name} | {sequences} | {launches} | {limit} | {graphs} | {allocations} | \
                 {copies} | {weight_loads:.3} | {kv_loads:.3} | {sector_use:.3} |"
            );
            let targets = [
                ("launches", launches <= limit),
                ("one graph of tuned kernels", graphs == 1 && twins == 0),
                ("allocations", allocations == 0),
                ("copies", copies <= 4),
                ("weight loads", (1.0..=1.1).contains(&weight_loads)),
                ("KV loads", (1.0..=1.1).contains(&kv_loads)),
                ("sector use", sector_use >= 0.9),
            ];
            let missed = targets.iter().filter(|(_, is_met)| !is_met);
            misses.extend(
                missed.map(|(target, _)| format!("{target} ({name}, {sequences} sequences)")),
            );
        }
    }
    if misses.is_empty() {
        Ok(())
    } else {
        Err(format!("missed: {}", misses.join("; ")).into())
    }
}
