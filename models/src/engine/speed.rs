//! Timing a decoder, and the memory bandwidth that bounds it.

use std::time::Instant;

use candle_core::{DType, Tensor};
use rayon::prelude::*;
use serde::Serialize;

use crate::Result;
use crate::decoder::{Backend, Cache, Decoder, Step};
use crate::random::derive;

const BANDWIDTH_BYTES: usize = 512 << 20;

/// Tokens per second.
#[derive(Debug, Serialize)]
pub struct Speed {
    pub prefill: f64,
    pub decode: f64,
    /// The total over eight different sequences.
    pub decode_8: f64,
}

fn rate(count: usize, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    work()?;
    Ok(count as f64 / started.elapsed().as_secs_f64())
}

/// As llama-bench does: random tokens, no sampling, and decoding from an empty context.
pub fn measure(decoder: &Decoder, prompt: usize, reply: usize) -> Result<Speed> {
    let token = |index: usize| (derive(1, index as u64) % decoder.config().vocab as u64) as u32;
    let decode = |sequences: usize, steps: usize| {
        let mut caches: Vec<Cache> = vec![decoder.new_cache(); sequences];
        (0..steps).try_for_each(|step| {
            let tokens: Vec<u32> = (step * sequences..(step + 1) * sequences).map(token).collect();
            let batch =
                caches.iter_mut().zip(tokens.chunks(1)).map(|(cache, tokens)| Step { cache, tokens, logits: 1 });
            decoder.step(&mut batch.collect::<Vec<_>>()).map(drop)
        })
    };
    let prefill =
        |count: usize| decoder.feed(&mut decoder.new_cache(), &(0..count).map(token).collect::<Vec<_>>(), 1).map(drop);
    // A GPU loads each kernel when it is first used.
    prefill(16)?;
    decode(1, 1)?;
    decode(8, 1)?;
    Ok(Speed {
        prefill: rate(prompt, || prefill(prompt))?,
        decode: rate(reply, || decode(1, reply))?,
        decode_8: rate(8 * reply, || decode(8, reply))?,
    })
}

/// Bytes per second, as the best of five passes: read on the CPU, read and written on a GPU.
pub fn bandwidth(backend: &Backend) -> Result<f64> {
    let best = |bytes: usize, pass: &dyn Fn() -> Result<()>| {
        (0..5).try_fold(0.0, |best: f64, _| Ok(best.max(rate(bytes, pass)?)))
    };
    if let Backend::Candle(device) = backend {
        let buffer = || Tensor::zeros(BANDWIDTH_BYTES / 4, DType::F32, device);
        let (from, to) = (buffer()?, buffer()?);
        return best(2 * BANDWIDTH_BYTES, &|| Ok(to.slice_set(&from, 0, 0).and_then(|()| device.synchronize())?));
    }
    let words = vec![1u64; BANDWIDTH_BYTES / 8];
    best(BANDWIDTH_BYTES, &|| {
        // Several streams at once, since one cannot keep enough reads in flight.
        let sum = |part: &[u64]| {
            let streams: [&[u64]; 4] = std::array::from_fn(|index| &part[index * part.len() / 4..][..part.len() / 4]);
            (0..part.len() / 4).map(|at| streams[0][at] ^ streams[1][at] ^ streams[2][at] ^ streams[3][at]).sum::<u64>()
        };
        std::hint::black_box(words.par_chunks(1 << 20).map(sum).sum::<u64>());
        Ok(())
    })
}
