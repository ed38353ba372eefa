//! Gemma 4 and FunctionGemma, which share one brace syntax under different markers:
//! `OPEN call:name{key:QUOTE text QUOTE,count:3} CLOSE`.

use serde_json::json;

use super::{Call, CallSyntax, Conversation, Format, Parsed, history};
use crate::chat::scanner::Scanner;
use crate::chat::{Message, ParseError, Tool};

pub struct Brace {
    name: &'static str,
    /// The call's opener and closer and the string delimiter come first.
    markers: &'static [&'static str],
    stops: &'static [&'static str],
    thinking: Option<[&'static str; 2]>,
    /// A sentence that the model was trained to find before its tools, but its template omits.
    preamble: Option<&'static str>,
}

pub static GEMMA4: Brace = Brace {
    name: "gemma4",
    markers: &[
        "<|tool_call>",
        "<tool_call|>",
        "<|\"|>",
        "<tool_response|>",
        "<|tool>",
        "<tool|>",
        "<|turn>",
        "<|think|>",
    ],
    // The model opens the tool's response when it has no more calls; left to go on, it invents one.
    stops: &["<turn|>", "<|tool_response>", "<eos>"],
    thinking: Some(["<|channel>", "<channel|>"]),
    preamble: None,
};

pub static FUNCTION_GEMMA: Brace = Brace {
    name: "functiongemma",
    markers: &[
        "<start_function_call>",
        "<end_function_call>",
        "<escape>",
        "<end_function_response>",
        "<start_function_declaration>",
        "<end_function_declaration>",
        "<start_of_turn>",
    ],
    stops: &["<end_of_turn>", "<start_function_response>", "<eos>"],
    thinking: None,
    preamble: Some("You are a model that can do function calling with the following functions"),
};

impl Brace {
    fn call(&self, scanner: &mut Scanner, calls: &mut Vec<Call>) -> Result<(), ParseError> {
        let close = self.markers[1];
        let index = calls.len();
        calls.push(Call::default());
        scanner.expect("call")?;
        scanner.expect(":")?;
        scanner.skip_space();
        calls[index].name = scanner
            .take_while(|character| character.is_alphanumeric() || "_-.:/".contains(character))
            .to_owned();
        if calls[index].name.is_empty() {
            return Err(scanner.missing("a function's name", &[]));
        }
        if scanner.eat(close) {
            return Ok(());
        }
        if !scanner.rest().starts_with('{') {
            return Err(scanner.missing("`{`", &[close]));
        }
        calls[index].arguments = scanner.object()?;
        scanner.expect(close)
    }
}

impl Format for Brace {
    fn name(&self) -> &'static str {
        self.name
    }

    fn recognises(&self, template: &str) -> bool {
        template.contains(self.markers[0])
    }

    fn stops(&self) -> &[&'static str] {
        self.stops
    }

    fn markers(&self) -> &[&'static str] {
        self.markers
    }

    fn thinking(&self) -> Option<[&'static str; 2]> {
        self.thinking
    }

    fn needs_plain_schemas(&self) -> bool {
        true
    }

    fn conversation(&self, messages: &[Message], tools: &[Tool]) -> Conversation {
        let mut conversation = history::structured(messages, tools);
        for message in &mut conversation.messages {
            // Gemma 4 would write this text after the results and close the turn with it.
            if self.thinking.is_some() && message.get("tool_calls").is_some() {
                message["content"] = json!("");
            }
            // FunctionGemma would write no response at all.
            if self.thinking.is_none() && message["role"] == "tool" && message["content"] == "" {
                message["content"] = json!({"value": ""});
            }
        }
        if !tools.is_empty()
            && let Some(preamble) = self.preamble
        {
            match messages.first() {
                Some(Message::System { content }) if content.contains(preamble) => {}
                Some(Message::System { content }) => {
                    conversation.messages[0]["content"] = json!(format!("{content}\n\n{preamble}"))
                }
                _ => conversation
                    .messages
                    .insert(0, history::turn("system", preamble)),
            }
        }
        conversation
    }

    fn syntax(&self) -> CallSyntax {
        let [opener, closer, quote] = [0, 1, 2].map(|at| Some(self.markers[at]));
        CallSyntax {
            opener,
            closer,
            quote,
            ..CallSyntax::default()
        }
    }

    fn read(&self, output: &str, parsed: &mut Parsed) -> Result<(), ParseError> {
        let mut scanner = Scanner::braces(output, self.markers[2]);
        let markers: Vec<&str> = self.markers[..1]
            .iter()
            .chain(self.thinking.iter().flatten())
            .copied()
            .collect();
        let mut thinking = false;
        let mut first = true;
        loop {
            let (text, marker) = scanner.until(&markers);
            let [opens, closes] = self
                .thinking
                .map_or([false; 2], |pair| pair.map(|one| marker == Some(one)));
            // A first marker that closes the channel means that the prompt opened it.
            if thinking || (first && closes) {
                parsed.reasoning += match text.strip_prefix("thought") {
                    Some(rest) if thinking => rest,
                    _ => text,
                };
            } else {
                parsed.text += text;
            }
            thinking = opens;
            first = false;
            match marker {
                None => return Ok(()),
                Some(_) if opens || closes => {}
                Some(_) => self.call(&mut scanner, &mut parsed.calls)?,
            }
            parsed.leaves.append(&mut scanner.leaves);
        }
    }
}
