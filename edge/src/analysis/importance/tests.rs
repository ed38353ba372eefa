//! The estimator against exact enumeration, on real draws from a tiny model.

use std::path::Path;

use edgeval_models::Model;
use edgeval_models::chat::{Likelihood, Message, Request, SamplingSeed, Settings};
use edgeval_models::decoder::{Backend, Cache, Decoder};
use edgeval_models::engine::{DeviceChoice, Local, Options};
use edgeval_models::format::Prompter;
use edgeval_models::random::Random;
use edgeval_models::weights::Checkpoint;
use futures::executor::block_on;
use futures::future::join_all;

use super::{Draw, Rate, estimate};
use crate::analysis::intervals::interval;
use crate::types::Ratio;

const REPLY_TOKENS: usize = 4;
const TOP_K: usize = 4;
/// Each trial takes its tasks from these, and its repeats from those that were drawn.
const POPULATION: usize = 24;
const DRAWN_REPEATS: u32 = 150;
const TRIALS: usize = 1000;
const RUN: [f64; 3] = [0.0, 0.4, 1.0];

/// A reply, with the logits of the tokens that top-k kept at each step, and which was taken.
#[derive(Clone, Default)]
struct Leaf {
    tokens: Vec<u32>,
    steps: Vec<(Vec<f64>, usize)>,
}

impl Leaf {
    /// Worked out plainly, apart from the sampler.
    fn probability(&self, temperature: f64, top_p: f64) -> f64 {
        let of_step = |(logits, taken): &(Vec<f64>, usize)| {
            let weights: Vec<f64> = logits
                .iter()
                .map(|it| ((it - logits[0]) / temperature).exp())
                .collect();
            let wanted = top_p * weights.iter().sum::<f64>();
            let is_needed = |&count: &usize| weights[..count].iter().sum::<f64>() < wanted;
            let kept = &weights[..(0..TOP_K).take_while(is_needed).count()];
            kept.get(*taken).unwrap_or(&0.0) / kept.iter().sum::<f64>()
        };
        self.steps.iter().map(of_step).product()
    }

    /// Tasks differ in how many departures from the likeliest token they forgive.
    fn outcome(&self, task: usize) -> (bool, Ratio) {
        let departures = self.steps.iter().filter(|(_, taken)| *taken > 0).count();
        let calls = self
            .tokens
            .iter()
            .zip(&self.steps)
            .filter(|(token, _)| *token % 3 > 0);
        let nested = calls.map(|(_, (_, taken))| Ratio::from(*taken > 0)).sum();
        (departures < task % 4, nested)
    }
}

fn enumerate(
    decoder: &Decoder,
    prompter: &Prompter,
    mut cache: Cache,
    feed: &[u32],
    so_far: Leaf,
) -> Vec<Leaf> {
    let logits = decoder.feed(&mut cache, feed, 1).unwrap().remove(0);
    let mut best: Vec<(u32, f32)> = (0..).zip(logits).collect();
    best.sort_by(|a, b| b.1.total_cmp(&a.1));
    let logits: Vec<f64> = best[..TOP_K].iter().map(|it| it.1.into()).collect();
    let mut leaves = Vec::new();
    for (taken, &(token, _)) in best[..TOP_K].iter().enumerate() {
        let mut leaf = so_far.clone();
        leaf.tokens.push(token);
        leaf.steps.push((logits.clone(), taken));
        if leaf.tokens.len() == REPLY_TOKENS || prompter.stop_tokens().any(|stop| stop == token) {
            leaves.push(leaf);
        } else {
            leaves.extend(enumerate(decoder, prompter, cache.clone(), &[token], leaf));
        }
    }
    leaves
}

struct Task {
    leaves: Vec<Leaf>,
    /// For each temperature that was run and each repeat: the reply's leaf, and its likelihood.
    drawn: Vec<Vec<(usize, Likelihood)>>,
}

