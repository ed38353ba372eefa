use super::*;
use crate::chat::{Draw, Likelihood};
use crate::random::Random;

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
    let noisy = |&(token, score): &(u32, f64)| score - (-unit(derive(key, token.into())).ln()).ln();
    kept.iter()
        .max_by(|a, b| noisy(a).total_cmp(&noisy(b)))
        .unwrap()
        .0
}

#[test]
fn skipping_runs_of_logits_changes_no_draw() {
    let mut random = Random::new(3);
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

/// Like a real model's: a few tokens far ahead of a broad tail, and perhaps most ruled out.
fn realistic_logits(random: &mut Random, length: usize) -> Vec<f32> {
    let mut logits: Vec<f32> = (0..length)
        .map(|_| random.around_zero(4.0) + random.around_zero(4.0))
        .collect();
    let lead = *random.pick(&[2.0, 10.0, 25.0]).unwrap();
    for _ in 0..5 {
        logits[random.below(length)] = 6.0 + lead + random.around_zero(2.0);
    }
    let allowed = *random.pick(&[1, 1, 300]).unwrap();
    for logit in logits.iter_mut().skip(1) {
        if random.below(allowed) > 0 {
            *logit = f32::NEG_INFINITY;
        }
    }
    logits
}

/// Half the sum of the differences from [`Sampler::chances`], which sorts every token.
fn distance_from_exact(
    logits: &[f32],
    settings: &Settings,
    found: &Distributions,
    at: usize,
) -> f64 {
    let sampler = Sampler {
        settings: settings.clone(),
        key: 0,
    };
    let mut exact = vec![0.0; logits.len()];
    for (token, chance) in sampler.chances(logits) {
        exact[token as usize] = chance;
    }
    let found = |token: usize| {
        let log_p = found.log_p(token as u32, logits[token]).nth(at).unwrap();
        log_p.map_or(0.0, f64::exp)
    };
    let differences = (0..logits.len()).map(|token| (found(token) - exact[token]).abs());
    differences.sum::<f64>() / 2.0
}

#[test]
fn the_distributions_are_those_of_the_sampler_at_every_temperature() {
    let mut random = Random::new(4);
    for case in 0..90 {
        let logits = realistic_logits(&mut random, [50, 3000, 20_000][case % 3]);
        let mut settings = Settings {
            top_k: *random
                .pick(&[None, None, Some(1), Some(40), Some(200)])
                .unwrap(),
            top_p: *random
                .pick(&[None, Some(0.0), Some(0.5), Some(0.95)])
                .unwrap(),
            min_p: *random.pick(&[None, None, Some(0.05)]).unwrap(),
            ..Settings::default()
        };
        let scope = Likelihood::of_nothing(&settings, &[0.33]).scope;
        let found = Distributions::new(&logits, &scope);
        for (at, temperature) in scope.temperatures().enumerate() {
            if ![0.0, 0.05, 0.33, 0.6, 1.0, 2.0].contains(&temperature) {
                continue;
            }
            settings.temperature = Some(temperature);
            let distance = distance_from_exact(&logits, &settings, &found, at);
            // Bins blur only a cut that falls among the tokens that they count.
            let has_cut = settings.top_p.is_some() || settings.min_p.is_some();
            let tolerance = match (settings.top_k.is_some() || logits.len() < 64, has_cut) {
                (true, _) => 1e-6,
                (false, false) => 1e-3,
                (false, true) => 2e-2,
            };
            assert!(
                distance < tolerance,
                "{distance} in case {case}, {settings:?}"
            );
        }
    }
}

#[test]
fn a_refused_token_leaves_its_share_to_the_others() {
    let logits = CHANCES.map(|chance| chance.ln() as f32);
    let chances = |settings: Settings, refused: u32, temperature: f64| {
        let scope = Likelihood::of_nothing(&settings, &[]).scope;
        let at = scope
            .temperatures()
            .position(|it| it == temperature)
            .unwrap();
        let found = Distributions::with_redraws(&logits, &scope, |_| Ok::<_, ()>(vec![refused]));
        let found = found.unwrap();
        [0, 3, 4].map(|token| {
            let log_p = found.log_p(token, logits[token as usize]).nth(at).unwrap();
            (log_p.map_or(0.0, f64::exp) * 1000.0).round()
        })
    };
    assert_eq!(chances(at(1.0), 1, 1.0), [167.0, 500.0, 250.0]);
    assert_eq!(chances(at(1.0), 1, 0.0), [0.0, 1000.0, 0.0]);
    // A token outside the nucleus is never drawn, so refusing it must not move the cut.
    let nucleus = Settings {
        top_p: Some(0.72),
        ..at(1.0)
    };
    assert_eq!(chances(nucleus, 2, 1.0), [0.0, 353.0, 176.0]);
}
