//! A tiny Gemma 4 that was trained on one exchange, through a whole episode.

use async_trait::async_trait;
use edgeval::episode::{self, Episode};
use edgeval::suite::{Task, ToolError, Toolbox};
use edgeval::transcript::Ending;
use edgeval_models::Model;
use edgeval_models::chat::{Message, Request, Settings};
use edgeval_models::engine::{Local, Options};
use edgeval_models::weights::{Checkpoint, Quant};
use serde_json::{Map, Value, json};

use crate::{shared, tiny_model};

struct Bookings(Vec<Value>);

#[async_trait]
impl Toolbox for Bookings {
    async fn call(&mut self, _: &str, arguments: &Map<String, Value>) -> Result<String, ToolError> {
        self.0.push(json!(arguments));
        Ok("ok".into())
    }
}

#[test]
fn a_trained_gemma_4_makes_a_nested_call_and_answers() {
    let Some(template) = shared("chat/templates/gemma4-r4-2026-07-09-edge.jinja") else {
        return;
    };
    let learnt = edgeval_models::files::read_json(&tiny_model("gemma4-trained.json")).unwrap();
    let tools = vec![edgeval_models::chat::openai::read_tool(&learnt["tools"][0]).unwrap()];
    let task = Task {
        id: "book".into(),
        messages: vec![Message::User {
            content: "book it".into(),
        }],
        tools,
        ..Task::default()
    };

    for (file, quant) in [
        ("gemma4-trained", Quant::None),
        ("gemma4-trained.gguf", Quant::Q8_0),
    ] {
        let options = Options {
            template: Some(template.clone()),
            quant: Some(quant),
            ..Options::default()
        };
        let (prompter, _, generation) = options
            .load_prompter(&Checkpoint::open(&tiny_model(file)).unwrap())
            .unwrap();
        assert!(
            !generation.stop_tokens.contains(&50),
            "as in the real files, only the format knows that 50 stops"
        );
        let model = Local::open(file, &tiny_model(file), options).unwrap();
        for thinking in [false, true] {
            let settings = model
                .resolve_settings(&Settings {
                    thinking: Some(thinking),
                    max_tokens: Some(200),
                    ..Settings::default()
                })
                .unwrap();
            let mut bookings = Bookings(Vec::new());
            let episode = Episode {
                task: &task,
                settings: &settings,
                max_turns: 3,
                seed: 0,
                repeat: 0,
            };
            let transcript =
                futures::executor::block_on(episode::run(&model, &mut bookings, &episode))
                    .transcript;

            let [call, answer] = transcript.replies().collect::<Vec<_>>()[..] else {
                panic!("{transcript:#?}")
            };
            assert_eq!(
                (bookings.0, answer.text.as_str(), &transcript.ending),
                (
                    vec![learnt["arguments"].clone()],
                    "booked",
                    &Ending::Answered
                )
            );
            assert!(
                call.raw
                    .as_ref()
                    .unwrap()
                    .ends_with("}<tool_call|><|tool_response>")
            );
            let thoughts = [call, answer].map(|reply| {
                (
                    reply.reasoning.as_deref(),
                    reply.usage.reasoning_tokens as usize,
                )
            });
            let length = |text| prompter.tokenizer().encode(text).unwrap().len();
            let thought = [
                (
                    Some("two legs"),
                    length("<|channel>thought\ntwo legs\n<channel|>"),
                ),
                (Some("it worked"), length("it worked<channel|>")),
            ];
            assert_eq!(thoughts, if thinking { thought } else { [(None, 0); 2] });

            for (turn, given) in [1, 3].into_iter().enumerate() {
                let request = Request {
                    messages: transcript.messages[..given].to_vec(),
                    tools: task.tools.clone(),
                    settings: settings.clone(),
                    ..Request::default()
                };
                let prompt = prompter.encode(&request).unwrap();
                assert_eq!(
                    json!(prompt),
                    learnt["prompts"][2 * usize::from(thinking) + turn],
                    "the tokens that transformers gives"
                );
                assert_eq!(
                    prompt.iter().rposition(|token| *token == 2),
                    Some(0),
                    "one BOS"
                );
            }
        }
    }
}
