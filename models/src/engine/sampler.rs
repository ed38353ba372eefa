//! Gumbel-max sampling: the token with the highest `logit / temperature + noise` wins.
//!
//! The noise depends only on the draw's key, the position and the token, so scheduling cannot
//! change a result, and runs at different temperatures share the same noise.

use crate::chat::Settings;
use crate::random::{derive, unit};

/// No noise exceeds `-ln(-ln(1 - 2^-53))`, nor falls below `-ln(-ln(2^-53))`.
const NOISE_SPAN: f64 = 36.8 + 3.7;

#[derive(Clone, Debug)]
pub struct Sampler {
    pub settings: Settings,
    pub key: u64,
}

/// Logits are scanned once, for the highest in each run of this many. Most runs need no second
/// look.
const RUN: usize = 128;

fn highest_of(logits: &[f32]) -> f32 {
    // Unlike `f32::max`, this form becomes one vector instruction.
    let higher = |a: f32, b: f32| if b > a { b } else { a };
    let mut lanes = [f32::NEG_INFINITY; 16];
    let (whole, rest) = logits.as_chunks::<16>();
    for chunk in whole {
        for (lane, &logit) in lanes.iter_mut().zip(chunk) {
            *lane = higher(*lane, logit);
        }
    }
    lanes
        .iter()
        .chain(rest)
        .copied()
        .fold(f32::NEG_INFINITY, higher)
}

/// A row of logits, with the highest of each [`RUN`] and of all.
struct Scanned<'a> {
    logits: &'a [f32],
    peaks: Vec<f32>,
    highest: f32,
}

impl<'a> Scanned<'a> {
    fn new(logits: &'a [f32]) -> Self {
        let peaks: Vec<f32> = logits.chunks(RUN).map(highest_of).collect();
        Self {
            logits,
            highest: highest_of(&peaks),
            peaks,
        }
    }

    /// In order, each token whose logit is `wanted`. That must hold for any higher logit too.
    fn tokens(&self, wanted: impl Fn(f32) -> bool + Copy) -> impl Iterator<Item = (u32, f32)> {
        let runs = self
            .logits
            .chunks(RUN)
            .zip(&self.peaks)
            .enumerate()
            .filter(move |(_, (_, peak))| wanted(**peak));
        let tokens =
            runs.flat_map(|(index, (run, _))| ((index * RUN) as u32..).zip(run.iter().copied()));
        tokens.filter(move |(_, logit)| wanted(*logit))
    }

    fn argmax(&self) -> u32 {
        self.tokens(|logit| logit == self.highest)
            .next()
            .map_or(0, |(token, _)| token)
    }

