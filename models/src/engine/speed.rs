//! Timing a decoder, and the memory bandwidth that bounds it.

use std::ops::Range;
use std::time::Instant;

use candle_core::{DType, Tensor};
use rayon::prelude::*;
use serde::Serialize;

use super::Device;
use super::device::Kind;
use super::sampler::Sampler;
use crate::chat::Settings;
use crate::decoder::{Backend, CHUNK_TOKENS, Cache, Capacity, Decoder, Step, cuda};
use crate::random::{Random, derive};
use crate::{Result, bad_input};

const BANDWIDTH_BYTES: usize = 512 << 20;

/// Tokens per second.
#[derive(Debug, Serialize)]
pub struct Speed {
    /// Reading a prompt.
    pub prefill: f64,
    /// Writing one sequence.
    pub decode: f64,
    /// The total over eight different sequences.
    pub decode_8: f64,
}

/// What to time. As in llama-bench, tokens are random and none is sampled.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Workload {
    /// Tokens to prefill, from nothing.
    pub prompt: usize,
    /// Tokens to decode for each sequence.
    pub reply: usize,
    /// Tokens that come before those, which the sequences share as a sweep's do.
    pub context: usize,
    /// The sizes of the batches to decode.
    pub sequences: Vec<usize>,
}

/// Tokens per second.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rates {
    /// Reading a prompt.
    pub prefill: f64,
    /// The total for each of [`Workload::sequences`].
    pub decode: Vec<f64>,
}

fn rate(count: usize, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    work()?;
    Ok(count as f64 / started.elapsed().as_secs_f64())
}

fn random_tokens(decoder: &Decoder, indices: Range<usize>) -> Vec<u32> {
    indices
        .map(|index| (derive(1, index as u64) % decoder.config().vocab as u64) as u32)
        .collect()
}

fn prefilled(decoder: &Decoder, count: usize, logits: usize) -> Result<Cache> {
    let mut cache = decoder.new_cache();
    decoder.feed(&mut cache, &random_tokens(decoder, 0..count), logits)?;
    Ok(cache)
}

fn decode(decoder: &Decoder, context: &Cache, sequences: usize, steps: usize) -> Result<()> {
    let mut caches = vec![context.clone(); sequences];
    for step in 0..steps {
        let tokens = random_tokens(decoder, step * sequences..(step + 1) * sequences);
        let batch = caches
            .iter_mut()
            .zip(tokens.chunks(1))
            .map(|(cache, tokens)| Step {
                cache,
                tokens,
                logits: 1,
            });
        decoder.step(&mut batch.collect::<Vec<_>>())?;
    }
    Ok(())
}

impl Workload {
    /// About what an episode with a few tools has.
    pub const DEFAULT_CONTEXT: usize = 2000;

    /// Prefills `prompt` tokens, and decodes `reply` after `context`, for each number of sequences.
    pub fn new(prompt: usize, reply: usize, context: usize, sequences: Vec<usize>) -> Self {
        Self {
            prompt,
            reply,
            context,
            sequences,
        }
    }

    /// What a decoder must have room for.
    pub fn capacity(&self) -> Capacity {
        let most = self.sequences.iter().copied().max().unwrap_or(1);
        // Each sequence has its own copy of the context's last page, and a last page of its own.
        let own = self.reply + 2 * cuda::PAGE_TOKENS;
        let longest = self.prompt.max(self.context + self.reply).max(16);
        Capacity::one_sequence(longest).with_forks(most, own)
    }

