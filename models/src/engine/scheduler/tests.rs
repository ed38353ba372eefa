use candle_core::quantized::GgmlDType;

use super::*;
use crate::chat::Settings;
use crate::decoder::{Backend, KvPrecision};
use crate::engine::selfcheck;
use crate::random::Random;

/// The GPU preallocates only the KV budget plus a few spare pages.
#[test]
fn no_step_takes_more_pages_than_the_budget() {
    const MAX_PAGES: usize = 24;
    let weights = selfcheck::model(&selfcheck::architectures()[1].1, GgmlDType::Q4_0).unwrap();
    let decoder = Decoder::load(&weights, &Backend::Cpu, KvPrecision::Half, 1).unwrap();
    let config = SchedulerConfig {
        stop_tokens: Vec::new(),
        suppressed_tokens: Vec::new(),
        max_pages: MAX_PAGES,
        reuse: true,
    };
    let mut scheduler = Scheduler::new(decoder, config, Some(Drafter::new(f64::INFINITY, 32)));
    let mut random = Random::new(1);
    let mut fullest = 0;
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
            fullest = fullest.max(scheduler.decoder.pages_in_use());
            scheduler.continue_branches(plan, logits.into_iter().map(Ok).collect());
            is_due = scheduler.branches.len() >= 16;
        }
    }
    assert!((MAX_PAGES..=MAX_PAGES + 1).contains(&fullest), "{fullest}");
}
