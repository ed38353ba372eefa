//! Gumbel-max sampling: the token with the highest `logit / temperature + noise` wins.
//!
//! The noise depends only on the draw's key, the position and the token, so scheduling cannot
//! change a result, and runs at different temperatures share the same noise.

mod distribution;
mod scan;
#[cfg(test)]
mod tests;

pub use self::distribution::Distributions;
use self::scan::{RUN, Scanned};
use crate::chat::Settings;
use crate::random::{derive, unit};

/// No noise exceeds `-ln(-ln(1 - 2^-53))`, nor falls below `-ln(-ln(2^-53))`.
const NOISE_SPAN: f64 = 36.8 + 3.7;

#[derive(Clone, Debug)]
pub struct Sampler {
    pub settings: Settings,
    pub key: u64,
}

/// The first token with the highest logit, and that logit.
pub fn argmax(logits: &[f32]) -> (u32, f32) {
    let scanned = Scanned::new(logits);
    (scanned.argmax(), scanned.highest)
}

pub fn suppress(logits: &mut [f32], tokens: &[u32]) {
    for &token in tokens {
        if let Some(logit) = logits.get_mut(token as usize) {
            *logit = f32::NEG_INFINITY;
        }
    }
}

/// A draw from the Gumbel distribution.
fn noise(bits: u64) -> f64 {
    -(-unit(bits).ln()).ln()
}

/// The token with the highest score and noise, with no filter.
///
/// Noise takes two logarithms, and nearly every token is so far behind that only random bits with
/// many leading ones could make it win. So the bits are looked at first.
fn unfiltered_winner(scanned: &Scanned, temperature: f64, key: u64) -> u32 {
    let score = |logit: f32| (f64::from(logit) - f64::from(scanned.highest)) / temperature;
    let mut winner = scanned.argmax();
    let mut best = noise(derive(key, winner.into()));
    let runs = scanned.logits.chunks(RUN).zip(&scanned.peaks);
    for (first, (run, &peak)) in (0..).step_by(RUN).zip(runs) {
        let can_be_drawn = score(peak) > -NOISE_SPAN;
        if !can_be_drawn {
            continue;
        }
        // To gain `gap`, `1 - unit(bits)` must be under `exp(-gap)`. The rest allows for rounding.
        let share = 2.0 * (score(peak) - best).exp() + 4.0 * f64::EPSILON;
        let least_bits = u64::MAX - (share * u64::MAX as f64) as u64;
        for (token, &logit) in (first..).zip(run) {
            let bits = derive(key, u64::from(token));
            if bits < least_bits || score(logit) <= -NOISE_SPAN {
                continue;
            }
            let noisy = score(logit) + noise(bits);
            if noisy > best || (noisy == best && token < winner) {
                winner = token;
                best = noisy;
            }
        }
    }
    winner
}

impl Sampler {
    /// The tokens left by the filters, each with `logit / temperature` less the highest such
    /// value. The order of the filters is that of transformers.
    fn candidates(&self, scanned: &Scanned, temperature: f64) -> Vec<(u32, f64)> {
        let score = |logit: f32| (f64::from(logit) - f64::from(scanned.highest)) / temperature;
        // Top-k keeps nothing below this, so the rest need no score.
        let floor = self
            .settings
            .top_k
            .and_then(|count| scanned.reached_by(count))
            .map_or(f64::NEG_INFINITY, score);
        let tokens = scanned.tokens(|logit| score(logit) >= floor && score(logit) > -NOISE_SPAN);
        let mut kept: Vec<(u32, f64)> =
            tokens.map(|(token, logit)| (token, score(logit))).collect();
        let best_first = |a: &(u32, f64), b: &(u32, f64)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        if let Some(count) = self
            .settings
            .top_k
            .filter(|count| (1..kept.len()).contains(count))
        {
            let cut = kept.select_nth_unstable_by(count - 1, best_first).1.1;
            kept.retain(|(_, score)| *score >= cut);
        }
        if let Some(share) = self.settings.top_p.filter(|share| *share < 1.0) {
            kept.sort_unstable_by(best_first);
            let mut wanted = share * kept.iter().map(|(_, score)| score.exp()).sum::<f64>();
            let enough = kept.iter().position(|(_, score)| {
                wanted -= score.exp();
                wanted <= 0.0
            });
            kept.truncate(enough.map_or(kept.len(), |last| last + 1));
        }
        if let Some(ratio) = self.settings.min_p {
            kept.retain(|(_, score)| *score >= ratio.ln());
        }
        kept
    }

    fn temperature(&self) -> Option<f64> {
        self.settings
            .temperature
            .filter(|temperature| *temperature > 0.0)
    }

    /// Each token that [`Self::sample`] can give, and how often it does.
    pub fn chances(&self, logits: &[f32]) -> Vec<(u32, f64)> {
        let scanned = Scanned::new(logits);
        let greedy = scanned.argmax();
        let Some(temperature) = self.temperature() else {
            return vec![(greedy, 1.0)];
        };
        let candidates = self.candidates(&scanned, temperature);
        let total: f64 = candidates.iter().map(|(_, score)| score.exp()).sum();
        candidates
            .into_iter()
            .map(|(token, score)| (token, score.exp() / total))
            .collect()
    }

    /// The token at `position` of the reply.
    pub fn sample(&self, logits: &[f32], position: usize) -> u32 {
        let scanned = Scanned::new(logits);
        let greedy = scanned.argmax();
        let Some(temperature) = self.temperature() else {
            return greedy;
        };
        let key = derive(self.key, position as u64);
        // Top-k leaves so few candidates that it needs no shortcut.
        if self.settings.top_k.is_none() {
            let winner = unfiltered_winner(&scanned, temperature, key);
            let is_unfiltered = self.settings.top_p.is_none() && self.settings.min_p.is_none();
            // Every filter keeps the likeliest token.
            if is_unfiltered || winner == greedy {
                return winner;
            }
        }
        let noisy = |(token, score): (u32, f64)| (token, score + noise(derive(key, token.into())));
        let candidates = self
            .candidates(&scanned, temperature)
            .into_iter()
            .map(noisy);
        candidates
            .max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.cmp(&a.0)))
            .map_or(greedy, |(token, _)| token)
    }
}
