//! Whole exchanges in each call syntax, by tiny models that have learnt one by heart under their
//! family's real template.

use edgeval_models::Model;
use edgeval_models::chat::openai::read_request;
use edgeval_models::chat::{Finish, Message, Reply, Request, Settings, ToolResult};
use edgeval_models::engine::{DeviceChoice, Local, Options, Probe, Question};
use edgeval_models::files::read_json;
use edgeval_models::weights::Checkpoint;
use futures::executor::block_on;
use serde_json::{Value, json};

use crate::loading::{copy_model, edit_json};
use crate::{fixture, shared};

const TRAINED: [(&str, &str); 3] = [
    ("qwen35-trained", "qwen3.5-think"),
    ("ministral3-trained", "ministral-3-reasoning"),
    ("lfm2-trained", "lfm2.5-instruct"),
];

struct Pupil {
    name: &'static str,
    model: Local,
    options: Options,
    /// Its tools, the arguments that it learnt, and the prompts that transformers made for it.
    lesson: Value,
}

fn pupils() -> impl Iterator<Item = Pupil> {
    TRAINED.into_iter().filter_map(|(name, template)| {
        let options = Options {
            device: DeviceChoice::Cpu,
            template: Some(shared(&format!("chat/templates/{template}.jinja"))?),
            ..Options::default()
        };
        Some(Pupil {
            name,
            model: Local::open(name, &fixture(name), options.clone()).unwrap(),
            options,
            lesson: read_json(&fixture(&format!("{name}.json"))).unwrap(),
        })
    })
}

impl Pupil {
    fn request(&self, settings: Settings) -> Request {
        let messages = json!([{"role": "user", "content": "book it"}]);
        let body = json!({"messages": messages, "tools": self.lesson["tools"]});
        Request {
            settings: self.model.resolve_settings(&settings).unwrap(),
            ..read_request(&body).unwrap()
        }
    }

    fn reply(&self, request: &Request) -> Reply {
        block_on(self.model.reply(request)).unwrap()
    }

    fn prompt(&self, request: &Request) -> Value {
        let checkpoint = Checkpoint::open(&fixture(self.name)).unwrap();
        let (prompter, ..) = self.options.load_prompter(&checkpoint).unwrap();
        json!(prompter.encode(request).unwrap())
    }
}

#[test]
fn each_thinks_calls_and_answers_from_the_prompts_of_transformers() {
    for pupil in pupils() {
        let name = pupil.name;
        let mut request = pupil.request(Settings::default());
        assert_eq!(pupil.prompt(&request), pupil.lesson["prompts"][0], "{name}");
        let reply = pupil.reply(&request);
        assert_eq!(reply.reasoning.as_deref(), Some("two legs"), "{name}");
        assert_eq!((reply.calls.len(), reply.text.as_str()), (1, ""), "{name}");
        let call = reply.calls[0].clone();
        assert_eq!(json!(call.arguments), pupil.lesson["arguments"], "{name}");

        let result = ToolResult {
            call_id: call.id,
            name: call.name,
            content: "ok".into(),
            is_error: false,
        };
        request.messages.push(Message::Assistant(reply));
        request.messages.push(Message::Tool(result));
        assert_eq!(pupil.prompt(&request), pupil.lesson["prompts"][1], "{name}");
        let answer = pupil.reply(&request);
        assert_eq!(
            (answer.text.as_str(), answer.finish),
            ("booked", Finish::Stop)
        );
    }
}

#[test]
fn a_grammar_leaves_a_valid_call_alone_and_bends_an_invalid_one() {
    for pupil in pupils() {
        let free = pupil.reply(&pupil.request(Settings::default()));
        let mut request = pupil.request(Settings {
            constrained: true,
            ..Settings::default()
        });
        assert_eq!(pupil.reply(&request).raw, free.raw, "{}", pupil.name);

        // The model goes by its habit, and its prompt changes by only this keyword.
        request.tools[0].parameters["properties"]["who"]["const"] = "bob".into();
        for call in pupil.reply(&request).calls {
            let who = call.arguments.get("who");
            assert!(
                who.is_none_or(|who| who == "bob"),
                "{}: {call:?}",
                pupil.name
            );
        }
    }
}

#[test]
fn a_probe_finds_fields_at_the_top_and_inside_lists() {
    for pupil in pupils() {
        let request = pupil.request(Settings::default());
        let reply = pupil.reply(&request);
        let probe = &mut Probe::new(&pupil.model, Some(2048)).unwrap();
        let sampling = Settings {
            temperature: Some(1.0),
            ..Settings::default()
        };
        let fields = [
            ("/who", json!("ada"), json!("bob")),
            ("/paid", json!(true), json!(false)),
            ("/legs/0/seats", json!(2), json!(1)),
            ("/legs/0/to", json!("pisa"), json!("rome")),
        ];
        for (pointer, written, other) in fields {
            let values = [written.clone(), other];
            let question = |right| Question {
                request: &request,
                reply: &reply,
                call: 0,
                pointer,
                right,
                samplings: std::slice::from_ref(&sampling),
            };
            let odds = probe.ask(&question(&values[1..])).unwrap();
            let found = format!(
                "{} {pointer}: {:?} {:?}",
                pupil.name, odds.written, odds.right
            );
            assert_eq!(odds.greedy, Some(written), "{found}");
            assert!(odds.written[0] > 0.8, "{found}");
            assert!(odds.right[0] < 0.01, "{found}");
            // Spelling the value afresh must come to what the model wrote.
            let again = probe.ask(&question(&values[..1])).unwrap();
            assert!((again.right[0] - odds.written[0]).abs() < 0.01, "{found}");
        }
    }
}

#[test]
fn layers_that_we_lack_are_named() {
    let cases = [
        (
            "granite-hybrid",
            "layer_types",
            json!(["mamba", "attention"]),
            "Mamba layers",
        ),
        ("granite-hybrid", "num_local_experts", json!(4), "experts"),
        ("llama", "model_type", json!("nemotron_h"), "Mamba layers"),
        ("llama", "model_type", json!("qwen3_5_moe"), "experts"),
        ("lfm2", "model_type", json!("lfm2_moe"), "experts"),
        (
            "lfm2",
            "layer_types",
            json!(["conv", "rwkv", "conv", "conv"]),
            "rwkv",
        ),
    ];
    for (model, key, value, expected) in cases {
        let folder = tempfile::tempdir().unwrap();
        copy_model(model, folder.path(), |_, tensor| tensor.clone());
        edit_json(&folder.path().join("config.json"), |config| {
            config[key] = value
        });
        let message = Checkpoint::open(folder.path()).err().unwrap().to_string();
        assert!(message.contains(expected), "{model} {key}: {message}");
    }
}