fn population(top_p: f64) -> Vec<Task> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../models/tests/fixtures/llama");
    let options = Options {
        device: DeviceChoice::Cpu,
        threads: 1,
        ..Options::default()
    };
    let checkpoint = Checkpoint::open(&path).unwrap();
    let decoder = options
        .load_decoder(&checkpoint, &Backend::Cpu, 256)
        .unwrap();
    let prompter = options.load_prompter(&checkpoint).unwrap().0;
    let model = Local::open("tiny", &path, options).unwrap();
    let settings = |temperature| {
        let asked = Settings {
            temperature: Some(temperature),
            top_k: Some(TOP_K),
            top_p: Some(top_p),
            max_tokens: Some(REPLY_TOKENS),
            ..Settings::default()
        };
        model.resolve_settings(&asked).unwrap()
    };
    let task = |task: usize| {
        let request = |temperature, repeat| Request {
            messages: vec![Message::User {
                content: format!("task {}", task * 37),
            }],
            settings: settings(temperature),
            draw: SamplingSeed {
                task: task.to_string(),
                repeat,
                ..SamplingSeed::default()
            },
            ..Request::default()
        };
        let prompt = prompter.encode(&request(0.0, 0)).unwrap();
        let leaves = enumerate(
            &decoder,
            &prompter,
            decoder.new_cache(),
            &prompt,
            Leaf::default(),
        );
        let draw = async |request: Request| {
            let (reply, receipt) = model.reply_with_receipt(&request).await;
            let reply = reply.unwrap();
            let mut likelihood = receipt.likelihood.unwrap();
            if !likelihood.has_filters_of(&settings(1.0)) {
                let nothing = Likelihood::of_nothing(&settings(1.0), &[]);
                likelihood = model.likelihood(&request, &reply, nothing).await.unwrap();
            }
            let leaf = leaves.iter().position(|leaf| leaf.tokens == reply.tokens);
            (leaf.unwrap(), likelihood)
        };
        let drawn = RUN.map(|temperature| {
            let repeats = if temperature == 0.0 { 1 } else { DRAWN_REPEATS };
            block_on(join_all(
                (0..repeats).map(|repeat| draw(request(temperature, repeat))),
            ))
        });
        Task {
            leaves,
            drawn: drawn.into(),
        }
    };
    (0..POPULATION).map(task).collect()
}

/// The population's score and nested error rate.
fn truth(population: &[Task], temperature: f64, top_p: f64) -> [f64; 2] {
    let [mut passes, mut errors, mut calls] = [0.0; 3];
    for (index, task) in population.iter().enumerate() {
        for leaf in &task.leaves {
            let probability = leaf.probability(temperature, top_p);
            let (passed, nested) = leaf.outcome(index);
            passes += probability * f64::from(passed);
            errors += probability * nested.count as f64;
            calls += probability * nested.out_of as f64;
        }
    }
    [passes / population.len() as f64, errors / calls]
}

/// One task as a sweep would have it, with so many repeats at each temperature of [`RUN`].
fn sample_task(
    population: &[Task],
    repeats: [u32; 3],
    target: f64,
    random: &mut Random,
) -> Vec<Draw> {
    let index = random.below(population.len());
    let task = &population[index];
    let first = random.below(DRAWN_REPEATS as usize) as u32;
    let mut draws = Vec::new();
    for (source, &repeats) in repeats.iter().enumerate() {
        let is_greedy = RUN[source] == 0.0;
        for repeat in first..first + repeats {
            let drawn = &task.drawn[source];
            let (leaf, likelihood) = &drawn[repeat as usize % drawn.len()];
            let (passed, nested) = task.leaves[*leaf].outcome(index);
            draws.push(Draw {
                source,
                noise: (!is_greedy).then_some((0, repeat)),
                log_p: RUN.map(|run| likelihood.log_at(run).unwrap()).into(),
                log_target: likelihood.log_at(target).unwrap(),
                passed,
                nested,
            });
        }
    }
    draws
}