    /// Times it.
    pub fn measure(&self, decoder: &Decoder) -> Result<Rates> {
        if let Some(count) = self
            .sequences
            .iter()
            .find(|count| !(1..=CHUNK_TOKENS).contains(count))
        {
            return Err(bad_input!(
                "a step decodes 1 to {CHUNK_TOKENS} sequences, not {count}"
            ));
        }
        // The first step of each shape is slower: memory is touched, and a GPU makes its graph.
        prefilled(decoder, 16, 1)?;
        let prefill = rate(self.prompt, || prefilled(decoder, self.prompt, 1).map(drop))?;
        let context = prefilled(decoder, self.context, 0)?;
        let time = |&sequences: &usize| {
            decode(decoder, &context, sequences, 1)?;
            rate(sequences * self.reply, || {
                decode(decoder, &context, sequences, self.reply)
            })
        };
        Ok(Rates {
            prefill,
            decode: self.sequences.iter().map(time).collect::<Result<_>>()?,
        })
    }
}

/// Decodes from an empty context. A [`Workload`] can have a realistic one.
pub fn measure(decoder: &Decoder, prompt: usize, reply: usize) -> Result<Speed> {
    let Rates { prefill, decode } = Workload::new(prompt, reply, 0, vec![1, 8]).measure(decoder)?;
    Ok(Speed {
        prefill,
        decode: decode[0],
        decode_8: decode[1],
    })
}

/// The seconds that the host takes to draw a token from each of 32 rows of Gemma's 262,144 logits,
/// with its top-k and top-p, on all cores. It is the median of 21 steps.
pub fn sampling_seconds() -> f64 {
    let mut random = Random::new(1);
    let mut row = || {
        (0..262_144)
            .map(|_| random.around_zero(4.0) + random.around_zero(4.0))
            .collect()
    };
    let rows: Vec<Vec<f32>> = (0..32).map(|_| row()).collect();
    let settings = Settings {
        temperature: Some(1.0),
        top_k: Some(64),
        top_p: Some(0.95),
        ..Settings::default()
    };
    let sampler = Sampler { settings, key: 1 };
    let time = |position| {
        let started = Instant::now();
        std::hint::black_box(
            rows.par_iter()
                .map(|row| sampler.sample(row, position))
                .collect::<Vec<_>>(),
        );
        started.elapsed().as_secs_f64()
    };
    let mut times: Vec<f64> = (0..21).map(time).collect();
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn best_of_five(bytes: usize, pass: &dyn Fn() -> Result<()>) -> Result<f64> {
    (0..5).try_fold(0.0, |best: f64, _| Ok(best.max(rate(bytes, pass)?)))
}

/// [`bandwidth`] on any device.
pub fn bandwidth_on(device: &Device) -> Result<f64> {
    match &device.0 {
        Kind::Backend(backend) => bandwidth(backend),
        Kind::Cuda(gpu) => best_of_five(
            2 * BANDWIDTH_BYTES,
            &cuda::copier(gpu.context, BANDWIDTH_BYTES)?,
        ),
    }
}

/// Bytes per second, as the best of five passes: read on the CPU, read and written on a GPU.
pub fn bandwidth(backend: &Backend) -> Result<f64> {
    if let Backend::Candle(device) = backend {
        let buffer = || Tensor::zeros(BANDWIDTH_BYTES / 4, DType::F32, device);
        let from = buffer()?;
        let to = buffer()?;
        return best_of_five(2 * BANDWIDTH_BYTES, &|| {
            Ok(to
                .slice_set(&from, 0, 0)
                .and_then(|()| device.synchronize())?)
        });
    }
    let words = vec![1u64; BANDWIDTH_BYTES / 8];
    best_of_five(BANDWIDTH_BYTES, &|| {
        // Several streams at once, since one cannot keep enough reads in flight.
        let sum = |part: &[u64]| {
            let streams: [&[u64]; 4] =
                std::array::from_fn(|index| &part[index * part.len() / 4..][..part.len() / 4]);
            (0..part.len() / 4)
                .map(|at| streams[0][at] ^ streams[1][at] ^ streams[2][at] ^ streams[3][at])
                .sum::<u64>()
        };
        std::hint::black_box(words.par_chunks(1 << 20).map(sum).sum::<u64>());
        Ok(())
    })
}
