//! The probability with which the sampler gives each token, at many temperatures at once.
//!
//! A softmax for each temperature would cost more than the forward pass. So a row is read once: its
//! likeliest tokens are kept exactly, and the rest are counted in narrow bins of their logits.

use super::NOISE_SPAN;
use super::scan::{RUN, Scanned};
use crate::chat::Scope;

/// The tokens that are kept exactly, unless top-k asks for another number.
const HEAD: usize = 64;
/// The likeliest tokens, about which a grammar is asked.
const CHECKED: usize = 16;
const BINS: usize = 2048;
/// The width of a bin, in logits for each unit of the hottest temperature. The bins then reach 32
/// below the head at that temperature, where a token's weight is under 10^-13.
const BIN_WIDTH: f32 = 1.0 / 64.0;
/// Adding this to a small float rounds it to an integer, which lands in the lowest bits.
const ROUNDER: f32 = (1 << 23) as f32;

/// A token's place in the order in which top-p takes them.
#[derive(Clone, Copy)]
struct Rank {
    logit: f32,
    token: u32,
}

impl Rank {
    const LAST: Self = Self::after_all_at(f32::NEG_INFINITY);

    const fn after_all_at(logit: f32) -> Self {
        Self {
            logit,
            token: u32::MAX,
        }
    }

    fn is_after(self, other: Self) -> bool {
        self.logit < other.logit || (self.logit == other.logit && self.token > other.token)
    }
}

/// One token of the head, or one bin.
struct Level {
    last: Rank,
    /// The weight of each of its tokens, where the likeliest token's is 1.
    weight: f64,
    tokens: f64,
}

/// A row of logits, in order of likelihood, after top-k.
struct Histogram {
    head: Vec<Rank>,
    /// The counts of the other tokens, from the head's last logit down.
    tail: Vec<u32>,
    bin_width: f32,
}

/// The `count` likeliest tokens and any that tie with the last of them, the likeliest first.
fn likeliest(logits: &[f32], count: usize) -> Vec<Rank> {
    let scanned = Scanned::new(logits);
    let floor = scanned.reached_by(count).unwrap_or(f32::MIN).max(f32::MIN);
    let tokens = scanned.tokens(|logit| logit >= floor);
    let mut head: Vec<Rank> = tokens.map(|(token, logit)| Rank { logit, token }).collect();
    let by_logit = |a: &Rank, b: &Rank| b.logit.total_cmp(&a.logit);
    if count < head.len() {
        let cut = head.select_nth_unstable_by(count - 1, by_logit).1.logit;
        head.retain(|rank| rank.logit >= cut);
    }
    head.sort_unstable_by(|a, b| by_logit(a, b).then(a.token.cmp(&b.token)));
    head
}

/// Counts the logits that are under `top`.
fn count_in_bins(logits: &[f32], top: f32, bin_width: f32) -> Vec<u32> {
    // What is too high or too low goes to one more bin, which is dropped.
    let mut counts = [0; 2 * BINS];
    let mut bins = [0; RUN];
    let scale = 1.0 / bin_width;
    for run in logits.chunks(RUN) {
        // Apart from the counting, this loop becomes vector instructions.
        for (bin, &logit) in bins.iter_mut().zip(run) {
            let depth = (top - logit) * scale;
            let is_counted = depth > 0.0 && depth < BINS as f32;
            let place = if is_counted { depth + 0.5 } else { 0.0 };
            *bin = (place + ROUNDER).to_bits();
        }
        for &bin in &bins[..run.len()] {
            counts[bin as usize % (2 * BINS)] += 1;
        }
    }
    let used = counts.iter().rposition(|&count| count > 0).unwrap_or(0);
    counts[1..=used].to_vec()
}

impl Histogram {
    fn new(logits: &[f32], scope: &Scope) -> Self {
        let top_k = scope.top_k.filter(|it| (1..logits.len()).contains(it));
        let head = likeliest(logits, top_k.unwrap_or(HEAD));
        let bin_width = BIN_WIDTH * scope.temperatures().fold(0.0, f64::max) as f32;
        let tail = match head.last() {
            Some(last) if top_k.is_none() => count_in_bins(logits, last.logit, bin_width),
            _ => Vec::new(),
        };
        Self {
            head,
            tail,
            bin_width,
        }
    }

