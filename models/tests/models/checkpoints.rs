//! Sliding and recurrent layers let go of the past, and a sweep must not notice.

use edgeval_models::Model;
use edgeval_models::chat::{Message, Reply, Request, SamplingSeed, Settings};
use edgeval_models::decoder::{Backend, KvPrecision};
use edgeval_models::engine::{DeviceChoice, Drafting, Local, Options};
use futures::executor::block_on;
use futures::future::join_all;
use proptest::prelude::*;

use crate::decoder::load;
use crate::{fixture, property_settings};

const FORGETFUL: [&str; 4] = ["gemma4-edge", "gemma3-text.gguf", "qwen35", "lfm2"];

fn tokens(count: usize, salt: usize) -> Vec<u32> {
    let token = |at: usize| ((at * at + salt * (at + 1)) % 250) as u32;
    (0..count).map(token).collect()
}

#[test]
fn any_rewind_gives_the_bits_of_a_fresh_cache() {
    for name in FORGETFUL {
        let decoder = load(name, &Backend::Cpu, KvPrecision::Half, 1);
        let moves = prop::collection::vec((0..=100usize, 1..300usize), 1..5);
        proptest!(property_settings(12), |(moves in moves)| {
            let mut cache = decoder.new_cache();
            for (salt, (percent_kept, added)) in moves.into_iter().enumerate() {
                let length = cache.tokens().len() * percent_kept / 100;
                let mut all = cache.tokens()[..length].to_vec();
                cache.rewind(length);
                prop_assert_eq!(cache.tokens(), &all[..]);
                let more = tokens(added, salt);
                let found = decoder.feed(&mut cache, &more, 1).unwrap();
                all.extend(more);
                let expected = decoder.feed(&mut decoder.new_cache(), &all, 1).unwrap();
                prop_assert!(found == expected, "{name} after {length} tokens");
                prop_assert_eq!(cache.tokens(), &all[..]);
            }
        });
    }
}

/// Three turns, after a system prompt that all episodes share and that is far past any window.
async fn episode(model: &Local, task: usize, temperature: f64, repeat: u32) -> Vec<Reply> {
    let asked = Settings {
        temperature: Some(temperature),
        max_tokens: Some(12),
        ..Settings::default()
    };
    let mut request = Request {
        messages: vec![Message::System {
            content: "trains run all day ".repeat(30),
        }],
        settings: model.resolve_settings(&asked).unwrap(),
        draw: SamplingSeed {
            repeat,
            task: task.to_string(),
            ..SamplingSeed::default()
        },
        ..Request::default()
    };
    let mut replies = Vec::new();
    for turn in 0..3 {
        let content = ["north ", "south ", "east "][(task + turn) % 3].repeat(30);
        request.messages.push(Message::User { content });
        let reply = model.reply(&request).await.unwrap();
        request.messages.push(Message::Assistant(reply.clone()));
        replies.push(reply);
    }
    replies
}

/// The replies, and the tokens computed.
fn sweep(name: &str, options: Options, at_once: usize) -> (Vec<Vec<Reply>>, u64) {
    let options = Options {
        device: DeviceChoice::Cpu,
        threads: 1,
        ..options
    };
    let model = Local::open(name, &fixture(name), options).unwrap();
    let mut episodes = Vec::new();
    for task in 0..3 {
        episodes.extend([(task, 0.0, 0), (task, 1.0, 0), (task, 1.0, 1)]);
    }
    let mut replies = Vec::new();
    for batch in episodes.chunks(at_once) {
        let play = |&(task, temperature, repeat)| episode(&model, task, temperature, repeat);
        replies.extend(block_on(join_all(batch.iter().map(play))));
    }
    (replies, model.work().unwrap().computed)
}

#[test]
fn a_sweep_past_the_window_reuses_its_prefixes_and_changes_no_reply() {
    for name in FORGETFUL {
        let reference = Options {
            no_reuse: true,
            ..Options::default()
        };
        let (expected, _) = sweep(name, reference, 9);
        // Each episode's own part once, and what the template writes again for each turn.
        let length = |reply: &Reply| reply.usage.input_tokens + reply.usage.output_tokens;
        let growth: u64 = expected
            .iter()
            .map(|it| length(&it[2]) - it[0].usage.input_tokens)
            .sum();
        let first_prompt = expected[0][0].usage.input_tokens;
        let least = growth + first_prompt + 2 * "north ".len() as u64 * 30;
        for at_once in [1, 9] {
            let undrafted = Options {
                drafting: Drafting::Off,
                ..Options::default()
            };
            let (replies, computed) = sweep(name, undrafted, at_once);
            assert_eq!(replies, expected, "{name}, {at_once} at once");
            println!("{name}, {at_once} at once: {computed} against {least}");
            assert!(
                computed * 5 < least * 6,
                "{name}: {computed} against {least}"
            );
        }
        for kv_tokens in [1, 1500, 8192] {
            let drafted = Options {
                drafting: Drafting::On,
                kv_tokens: Some(kv_tokens),
                ..Options::default()
            };
            assert_eq!(sweep(name, drafted, 4).0, expected, "{name} in {kv_tokens}");
        }
    }
}
