use candle_core::quantized::GgmlDType;

use super::*;
use crate::chat::Settings;
use crate::decoder::{Backend, Capacity, KvPrecision};
use crate::engine::selfcheck;
use crate::random::Random;

/// The most pages of each kind, and the most states, that a busy scheduler ever holds.
fn fullest(config: &serde_json::Value, pages: usize, states: usize) -> Room {
    let weights = selfcheck::model(config, GgmlDType::Q4_0).unwrap();
    let decoder = Decoder::load(&weights, &Backend::Cpu, KvPrecision::Half, 1).unwrap();
    let mut fullest = Room::none(decoder.cache_layout());
    let config = SchedulerConfig {
        stop_tokens: Vec::new(),
        suppressed_tokens: Vec::new(),
        budget: Room {
            pages: vec![pages; fullest.pages.len()],
            states,
        },
        reuse: true,
    };
    let mut scheduler = Scheduler::new(decoder, config, Some(Drafter::new(f64::INFINITY, 32)));
    let mut random = Random::new(1);
    for id in 0..1500 {
        // New prompts go on from live ones, as the turns of related episodes do.
        let earlier = random
            .pick(&scheduler.branches)
            .filter(|branch| branch.tokens.len() < 90);
        let mut prompt = earlier
            .map(|branch| branch.tokens.clone())
            .unwrap_or_default();
        prompt.extend((0..2 + random.below(9)).map(|_| random.below(50) as u32));
        let sampler = Sampler {
            settings: Settings {
                temperature: Some(1.0),
                ..Settings::default()
            },
            key: id,
        };
        let job = Job {
            id,
            sampler,
            grammar: None,
            prompt_tokens: prompt.len(),
            max_tokens: 4,
            context: 128,
        };
        scheduler.submit(prompt, job);
        // Six prompts arrive between steps, unless too many are waiting.
        let mut is_due = id % 6 == 5;
        while is_due {
            let plan = scheduler.plan();
            let logits = scheduler.compute(&plan).unwrap();
            let excess = scheduler.decoder.in_use().beyond(&fullest);
            fullest = fullest.plus(&excess);
            scheduler.continue_branches(plan, logits.into_iter().map(Ok).collect());
            is_due = scheduler.branches.len() >= 16;
        }
    }
    fullest
}

/// The GPU preallocates only the KV budget plus a few spare pages.
#[test]
fn no_step_takes_more_than_the_budget() {
    const PAGES: usize = 24;
    const STATES: usize = 12;
    let plain = selfcheck::architectures().swap_remove(1).1;
    let sliding = selfcheck::architectures().swap_remove(2).1;
    let recurrent = selfcheck::other_architectures().swap_remove(4).1;
    for (config, states) in [(plain, 0), (sliding, 0), (recurrent, STATES)] {
        let fullest = fullest(&config, PAGES, states);
        let most_pages = *fullest.pages.iter().max().unwrap();
        assert!((PAGES..=PAGES + 1).contains(&most_pages), "{fullest:?}");
        assert!(
            (states..=states + 1).contains(&fullest.states),
            "{fullest:?}"
        );
    }
}

#[test]
fn a_sliding_layer_holds_no_more_than_its_window_and_a_step() {
    let weights = selfcheck::model(&selfcheck::architectures()[2].1, GgmlDType::Q4_0).unwrap();
    let decoder = Decoder::load(&weights, &Backend::Cpu, KvPrecision::Half, 1).unwrap();
    let planned = Capacity::one_sequence(2048).room(decoder.cache_layout(), decoder.page_tokens());
    let mut cache = decoder.new_cache();
    for _ in 0..8 {
        decoder.feed(&mut cache, &[7; 256], 0).unwrap();
        assert!(decoder.in_use().beyond(&planned).is_none());
    }
    let [sliding, global] = decoder.in_use().pages[..] else {
        panic!("Gemma has two kinds of layers");
    };
    assert_eq!(global * decoder.page_tokens(), 2048);
    assert!(4 * sliding < global, "{sliding} pages");
}
