//! The probe's odds against what the engine really draws.

use std::path::Path;

use edgeval_models::chat::{Message, Reply, Request, SamplingSeed, Settings};
use edgeval_models::engine::{DeviceChoice, Local, Options, Probe, Question};
use edgeval_models::weights::{Checkpoint, Quant};
use edgeval_models::{Model, Spec};
use futures::executor::block_on;
use futures::future::join_all;
use serde_json::{Value, json};

use crate::fixture;

const DRAWS: u32 = 1500;

struct Case<'a> {
    question: &'a str,
    /// A reply, as the tokens before the field's value, that value, and the rest.
    reply: [&'a str; 3],
    pointer: &'a str,
    /// Another value and its spelling; or null, and the start of the field that is to be left out.
    right: (Value, &'a str),
    /// Enough for either value.
    tokens: usize,
}

/// Whether the text begins with this whole value.
fn begins_with(text: &str, value: &str) -> bool {
    let goes_on = |next: char| next.is_ascii_alphanumeric() || "+-.".contains(next);
    text.strip_prefix(value)
        .is_some_and(|rest| !value.ends_with(goes_on) || rest.starts_with(|next| !goes_on(next)))
}

/// Samples from the start of the field, through a template that ends with the reply so far.
fn compare(path: &Path, case: &Case, samplings: &[Settings]) {
    let options = Options {
        device: DeviceChoice::Cpu,
        quant: Some(Quant::Q8_0),
        ..Options::default()
    };
    let checkpoint = Checkpoint::open(path).unwrap();
    let prompter = options.load_prompter(&checkpoint).unwrap().0;
    let request = Request {
        messages: vec![Message::User {
            content: case.question.into(),
        }],
        ..Request::default()
    };
    let prompt = prompter.encode(&request).unwrap();
    let encode = |text| prompter.tokenizer().encode(text).unwrap();
    let reply: Reply = prompter
        .read(&request, &prompt, &case.reply.map(encode).concat(), false)
        .unwrap();
    let model = Local::open("probed", path, options.clone()).unwrap();
    let right = Vec::from_iter(Some(case.right.0.clone()).filter(|it| !it.is_null()));
    let question = Question {
        request: &request,
        reply: &reply,
        call: 0,
        pointer: case.pointer,
        right: &right,
        samplings,
    };
    let odds = Probe::new(&model, Some(512))
        .unwrap()
        .ask(&question)
        .unwrap();

    let template = tempfile::NamedTempFile::new().unwrap();
    let whole = format!(
        "{{% raw %}}{}{}{{% endraw %}}",
        prompter.render(&request).unwrap(),
        case.reply[0]
    );
    std::fs::write(
        &template,
        whole.replace(
            case.question,
            "{% endraw %}{{ messages[-1].content }}{% raw %}",
        ),
    )
    .unwrap();
    let options = Options {
        template: Some(template.path().into()),
        call_format: Some(prompter.format()),
        ..options
    };
    assert_eq!(
        options
            .load_prompter(&checkpoint)
            .unwrap()
            .0
            .encode(&request)
            .unwrap(),
        [prompt, encode(case.reply[0])].concat()
    );
    let model = Local::open("sampled", path, options).unwrap();
    for (at, sampling) in samplings.iter().enumerate() {
        let settings = Settings {
            max_tokens: Some(case.tokens),
            context: Some(512),
            ..sampling.clone()
        };
        let repeated = |repeat| Request {
            settings: settings.clone(),
            draw: SamplingSeed {
                repeat,
                ..SamplingSeed::default()
            },
            ..request.clone()
        };
        let requests: Vec<Request> = (0..DRAWS).map(repeated).collect();
        let replies = block_on(join_all(
            requests.iter().map(|request| model.reply(request)),
        ));
        let texts: Vec<String> = replies
            .into_iter()
            .map(|reply| reply.unwrap().raw.unwrap())
            .collect();
        let written = json!(reply.calls[0].arguments)
            .pointer(case.pointer)
            .cloned();
        for (text, value, chance) in [
            (case.reply[1], written, odds.written[at]),
            (case.right.1, Some(case.right.0.clone()), odds.right[at]),
        ] {
            let count = texts
                .iter()
                .filter(|drawn| begins_with(drawn, text) != (value == Some(Value::Null)))
                .count() as f64;
            let mean = chance * f64::from(DRAWS);
            println!(
                "{text} under {}: {count} against {mean:.1}",
                json!(sampling)
            );
            assert!(
                (count - mean).abs() <= 4.0 * (mean * (1.0 - chance)).sqrt(),
                "{text}: {count} against {mean}"
            );
            if sampling.temperature == Some(0.0) {
                assert_eq!(
                    count > 0.0,
                    odds.greedy == value,
                    "{text} against {:?}",
                    odds.greedy
                );
            } else {
                assert!(count >= 15.0, "{text} is too rare to test anything");
            }
        }
    }
}

fn at(temperature: f64, top_k: Option<usize>, top_p: Option<f64>) -> Settings {
    Settings {
        temperature: Some(temperature),
        top_k,
        top_p,
        ..Settings::default()
    }
}

#[test]
fn odds_match_the_frequencies_of_a_real_model() {
    let path = Spec::parse("smollm2-135m").unwrap().locate(false).unwrap();
    let samplings = [
        at(0.0, None, None),
        at(0.8, None, Some(0.95)),
        at(1.2, Some(4), None),
    ];
    let text = Case {
        question: "Paint it red or blue.",
        reply: [
            r#"<tool_call>[{"name": "paint", "arguments": {"coats": 2, "colour":"#,
            r#" "blue""#,
            "}}]</tool_call>",
        ],
        pointer: "/colour",
        right: (json!("red"), r#" "red""#),
        tokens: 4,
    };
    compare(&path, &text, &samplings);
    // 1 is also how 10 begins.
    let number = Case {
        question: "Buy 1 or 10 apples.",
        reply: [
            r#"<tool_call>[{"name": "buy", "arguments": {"items": [{"count": "#,
            "1",
            "}]}}]</tool_call>",
        ],
        pointer: "/items/0/count",
        right: (json!(10), "10"),
        tokens: 3,
    };
    compare(&path, &number, &samplings);
    let unwanted = Case {
        question: "Paint the door. Say which colour only if I did.",
        reply: [
            r#"<tool_call>[{"name": "paint", "arguments": {"a": {"x": 1, "y": 2}, "b": {"x": 3"#,
            r#", "y": 4"#,
            "}}}]</tool_call>",
        ],
        pointer: "/b/y",
        right: (Value::Null, r#", "y":"#),
        tokens: 7,
    };
    compare(
        &path,
        &unwanted,
        &[at(0.0, None, None), at(1.6, Some(3), None)],
    );
}

#[test]
fn odds_match_frequencies_in_gemmas_syntax_where_a_value_has_many_tokenisations() {
    let case = Case {
        question: "book it",
        reply: [
            "<|tool_call>call:book{legs:[{seats:2,to:",
            "<|\"|>pisa<|\"|>",
            "}]}<tool_call|>",
        ],
        pointer: "/legs/0/to",
        right: (json!("forlì"), "<|\"|>forlì<|\"|>"),
        tokens: 10,
    };
    compare(
        &fixture("gemma4-trained"),
        &case,
        &[at(0.0, None, None), at(1.7, Some(4), None)],
    );
}
