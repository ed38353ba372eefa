//! Times the fixed cost of a step, which is what an accepted draft saves.

use std::path::Path;
use std::time::Instant;

use crate::decoder::{Decoder, Step};
use crate::{Result, files};

/// Rows in the step that is timed against a step of one.
const TIMED_ROWS: usize = 8;

/// The fixed cost of a step in rows, from the best of two timings of each size.
pub fn measure_overhead(decoder: &Decoder) -> Result<f64> {
    let time = |rows: usize| {
        let tokens = [0; TIMED_ROWS];
        let started = Instant::now();
        decoder.step(&mut [Step {
            cache: &mut decoder.new_cache(),
            tokens: &tokens[..rows],
            logits: rows,
        }])?;
        Result::<f64>::Ok(started.elapsed().as_secs_f64())
    };
    let one = time(1)?.min(time(1)?);
    let many = time(TIMED_ROWS)?.min(time(TIMED_ROWS)?);
    let row = ((many - one) / (TIMED_ROWS - 1) as f64).max(one / 64.0);
    Ok((one / row - 1.0).max(0.0))
}

/// [`measure_overhead`], rounded and cached in a file. candle's GPU logits vary with
/// the batch, so draft lengths, which shape the batch, must not
/// depend on how one run happened to be timed.
pub fn measure_once(note: &Path, decoder: &Decoder) -> Result<f64> {
    if let Some(overhead) = files::read_text(note)
        .ok()
        .and_then(|text| text.parse().ok())
    {
        return Ok(overhead);
    }
    let overhead = measure_overhead(decoder)?.round();
    // If the cache cannot be written, the next run might measure another value.
    // An overhead of 0 turns speculation off, which keeps runs reproducible.
    Ok(files::write(note, overhead.to_string().as_bytes()).map_or(0.0, |()| overhead))
}
