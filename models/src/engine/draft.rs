//! Speculative decoding by prompt lookup (n-gram matching), with no draft model.
//! Draft tokens are what followed an earlier occurrence of the sequence's last tokens,
//! in its own context or in recent replies. A draft token is accepted only if the
//! sampler picks that same token, so a rejected one never reaches the output:
//! it only wastes one row (token position) of a forward pass.

use std::collections::VecDeque;
use std::path::Path;
use std::str::FromStr;
use std::time::Instant;

use crate::decoder::{Decoder, Step};
use crate::{Result, files};

/// Longer matches are trusted as much as one of this length.
const MAX_MATCH_LENGTH: usize = 8;
const REMEMBERED_REPLIES: usize = 32;
/// Rows in the step that is timed against a step of one.
const TIMED_ROWS: usize = 8;

/// Whether to decode speculatively, with draft tokens from the context.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Drafting {
    /// Speculate only when the measured step cost and the acceptance rate so far
    /// predict a speed-up.
    #[default]
    Auto,
    /// Speculate whenever prompt lookup finds a match, whatever it costs.
    On,
    /// Never.
    Off,
}

impl FromStr for Drafting {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "on" => Ok(Self::On),
            "off" => Ok(Self::Off),
            _ => Err("use auto, on or off".into()),
        }
    }
}

#[derive(Clone, Copy)]
pub struct DraftToken {
    pub token: u32,
    /// The length of the n-gram match that proposed this token.
    matched: usize,
}

pub struct Drafter {
    /// The fixed cost of a forward pass (mostly reading the weights), as a multiple of
    /// the cost of one more token in the batch.
    overhead: f64,
    /// Drafts are added only while the step's batch stays within this many tokens.
    pub most_rows: usize,
    /// Newest last.
    replies: VecDeque<Vec<u32>>,
    /// Acceptance statistics, `(correct, total)`, indexed by n-gram match length.
    acceptance_stats: [(u32, u32); MAX_MATCH_LENGTH + 1],
}

/// A step's [`Drafter::overhead`] on this decoder, from the best of two timings of each size.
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

impl Drafter {
    pub fn new(overhead: f64, most_rows: usize) -> Self {
        Self {
            overhead,
            most_rows,
            replies: VecDeque::new(),
            acceptance_stats: Default::default(),
        }
    }

    pub fn clear_history(&mut self) {
        self.replies.clear();
    }

    pub fn add_to_history(&mut self, reply: &[u32]) {
        if self.replies.iter().all(|known| known != reply) {
            if self.replies.len() == REMEMBERED_REPLIES {
                self.replies.pop_front();
            }
            self.replies.push_back(reply.to_vec());
        }
    }

    /// What followed the longest, and then the latest, earlier match of the end of `tokens`.
    pub fn lookup(&self, tokens: &[u32]) -> Option<DraftToken> {
        let sources = self.replies.iter().map(Vec::as_slice).chain([tokens]);
        let guesses = sources.flat_map(|source| {
            (1..source.len())
                .filter(|&at| Some(&source[at - 1]) == tokens.last())
                .map(|at| {
                    let before = source[..at].iter().rev().zip(tokens.iter().rev());
                    DraftToken {
                        token: source[at],
                        matched: before
                            .take(4 * MAX_MATCH_LENGTH)
                            .take_while(|(a, b)| a == b)
                            .count(),
                    }
                })
        });
        guesses.max_by_key(|guess| guess.matched)
    }

    /// Updates the acceptance statistics. It is also called for proposals that were
    /// never put in a batch.
    pub fn record_acceptance(&mut self, guess: DraftToken, was_right: bool) {
        let (right, all) = &mut self.acceptance_stats[guess.matched.min(MAX_MATCH_LENGTH)];
        // Halving keeps the record to the recent past.
        if *all == 1024 {
            *right /= 2;
            *all /= 2;
        }
        *right += u32::from(was_right);
        *all += 1;
    }

    /// Proposes a limited number of draft tokens to follow `tokens`, for a step whose
    /// batch already holds `rows` tokens.
    ///
    /// A draft token costs one row now. If accepted, it saves a row of a later step and
    /// `overhead / rows` of its fixed cost. Drafting stops when the expected saving is
    /// no more than the cost.
    pub fn draft(&self, tokens: &[u32], rows: usize, most: usize) -> Vec<u32> {
        let saving = 1.0 + self.overhead / rows as f64;
        let mut chance = 1.0;
        let mut all = tokens.to_vec();
        while all.len() - tokens.len() < most
            && let Some(guess) = self.lookup(&all)
        {
            let (right, tried) = self.acceptance_stats[guess.matched.min(MAX_MATCH_LENGTH)];
            chance *= f64::from(right + 1) / f64::from(tried + 2);
            if chance * saving <= 1.0 {
                break;
            }
            all.push(guess.token);
        }
        all.split_off(tokens.len())
    }
}

#[cfg(test)]
mod tests {
    use super::Drafter;

    #[test]
    fn guesses_are_made_only_while_they_pay() {
        let tokens = [1, 2, 3, 4, 5, 9, 3, 7, 1, 2, 3];
        let mut drafter = Drafter::new(3.0, 16);
        assert_eq!(
            Drafter::new(f64::INFINITY, 16).draft(&tokens, 1, 3),
            [4, 5, 9]
        );
        assert_eq!(
            (drafter.draft(&tokens, 1, 3), drafter.draft(&tokens, 8, 3)),
            (vec![4], vec![])
        );
        let guess = drafter.lookup(&tokens).unwrap();
        for _ in 0..20 {
            drafter.record_acceptance(guess, true);
        }
        assert_eq!(
            (drafter.draft(&tokens, 1, 3), drafter.draft(&tokens, 8, 3)),
            (vec![4, 5], vec![4])
        );
        for _ in 0..200 {
            drafter.record_acceptance(guess, false);
        }
        assert!(drafter.draft(&tokens, 1, 3).is_empty());
        drafter.add_to_history(&[7, 1, 2, 3, 8]);
        assert_eq!(drafter.lookup(&tokens).unwrap().token, 8);
    }
}