    /// From the likeliest down, as far as noise could make a token win.
    fn levels(&self, temperature: f64) -> impl Iterator<Item = Level> {
        let highest = self.head[0].logit;
        let top = self.head[self.head.len() - 1].logit;
        let weight_of = move |logit: f32| ((f64::from(logit - highest)) / temperature).exp();
        let head = self.head.iter().map(move |&last| Level {
            last,
            weight: weight_of(last.logit),
            tokens: 1.0,
        });
        let ratio = (-f64::from(self.bin_width) / temperature).exp();
        let mut weight = weight_of(top + self.bin_width / 2.0);
        let tail = self.tail.iter().zip(1u16..).map(move |(&count, depth)| {
            weight *= ratio;
            Level {
                last: Rank::after_all_at(top - f32::from(depth) * self.bin_width),
                weight,
                tokens: count.into(),
            }
        });
        let least = (-NOISE_SPAN).exp();
        head.chain(tail).take_while(move |it| it.weight > least)
    }

    fn at(&self, temperature: f64, scope: &Scope) -> Distribution {
        let mut distribution = Distribution {
            temperature,
            highest: self.head[0].logit,
            last: self.head[0],
            least_score: scope.min_p.map_or(-NOISE_SPAN, f64::ln),
            log_total: 0.0,
        };
        if temperature == 0.0 {
            return distribution;
        }
        let mass = |level: Level| level.weight * level.tokens;
        let wanted = match scope.top_p.filter(|share| *share < 1.0) {
            Some(share) => share * self.levels(temperature).map(mass).sum::<f64>(),
            None => f64::INFINITY,
        };
        distribution.last = match self.tail.is_empty() {
            true => self.head[self.head.len() - 1],
            false => Rank::LAST,
        };
        let least_weight = scope.min_p.unwrap_or(0.0);
        let mut total = 0.0;
        for level in self.levels(temperature) {
            if level.weight < least_weight {
                break;
            }
            let with_level = total + level.weight * level.tokens;
            if with_level >= wanted {
                total += level.weight * ((wanted - total) / level.weight).ceil().max(1.0);
                distribution.last = level.last;
                break;
            }
            total = with_level;
        }
        distribution.log_total = total.ln();
        distribution
    }
}

/// The sampler's distribution at one temperature.
struct Distribution {
    temperature: f64,
    highest: f32,
    /// The last token that top-k and top-p keep.
    last: Rank,
    /// What min-p keeps.
    least_score: f64,
    log_total: f64,
}

impl Distribution {
    fn log_p(&self, rank: Rank) -> Option<f64> {
        if rank.is_after(self.last) {
            return None;
        }
        if self.temperature == 0.0 {
            return Some(0.0);
        }
        let score = (f64::from(rank.logit) - f64::from(self.highest)) / self.temperature;
        (score >= self.least_score).then_some(score - self.log_total)
    }
}

/// One for each temperature of a [`Scope`].
pub struct Distributions(Vec<Option<Distribution>>);

impl Distributions {
    pub fn new(logits: &[f32], scope: &Scope) -> Self {
        let histogram = Histogram::new(logits, scope);
        let at =
            |temperature| (!histogram.head.is_empty()).then(|| histogram.at(temperature, scope));
        Self(scope.temperatures().map(at).collect())
    }

    /// The same where a grammar refuses some tokens after they are drawn, and has the sampler draw
    /// again. `refused` is given the likeliest tokens, and may name others too.
    ///
    /// That is exact unless a filter is on and keeps a refused token. The filter is then taken to
    /// have been applied without it, as it is in the second draw.
    pub fn with_redraws<E>(
        logits: &[f32],
        scope: &Scope,
        refused: impl FnOnce(&[u32]) -> Result<Vec<u32>, E>,
    ) -> Result<Self, E> {
        let checked = likeliest(logits, CHECKED);
        let checked: Vec<u32> = checked.iter().map(|rank| rank.token).collect();
        let refused = refused(&checked)?;
        let mut first_draw = Self::new(logits, scope);
        if refused.is_empty() {
            return Ok(first_draw);
        }
        let mut allowed = logits.to_vec();
        super::suppress(&mut allowed, &refused);
        let second_draw = Self::new(&allowed, scope);
        let rank = |&token: &u32| Rank {
            logit: logits[token as usize],
            token,
        };
        let earlier = |a: Rank, b: Rank| if a.is_after(b) { b } else { a };
        let best_refused = refused.iter().map(rank).fold(Rank::LAST, earlier);
        for (first, second) in first_draw.0.iter_mut().zip(second_draw.0) {
            if first
                .as_ref()
                .is_some_and(|it| it.log_p(best_refused).is_some())
            {
                *first = second;
            }
        }
        Ok(first_draw)
    }

    /// The logarithm of a token's probability at each temperature; `None` where it has none.
    pub fn log_p(&self, token: u32, logit: f32) -> impl Iterator<Item = Option<f64>> {
        let rank = Rank { logit, token };
        self.0.iter().map(move |it| it.as_ref()?.log_p(rank))
    }
}