    /// A lower bound on the `count`-th highest logit, from the chunk maxima. For top-k.
    fn reached_by(&self, count: usize) -> Option<f32> {
        let mut peaks = (1..=self.peaks.len())
            .contains(&count)
            .then(|| self.peaks.clone())?;
        Some(
            *peaks
                .select_nth_unstable_by(count - 1, |a, b| b.total_cmp(a))
                .1,
        )
    }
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
        let noisy = |(token, score): (u32, f64)| {
            (token, score - (-unit(derive(key, token.into())).ln()).ln())
        };
        let candidates = self
            .candidates(&scanned, temperature)
            .into_iter()
            .map(noisy);
        candidates
            .max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.cmp(&a.0)))
            .map_or(greedy, |(token, _)| token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chat::Draw;

    const DRAWS: u32 = 40_000;
    const CHANCES: [f64; 5] = [0.1, 0.4, 0.05, 0.3, 0.15];

    fn sample(settings: &Settings, repeat: u32, position: usize) -> usize {
        let sampler = Sampler {
            settings: settings.clone(),
            key: Draw {
                repeat,
                ..Draw::default()
            }
            .key(),
        };
        sampler.sample(&CHANCES.map(|chance| chance.ln() as f32 + 7.0), position) as usize
    }

    fn at(temperature: f64) -> Settings {
        Settings {
            temperature: Some(temperature),
            ..Settings::default()
        }
    }

    /// Each count must be within four standard deviations of its share of `odds`.
    fn assert_distribution(draw: impl Fn(u32) -> usize, odds: &[f64]) {
        let mut counts = vec![0.0; odds.len()];
        for repeat in 0..DRAWS {
            counts[draw(repeat)] += 1.0;
        }
        for (count, own) in counts.iter().zip(odds) {
            let chance = own / odds.iter().sum::<f64>();
            let draws = f64::from(DRAWS);
            assert!(
                (count - chance * draws).abs() <= 4.0 * (draws * chance * (1.0 - chance)).sqrt(),
                "{counts:?} against {odds:?}"
            );
        }
    }

    #[test]
    fn draws_follow_the_filtered_softmax() {
        let cases = [
            (at(0.0), [0.0, 1.0, 0.0, 0.0, 0.0]),
            (at(1.0), CHANCES),
            (at(0.5), CHANCES.map(|chance| chance * chance)),
            (
                Settings {
                    top_k: Some(3),
                    ..at(1.0)
                },
                [0.0, 0.4, 0.0, 0.3, 0.15],
            ),
            (
                Settings {
                    top_p: Some(0.8),
                    ..at(1.0)
                },
                [0.0, 0.4, 0.0, 0.3, 0.15],
            ),
            // Cooling first makes the top two reach 0.88, and top-k first makes them reach 0.82.
            (
                Settings {
                    top_p: Some(0.8),
                    ..at(0.5)
                },
                [0.0, 0.16, 0.0, 0.09, 0.0],
            ),
            (
                Settings {
                    top_p: Some(0.8),
                    top_k: Some(3),
                    ..at(1.0)
                },
                [0.0, 0.4, 0.0, 0.3, 0.0],
            ),
            (
                Settings {
                    top_p: Some(0.0),
                    ..at(1.0)
                },
                [0.0, 1.0, 0.0, 0.0, 0.0],
            ),
            (
                Settings {
                    min_p: Some(0.2),
                    ..at(1.0)
                },
                [0.1, 0.4, 0.0, 0.3, 0.15],
            ),
        ];
        for (settings, odds) in cases {
            assert_distribution(|repeat| sample(&settings, repeat, 0), &odds);
        }
    }

    #[test]
    fn repeats_and_positions_are_independent() {
        let joint: Vec<f64> = CHANCES
            .iter()
            .flat_map(|a| CHANCES.map(|b| a * b))
            .collect();
        assert_distribution(
            |pair| 5 * sample(&at(1.0), 2 * pair, 0) + sample(&at(1.0), 2 * pair + 1, 0),
            &joint,
        );
        assert_distribution(
            |repeat| 5 * sample(&at(1.0), repeat, 0) + sample(&at(1.0), repeat, 1),
            &joint,
        );
    }

    /// The definition, with no shortcut: every token gets a score, and a sort decides the filters.
    fn sample_slowly(sampler: &Sampler, logits: &[f32], position: usize) -> u32 {
        let Settings {
            temperature,
            top_k,
            top_p,
            ..
        } = sampler.settings;
        let highest = f64::from(logits.iter().copied().fold(f32::NEG_INFINITY, f32::max));
        let scores = logits
            .iter()
            .map(|&logit| (f64::from(logit) - highest) / temperature.unwrap());
        let mut kept: Vec<(u32, f64)> = (0..)
            .zip(scores)
            .filter(|(_, score)| *score > -NOISE_SPAN)
            .collect();
        kept.sort_by(|a, b| b.1.total_cmp(&a.1));
        if let Some(&(_, cut)) = top_k.and_then(|count| kept.get(count - 1)) {
            kept.retain(|(_, score)| *score >= cut);
        }
        if let Some(share) = top_p {
            let mut wanted = share * kept.iter().map(|(_, score)| score.exp()).sum::<f64>();
            kept.retain(|(_, score)| {
                let is_needed = wanted > 0.0;
                wanted -= score.exp();
                is_needed
            });
        }
        let key = derive(sampler.key, position as u64);
        let noisy =
            |&(token, score): &(u32, f64)| score - (-unit(derive(key, token.into())).ln()).ln();
        kept.iter()
            .max_by(|a, b| noisy(a).total_cmp(&noisy(b)))
            .unwrap()
            .0
    }

    #[test]
    fn skipping_runs_of_logits_changes_no_draw() {
        let mut random = crate::random::Random::new(3);
        for case in 0..600 {
            let length = [70, 1000, 20_000][case % 3] + random.below(RUN);
            // Coarse logits tie at the cut, and a grammar leaves few that are finite.
            let grain = *random.pick(&[1e-6, 0.5]).unwrap();
            let allowed = *random.pick(&[1, 1, 50]).unwrap();
            let mut logits: Vec<f32> = (0..length)
                .map(|_| (random.around_zero(9.0) / grain).round() * grain)
                .collect();
            for logit in logits.iter_mut().skip(1) {
                if random.below(allowed) > 0 {
                    *logit = f32::NEG_INFINITY;
                }
            }
            let settings = Settings {
                top_k: *random
                    .pick(&[None, Some(1), Some(7), Some(64), Some(5000)])
                    .unwrap(),
                top_p: *random.pick(&[None, Some(0.5), Some(0.95)]).unwrap(),
                ..at(*random.pick(&[0.05, 1.0, 3.0]).unwrap())
            };
            let sampler = Sampler {
                settings,
                key: random.bits(),
            };
            assert_eq!(
                sampler.sample(&logits, case),
                sample_slowly(&sampler, &logits, case),
                "{sampler:?}"
            );
        }
    }

    #[test]
    fn temperatures_are_paired() {
        // Under the same noise, cooling can only move the choice to a likelier token.
        for repeat in 0..2000 {
            assert!(CHANCES[sample(&at(0.6), repeat, 3)] >= CHANCES[sample(&at(1.0), repeat, 3)]);
        }
    }
}
