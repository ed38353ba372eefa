//! The grammars against the parsers and an independent validator.

use std::sync::Arc;

use edgeval_models::chat::Tool;
use edgeval_models::engine::{GrammarMatcher, TokenTable};
use edgeval_models::format::{ALL, Format, Prompter, by_name, parse_with_tools};
use edgeval_models::random::Random;
use edgeval_models::tokenizer::Vocabulary;
use edgeval_models::weights::Checkpoint;
use serde_json::{Value, json};

use crate::fixture;
use crate::parsing::write_call;
use crate::tokenizers::real_vocabulary;

fn schema() -> Value {
    let stop = json!({"type": "string", "pattern": "^F\\d{1,2}$"});
    let seats =
        json!({"anyOf": [{"type": "integer", "minimum": 1, "maximum": 12}, {"type": "null"}]});
    json!({
        "type": "object",
        "properties": {
            "legs": {
                "type": "array",
                "items": {"$ref": "#/$defs/Leg"},
                "minItems": 1,
                "maxItems": 3,
            },
            "class": {"enum": ["prima", "più", 2]},
            "note": {"type": ["string", "boolean"], "maxLength": 6},
            "fare": {"type": "number", "minimum": 0, "maximum": 99},
            "tags": {"type": "object", "additionalProperties": {"type": "boolean"}},
            "then": {"allOf": [{"$ref": "#"}]},
        },
        "required": ["class", "legs"],
        "$defs": {
            "Leg": {
                "type": "object",
                "properties": {"to": stop, "to2": stop, "seats": seats},
                "required": ["to"],
            },
        },
    })
}

struct Rig {
    prompter: Prompter,
    matcher: GrammarMatcher,
    words: Vec<Vec<u8>>,
    tools: [Tool; 2],
}

impl Rig {
    /// Gives the vocabulary the format's markers, as the real models have them.
    fn new(format: &'static dyn Format, mut vocabulary: Vocabulary, schema: Value) -> Self {
        let markers = [
            format.markers(),
            format.stops(),
            format.thinking().as_ref().map_or(&[], |pair| pair),
        ]
        .concat();
        vocabulary
            .tokenizer
            .add_special_tokens(
                markers
                    .iter()
                    .map(|marker| ::tokenizers::AddedToken::from(*marker, true)),
            )
            .unwrap();
        let size = vocabulary.tokenizer.get_vocab_size(true) + 5;
        let prompter = Prompter::new(format, "", vocabulary).unwrap();
        let token_table = Arc::new(
            TokenTable::new(prompter.tokenizer(), size, prompter.stop_tokens().collect()).unwrap(),
        );
        let tools = [
            ("f", schema),
            ("f2", json!({"type": "object", "properties": {}})),
        ];
        let tools = tools.map(|(name, parameters)| Tool {
            name: name.into(),
            description: String::new(),
            parameters,
        });
        Self {
            matcher: GrammarMatcher::new(token_table, &prompter, &tools, &[]).unwrap(),
            words: prompter.tokenizer().bytes(size),
            prompter,
            tools,
        }
    }

    fn tiny(format: &'static dyn Format, schema: Value) -> Self {
        let name = if format.name().contains("gemma") {
            "gemma4-edge"
        } else {
            "qwen3"
        };
        Self::new(
            format,
            Checkpoint::open(&fixture(name))
                .unwrap()
                .chat_files()
                .unwrap()
                .vocabulary,
            schema,
        )
    }

    fn follow(&self, text: &str) -> Option<(GrammarMatcher, Vec<u32>)> {
        let mut matcher = self.matcher.clone();
        let tokens = self.prompter.tokenizer().encode(text).unwrap();
        assert_eq!(
            tokens
                .iter()
                .flat_map(|&token| self.words[token as usize].clone())
                .collect::<Vec<u8>>(),
            text.as_bytes()
        );
        tokens
            .iter()
            .all(|&token| matcher.accept(token).unwrap())
            .then_some((matcher, tokens))
    }

    fn allows(&self, text: &str) -> bool {
        self.follow(&format!("{text}{}", self.prompter.format().stops()[0]))
            .is_some()
    }

