use candle_core::quantized::GgmlDType;

use super::*;
use crate::chat::Settings;
use crate::decoder::{Backend, Capacity, KvPrecision};
use crate::engine::sampler::Sampler;
use crate::engine::selfcheck;
use crate::random::Random;

fn sampler(key: u64) -> Sampler {
    let settings = Settings {
        temperature: Some(1.0),
        ..Settings::default()
    };
    Sampler { settings, key }
}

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
        full_batch: 32,
    };
    let mut scheduler = Scheduler::new(decoder, config, Some(Drafter::new(f64::INFINITY)));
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
        let job = Job {
            max_tokens: 4,
            context: 128,
            ..Job::new(id, sampler(id), prompt.len())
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

/// Pages depend only on the window and the length, so a narrow model stands in for a wide one.
#[test]
fn a_long_sequence_holds_little_more_than_in_llama_cpp() {
    // The window; KiB a token in sliding and in global layers; llama.cpp's MiB at 8k and at 32k.
    let gemma_4_e2b = (512, [12, 6], [60, 204]);
    let gemma_4_12b = (1024, [320, 16], [608, 992]);
    for (window, token_kib, llama_cpp) in [gemma_4_e2b, gemma_4_12b] {
        let config = serde_json::json!({
            "model_type": "gemma3",
            "vocab_size": 32,
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 1,
            "num_key_value_heads": 1,
            "head_dim": 8,
            "sliding_window": window,
            "sliding_window_pattern": 2,
        });
        let weights = selfcheck::model(&config, GgmlDType::Q4_0).unwrap();
        for (context, theirs) in [8192, 32768].into_iter().zip(llama_cpp) {
            let decoder = Decoder::load(&weights, &Backend::Cpu, KvPrecision::Half, 1).unwrap();
            let page_tokens = decoder.page_tokens();
            let config = SchedulerConfig {
                stop_tokens: Vec::new(),
                suppressed_tokens: Vec::new(),
                budget: Capacity::new(context, context).room(decoder.cache_layout(), page_tokens),
                reuse: true,
                full_batch: 32,
            };
            let mut scheduler = Scheduler::new(decoder, config, None);
            let prompt = vec![7; context - 256];
            let job = Job {
                max_tokens: 256,
                context,
                ..Job::new(0, sampler(0), prompt.len())
            };
            scheduler.submit(prompt, job);
            let mut peak_kib = 0;
            while !scheduler.branches.is_empty() {
                let plan = scheduler.plan();
                let logits = scheduler.compute(&plan).unwrap();
                let kinds = scheduler.decoder.in_use().pages.into_iter().zip(token_kib);
                peak_kib = peak_kib.max(kinds.map(|(pages, kib)| pages * page_tokens * kib).sum());
                scheduler.continue_branches(plan, logits.into_iter().map(Ok).collect());
            }
            let ours = peak_kib.div_ceil(1024);
            println!("window {window}, {context} tokens: {ours} MiB against {theirs}");
            assert!(ours >= context * token_kib[1] / 1024 && 4 * ours <= 5 * theirs);
        }
    }
}
