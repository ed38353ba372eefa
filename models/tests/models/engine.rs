use std::path::Path;

use edgeval_models::Model;
use edgeval_models::chat::{Finish, Message, Reply, Request, SamplingSeed, Settings};
use edgeval_models::engine::{DeviceChoice, Drafting, Local, Options};
use edgeval_models::weights::{Checkpoint, Quant};
use futures::executor::block_on;
use futures::future::join_all;
use serde_json::json;

use crate::fixture;
use crate::loading::{copy_model, edit_json};

pub fn open(path: &Path, options: Options) -> Local {
    Local::open(
        "tiny",
        path,
        Options {
            device: DeviceChoice::Cpu,
            ..options
        },
    )
    .unwrap()
}

pub fn request(model: &Local, text: &str, asked: Settings, repeat: u32) -> Request {
    Request {
        messages: vec![Message::User {
            content: text.into(),
        }],
        settings: model
            .resolve_settings(&Settings {
                max_tokens: asked.max_tokens.or(Some(40)),
                ..asked
            })
            .unwrap(),
        draw: SamplingSeed {
            repeat,
            task: text.into(),
            ..SamplingSeed::default()
        },
        ..Request::default()
    }
}

fn ask(model: &Local, asked: Settings) -> Reply {
    block_on(model.reply(&request(model, "hello", asked, 0))).unwrap()
}

/// Three prompts with a long start in common, each at three temperatures, three times.
fn sweep(model: &Local) -> Vec<Reply> {
    let mut requests = Vec::new();
    for ending in ["north", "south", "south, and then some way further on"] {
        for (temperature, repeat) in [0.0, 0.1, 1.0]
            .into_iter()
            .flat_map(|temperature| (0..3).map(move |repeat| (temperature, repeat)))
        {
            let text = format!("{} {ending}", "a train that goes".repeat(8));
            requests.push(request(
                model,
                &text,
                Settings {
                    temperature: Some(temperature),
                    ..Settings::default()
                },
                repeat,
            ));
        }
    }
    block_on(join_all(
        requests.iter().map(|request| model.reply(request)),
    ))
    .into_iter()
    .map(Result::unwrap)
    .collect()
}

#[test]
fn sharing_work_changes_no_reply() {
    for name in [
        "gemma4-edge-Q4_0.gguf",
        "gemma4-experts-Q8_0.gguf",
        "gemma3-text-Q8_0.gguf",
        "wide-Q4_K_M.gguf",
        "qwen35.gguf",
        "lfm2.gguf",
    ] {
        let alone = open(
            &fixture(name),
            Options {
                no_reuse: true,
                threads: 1,
                ..Options::default()
            },
        );
        let expected = sweep(&alone);
        assert!(
            expected[0] == expected[1] && expected[6] != expected[7],
            "repeats differ only when sampled"
        );

        let shared = open(
            &fixture(name),
            Options {
                threads: 3,
                drafting: Drafting::Off,
                ..Options::default()
            },
        );
        assert_eq!(sweep(&shared), expected, "{name}");
        let work = shared.work().unwrap();
        let reference = alone.work().unwrap();
        assert_eq!(
            (work.delivered, reference.computed + 27),
            (reference.delivered, reference.delivered)
        );
        assert!(4 * work.computed < work.delivered, "{work:?}");
        assert_eq!(sweep(&shared), expected, "{name} with a warm cache");
        for (kv_tokens, drafting) in [
            (1, Drafting::Auto),
            (300, Drafting::Off),
            (300, Drafting::On),
            (8192, Drafting::On),
        ] {
            let model = open(
                &fixture(name),
                Options {
                    kv_tokens: Some(kv_tokens),
                    drafting,
                    ..Options::default()
                },
            );
            assert_eq!(
                sweep(&model),
                expected,
                "{name} in {kv_tokens} with {drafting:?}"
            );
        }
    }
}

#[test]
fn right_guesses_save_steps_and_wrong_ones_change_nothing() {
    let path = edgeval_models::Spec::parse("smollm2-135m")
        .unwrap()
        .locate(false)
        .unwrap();
    let replies = |options: Options| {
        let model = open(
            &path,
            Options {
                quant: Some(Quant::Q8_0),
                ..options
            },
        );
        let text = "Repeat this twice: the 08:45 from Pisa calls at Lucca, Prato and Florence.";
        let requests = [0.0, 0.7, 1.0].map(|temperature| {
            request(
                &model,
                text,
                Settings {
                    temperature: Some(temperature),
                    ..Settings::default()
                },
                0,
            )
        });
        let mut replies: Vec<_> = block_on(join_all(
            requests.iter().map(|request| model.reply(request)),
        ))
        .into_iter()
        .map(Result::unwrap)
        .collect();
        let before = model.work().unwrap().steps;
        replies.push(block_on(model.reply(&requests[0])).unwrap());
        (replies, model.work().unwrap().steps - before)
    };
    let (expected, one_by_one) = replies(Options {
        no_reuse: true,
        ..Options::default()
    });
    let (drafted, steps) = replies(Options {
        drafting: Drafting::On,
        ..Options::default()
    });
    assert_eq!(drafted, expected);
    assert!(
        one_by_one > 15 && 2 * steps < one_by_one,
        "{steps} steps against {one_by_one}"
    );
}