    fn check_calls(&self) {
        let name = self.prompter.format().name();
        let validator = jsonschema::validator_for(&schema()).unwrap();
        let with = |extra: Value| {
            let mut arguments = json!({"legs": [{"to": "F1"}], "class": 2})
                .as_object()
                .unwrap()
                .clone();
            arguments.extend(extra.as_object().unwrap().clone());
            Value::Object(arguments)
        };
        let cases = [
            with(json!({})),
            json!({
                "fare": 1.5,
                "class": "più",
                "note": "",
                "legs": [{"seats": 12, "to2": "F3", "to": "F22"}, {"to": "F1", "seats": null}],
            }),
            with(json!({
                "note": "è \"{,\n",
                "tags": {"a": true, "b": false},
                "then": with(json!({"note": true})),
            })),
            json!({"legs": [{"to": "F1"}]}),
            json!({"class": 2, "to": "F1"}),
            with(json!({"legs": []})),
            with(json!({"legs": vec![json!({"to": "F1"}); 4]})),
            with(json!({"legs": {"to": "F1"}})),
            with(json!({"legs": "[{\"to\": \"F1\"}]"})),
            with(json!({"legs": [{"to2": "F1"}]})),
            with(json!({"legs": [{"to": "F123"}]})),
            with(json!({"legs": [{"to": 752}]})),
            with(json!({"legs": [{"to": "F1", "seats": 13}]})),
            with(json!({"class": "seconda"})),
            with(json!({"note": "1234567"})),
            with(json!({"fare": -1})),
            with(json!({"tags": {"a": 1}})),
            with(json!({"then": {"class": 2}})),
        ];
        for arguments in &cases {
            let text = write_call(name, arguments.as_object().unwrap());
            // A bare string of JSON is that JSON.
            let is_ambiguous = name == "qwen3.5" && arguments["legs"].is_string();
            assert_eq!(
                self.allows(&text),
                validator.is_valid(arguments) || is_ambiguous,
                "{name}: {text}"
            );
        }
        let right = write_call(name, cases[0].as_object().unwrap());
        assert!(
            self.allows("No call, but {braces} and 🚆.")
                && !self.allows(&right[..right.find("F1").unwrap()]),
            "{name}"
        );
        assert!(
            !self.allows(
                &["\"f\"", ":f", "=f", "]f", "[f"]
                    .iter()
                    .fold(right.clone(), |text, name| text
                        .replace(name, &name.replace('f', "g")))
            ),
            "{name}: an unknown tool"
        );
        assert!(
            !self.allows(&write_call(
                name,
                with(json!({"extra": 1})).as_object().unwrap()
            )),
            "{name}: an unknown field"
        );
        assert!(
            !self.allows(
                &write_call(name, with(json!({"fare": 2})).as_object().unwrap())
                    .replace("fare", "class")
            ),
            "{name}: a key twice"
        );
        assert_eq!(self.allows(&format!("{right}\n{right}")), name != "llama3");
    }
}

#[test]
fn a_call_is_allowed_exactly_where_the_validator_accepts_it() {
    for &format in ALL {
        Rig::tiny(format, schema()).check_calls();
    }
    for (format, vocabulary) in [
        ("gemma4", "gemma-4"),
        ("gemma3-json", "gemma-4"),
        ("qwen3", "qwen2"),
        ("qwen3.5", "qwen35"),
        ("lfm2", "llama-bpe"),
        ("mistral", "llama-bpe"),
        ("llama3", "llama-bpe"),
        ("smollm2", "gpt-2"),
    ] {
        let Some(path) = real_vocabulary(vocabulary) else {
            return;
        };
        Rig::new(
            by_name(format).unwrap(),
            Vocabulary::read_gguf(&path).unwrap(),
            schema(),
        )
        .check_calls();
    }
}