#[test]
fn likelihoods_are_exact_and_intervals_cover_the_enumerated_curve() {
    let mut random = Random::new(1);
    for top_p in [1.0, 0.9] {
        let population = population(top_p);
        for task in &population {
            for (leaf, likelihood) in task.drawn.iter().flatten() {
                for temperature in [0.1, 0.4, 0.75, 2.0] {
                    let exact = task.leaves[*leaf].probability(temperature, top_p);
                    let kept = likelihood.log_at(temperature).unwrap().exp();
                    assert!(
                        (kept - exact).abs() <= 1e-4 * exact + 1e-15,
                        "{kept} for {exact}"
                    );
                }
            }
        }
        let cases = [
            (20, [0, 4, 4], 0.2),
            (20, [0, 4, 4], 0.6),
            (20, [0, 4, 4], 0.8),
            (200, [0, 2, 2], 0.6),
            (100, [0, 1, 1], 0.6),
            (40, [1, 4, 4], 0.1),
            (30, [1, 0, 8], 0.5),
            (100, [0, 6, 1], 1.0),
            (100, [0, 0, 8], 0.3),
            (30, [0, 0, 4], if top_p < 1.0 { 1.0 } else { 1.3 }),
        ];
        for (tasks, repeats, target) in cases {
            let truth = truth(&population, target, top_p);
            let mut covered = [Ratio::default(); 2];
            let mut errors = 0.0;
            for _ in 0..TRIALS {
                let task = |_| sample_task(&population, repeats, target, &mut random);
                let found = estimate(&(0..tasks).map(task).collect::<Vec<_>>());
                errors += found.score.map_or(0.0, |it| it.value - truth[0]);
                for (at, rate) in [found.score, found.nested_error_rate].iter().enumerate() {
                    if let Some(Rate { interval, .. }) = rate {
                        covered[at] +=
                            Ratio::from((interval.low..=interval.high).contains(&truth[at]));
                    }
                }
            }
            let bias = errors / covered[0].out_of as f64;
            let case = format!("top-p {top_p}, {tasks} tasks of {repeats:?}, at {target}");
            println!(
                "{case}: {truth:.3?} covered {} and {}, bias {bias:.4}",
                covered[0], covered[1]
            );
            assert!(
                (0.93..0.985).contains(&covered[0].rate().unwrap()),
                "{case}"
            );
        }
    }
}

fn draw(repeat: u32, log_target: f64, passed: bool) -> Draw {
    Draw {
        source: 0,
        noise: Some((0, repeat)),
        log_p: vec![-1.0, -1.0],
        log_target,
        passed,
        nested: Ratio::default(),
    }
}

#[test]
fn at_the_only_temperature_that_was_run_it_is_the_measured_row() {
    let passes = [0, 1, 4, 4, 2, 3, 0, 4, 1, 4];
    let task = |count: u32| {
        (0..4)
            .map(|repeat| draw(repeat, -1.0, repeat < count))
            .collect()
    };
    let found = estimate(&passes.map(task));
    let measured = interval(&passes.map(|count| Ratio::new(count.into(), 4))).unwrap();
    let score = found.score.unwrap();
    assert_eq!(
        (score.value, found.effective_size, found.coverage),
        (0.575, 40.0, 1.0)
    );
    assert!(
        (score.interval.low - measured.low).abs() + (score.interval.high - measured.high).abs()
            < 1e-9
    );
    assert!(found.nested_error_rate.is_none());
}

#[test]
fn episodes_that_share_their_noise_count_once() {
    let twin = |draw: &Draw| Draw {
        source: 1,
        ..draw.clone()
    };
    let once: Vec<Draw> = (0..6)
        .map(|repeat| draw(repeat, -1.0, repeat < 2))
        .collect();
    let twice: Vec<Draw> = once.iter().map(twin).chain(once.clone()).collect();
    assert_eq!(
        estimate(&[twice.clone(), twice]).effective_size.round(),
        12.0
    );
}

#[test]
fn draws_that_the_target_would_seldom_give_support_nothing() {
    let task = |log_target: f64| {
        (0..20)
            .map(|repeat| draw(repeat, log_target, true))
            .collect()
    };
    let found = estimate(&[task(-1.0), task(-9.0)]);
    assert!(found.effective_size > 19.0 && found.score.is_none());
    assert!(estimate(&[task(f64::NEG_INFINITY)]).score.is_none());
    assert!(estimate(&[]).score.is_none());
}