#[test]
fn a_later_turn_computes_only_what_is_new() {
    let model = open(&fixture("qwen3"), Options::default());
    let mut request = request(
        &model,
        &"word ".repeat(50),
        Settings {
            max_tokens: Some(1),
            ..Settings::default()
        },
        0,
    );
    let first = block_on(model.reply(&request)).unwrap().usage.input_tokens;
    request.messages.extend([
        Message::Assistant(Reply::default()),
        Message::User {
            content: "more".into(),
        },
    ]);
    let second = block_on(model.reply(&request)).unwrap().usage.input_tokens;
    // This template names the model's turn differently once it is history.
    let recomputed = "model\n".len() as u64;
    assert!(recomputed < first && first < second);
    assert_eq!(model.work().unwrap().computed, second + recomputed);
}

#[test]
fn caps_and_a_full_context_are_reported_not_hidden() {
    let model = open(&fixture("qwen3"), Options::default());
    let capped = ask(
        &model,
        Settings {
            max_tokens: Some(5),
            ..Settings::default()
        },
    );
    assert_eq!(
        (&capped.finish, capped.usage.output_tokens),
        (&Finish::Length, 5)
    );
    for room in [0, 3] {
        let full = ask(
            &model,
            Settings {
                context: Some((capped.usage.input_tokens + room) as usize),
                ..Settings::default()
            },
        );
        assert_eq!(
            (full.finish, full.usage.output_tokens),
            (Finish::ContextFull, room)
        );
    }
    assert!(
        model
            .resolve_settings(&Settings {
                context: Some(9000),
                ..Settings::default()
            })
            .is_err()
    );
}

#[test]
fn the_generation_config_gives_defaults_stops_and_suppressed_tokens() {
    let folder = tempfile::tempdir().unwrap();
    copy_model("gemma4-unified", folder.path(), |_, tensor| tensor.clone());
    // Tokens 6 and 7 are the letters a and b, and 8 is c.
    let suppressed: Vec<u32> = (0..384)
        .filter(|token| ![6, 7, 8].contains(token))
        .collect();
    let config = json!({
        "do_sample": true,
        "temperature": 5.0,
        "top_k": 64,
        "top_p": 0.99,
        "suppress_tokens": suppressed,
        "eos_token_id": [8],
    });
    edit_json(&folder.path().join("generation_config.json"), |json| {
        *json = config
    });
    let model = open(folder.path(), Options::default());

    let default = model.resolve_settings(&Settings::default()).unwrap();
    assert_eq!(
        (default.temperature, default.top_k, default.top_p),
        (Some(5.0), Some(64), Some(0.99))
    );
    let greedy = model
        .resolve_settings(&Settings {
            temperature: Some(0.0),
            top_k: Some(3),
            ..Settings::default()
        })
        .unwrap();
    assert!(
        greedy.top_k.is_none()
            && model.is_deterministic(&greedy)
            && !model.is_deterministic(&default)
    );

    let replies: Vec<Reply> = (0..20)
        .map(|repeat| {
            block_on(model.reply(&request(&model, "hello", Settings::default(), repeat))).unwrap()
        })
        .collect();
    let letters: std::collections::BTreeSet<char> = replies
        .iter()
        .flat_map(|reply| reply.text.chars())
        .collect();
    assert_eq!(String::from_iter(letters), "ab");
    assert!(replies.iter().all(|reply| reply.finish == Finish::Stop && reply.raw.as_ref().unwrap().ends_with('c')));
}

#[test]
fn one_sequence_that_fails_leaves_the_rest_of_its_batch_as_they_were() {
    let folder = tempfile::tempdir().unwrap();
    let prompter = Options::default()
        .load_prompter(&Checkpoint::open(&fixture("llama")).unwrap())
        .unwrap()
        .0;
    let cursed = prompter.tokenizer().id("~").unwrap() as usize;
    copy_model("llama", folder.path(), |name, tensor| match name {
        "model.embed_tokens.weight" => {
            let row = (tensor.narrow(0, 0, 1).unwrap() * f64::NAN).unwrap();
            tensor
                .slice_assign(&[cursed..cursed + 1, 0..row.dim(1).unwrap()], &row)
                .unwrap()
        }
        _ => tensor.clone(),
    });
    let replies = |options| {
        let model = open(folder.path(), options);
        let requests = ["north", "a ~ b", "east east", "west"].map(|text| {
            request(
                &model,
                text,
                Settings {
                    max_tokens: Some(6),
                    ..Settings::default()
                },
                0,
            )
        });
        // With their common start cached, all four share their first step.
        ask(
            &model,
            Settings {
                max_tokens: Some(1),
                ..Settings::default()
            },
        );
        block_on(join_all(
            requests.iter().map(|request| model.reply(request)),
        ))
        .into_iter()
        .map(Result::ok)
        .collect::<Vec<_>>()
    };
    let expected = replies(Options {
        no_reuse: true,
        ..Options::default()
    });
    assert_eq!(
        expected.iter().map(Option::is_some).collect::<Vec<_>>(),
        [true, false, true, true]
    );
    for drafting in [Drafting::Off, Drafting::On] {
        assert_eq!(
            replies(Options {
                drafting,
                ..Options::default()
            }),
            expected
        );
    }
}