#[test]
fn a_valid_call_can_be_written_in_any_dialect_and_under_any_pattern() {
    let matching = |pattern: &str| json!({"type": "string", "pattern": pattern});
    let integer = json!({"type": "integer"});
    let cases = [
        (matching(r"^(?!^[-+.]*$)[+-]?\d*$"), json!("-15"), json!(15)),
        (matching(r"\bis\b"), json!("it is"), json!(15)),
        (matching(r"^a$|^b$"), json!("b"), json!(15)),
        (matching(r"^(a)\1$"), json!("aa"), json!(15)),
        (matching(r"^[\w-.]+$"), json!("a-2.txt"), json!("a/b")),
        (json!({"type": "STRING"}), json!("a"), json!(15)),
        (
            json!({"type": "string", "nullable": true}),
            json!(null),
            json!(15),
        ),
        (
            json!({"type": "array", "items": [integer, integer]}),
            json!([3, 9]),
            json!([3, "9"]),
        ),
    ];
    for &format in ALL {
        for (parameter, right, wrong) in &cases {
            let rig = Rig::tiny(format, json!({"properties": {"x": parameter}}));
            let allows = |value: &Value| {
                let arguments = json!({"x": value});
                rig.allows(&write_call(format.name(), arguments.as_object().unwrap()))
            };
            assert!(allows(right), "{}: {parameter}", format.name());
            // Bare digits are a string too.
            let may_be_text = format.name() == "qwen3.5" && wrong.is_number();
            assert!(
                may_be_text || !allows(wrong),
                "{}: {parameter}",
                format.name()
            );
        }
    }
}

#[test]
fn a_draft_in_qwens_thinking_is_left_free() {
    let rig = Rig::tiny(by_name("qwen3").unwrap(), schema());
    assert!(
        rig.allows("<think><tool_call>maybe</think>No.")
            && !rig.allows("<think></think><tool_call>maybe")
    );
}

#[test]
fn random_logits_can_only_write_valid_calls() {
    let mut random = Random::new(5);
    let validator = jsonschema::validator_for(&schema()).unwrap();
    for &format in ALL {
        let rig = Rig::tiny(format, schema());
        let syntax = format.syntax();
        let stop = rig.prompter.stop_tokens().next().unwrap();
        let mut nested = 0;
        for _ in 0..40 {
            let (mut matcher, mut tokens) =
                rig.follow(syntax.opener.unwrap_or("{\"name\"")).unwrap();
            // It stops as soon as it may, and leans towards closing, so that it gets there.
            let closes = |word: &[u8]| {
                matches!(word, b"\"" | b"'" | b"}" | b"]" | b")")
                    || word.starts_with(b"<") && word.len() > 1
            };
            while tokens.last() != Some(&stop) {
                // The schema is recursive, and the parser has a limit on nesting.
                let lean = if tokens.len() < 2000 { 0.12 } else { 1.0 };
                let mut logits: Vec<f32> = rig
                    .words
                    .iter()
                    .map(|word| random.around_zero(1.0) + lean * f32::from(closes(word)))
                    .collect();
                logits[stop as usize] = 9.0;
                // No chance would spell out the tag that ends a bare string.
                if format.name() == "qwen3.5" && tokens.len() % 16 == 0 {
                    let tag = rig.prompter.tokenizer().encode("\n</parameter>").unwrap();
                    let mut ahead = matcher.clone();
                    if tag.iter().all(|&token| ahead.accept(token).unwrap()) {
                        matcher = ahead;
                        tokens.extend(tag);
                        continue;
                    }
                }
                let best = |logits: &[f32]| {
                    (0..logits.len())
                        .max_by(|&a, &b| logits[a].total_cmp(&logits[b]))
                        .unwrap() as u32
                };
                tokens.push(matcher.draw(&logits, best).unwrap());
                assert!(tokens.len() < 20_000);
            }
            let text = rig.prompter.tokenizer().decode(&tokens).unwrap();
            let parsed = parse_with_tools(format, &text, &rig.tools);
            assert_eq!(parsed.error, None, "{text}");
            for call in parsed.calls {
                assert!(
                    if call.name == "f" {
                        validator.is_valid(&json!(call.arguments))
                    } else {
                        call.arguments.is_empty()
                    },
                    "{text}"
                );
                nested += usize::from(call.name == "f");
            }
        }
        assert!(nested >= 5, "{}: {nested}", format.name());
    }
}
