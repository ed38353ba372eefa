//! Call formats: how a conversation with tools becomes a prompt, and output becomes calls.
//!
//! A [`Format`] is one family's conventions. A [`Prompter`] joins it to a model's own
//! [`Template`] and tokenizer. Parsing is strict and repairs nothing, because the mistakes are
//! what is being measured.

mod brace;
mod caveats;
mod chat_files;
mod example_call;
mod gemma3;
mod grammar;
mod hermes;
mod history;
mod json_calls;
mod lfm2;
mod llama3;
pub(crate) mod losses;
mod mistral;
mod past_calls;
mod prompter;
mod python;
mod qwen35;
mod smollm2;
mod spelling;
mod tagged;
mod template;
pub(crate) mod untagged;

use std::ops::Range;

use serde_json::{Map, Value, json};

pub use self::chat_files::ChatFiles;
pub(crate) use self::grammar::grammar;
pub use self::prompter::Prompter;
pub(crate) use self::spelling::Spelling;
pub use self::template::Template;
use crate::chat::scanner::Scanner;
use crate::chat::{Message, ParseError, Tool};
use crate::{Result, bad_input, suggest};

#[deprecated = "kept for older programs"]
#[doc(hidden)]
pub use crate::compat::format::*;

/// Detection takes the first that recognises a template.
pub static ALL: &[&dyn Format] = &[
    &brace::GEMMA4,
    &brace::FUNCTION_GEMMA,
    &gemma3::Gemma3Json,
    &hermes::QWEN3,
    &llama3::Llama3,
    &smollm2::SmolLm2,
    &hermes::GRANITE,
    &hermes::SMOLLM3,
    &mistral::Mistral,
    &qwen35::Qwen35,
    &lfm2::Lfm2,
];

/// One family's way of writing tools and calls.
pub trait Format: Send + Sync {
    /// What `--call-format` calls it.
    fn name(&self) -> &'static str;

    /// Whether the model has no call syntax of its own, and is asked for one in the prompt.
    fn is_prompted(&self) -> bool {
        false
    }

    /// Whether a chat template is of this family.
    fn recognises(&self, template: &str) -> bool;

    /// Tokens that end a reply.
    fn stops(&self) -> &[&'static str];

    /// Other tokens that are syntax, and so must never come from ordinary text.
    fn markers(&self) -> &[&'static str];

    /// The markers around thinking.
    fn thinking(&self) -> Option<[&'static str; 2]> {
        None
    }

    /// Whether the template understands only plain schemas, so that they are simplified first.
    fn needs_plain_schemas(&self) -> bool {
        false
    }

    /// The conversation as the template wants it.
    fn conversation(&self, messages: &[Message], tools: &[Tool]) -> Conversation;

    /// How a call is written, for a grammar to hold a model to it.
    fn syntax(&self) -> CallSyntax;

    /// How it writes what is between a call's markers.
    fn notation(&self) -> Notation {
        Notation::Standard
    }

    /// Reads an output, up to but not including its stop token, into `parsed`.
    fn read(&self, output: &str, parsed: &mut Parsed) -> Result<(), ParseError>;

    /// The same, for a format in which only a tool's schema shows the types of its arguments.
    fn read_with_tools(
        &self,
        output: &str,
        _tools: &[Tool],
        parsed: &mut Parsed,
    ) -> Result<(), ParseError> {
        self.read(output, parsed)
    }
}

/// How a format writes a call's name and arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Notation {
    /// In JSON or the brace syntax, as its [`CallSyntax`] says.
    Standard,
    /// `name[ARGS]{"key": 1}`.
    NameThenJson,
    /// `<function=name>`, with a `<parameter=key>` for each argument.
    Xml,
    /// `name(key=1)`.
    Python,
}

/// How a format writes a call.
#[derive(Clone, Copy, Default)]
pub struct CallSyntax {
    /// The marker before a call.
    pub opener: Option<&'static str>,
    /// The marker after it.
    pub closer: Option<&'static str>,
    /// The brace syntax's string delimiter; `None` for JSON.
    pub quote: Option<&'static str>,
    /// The key beside `name` in JSON.
    pub arguments_key: &'static str,
    /// Whether the markers hold a JSON array of calls.
    pub listed: bool,
    /// Where JSON with no marker is a call.
    pub bare: Bare,
    /// Whether a tool call written inside thinking counts as reasoning, not as a call.
    pub drafts: bool,
}

/// Where JSON with no marker before it is a call.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Bare {
    /// Nowhere.
    #[default]
    Nowhere,
    /// Only if it is the whole reply.
    WholeReply,
    /// Anywhere in the reply.
    Anywhere,
}

impl CallSyntax {
    fn json(arguments_key: &'static str) -> Self {
        Self {
            arguments_key,
            ..Self::default()
        }
    }

    /// A string, number, boolean or null, as the model writes it.
    pub(crate) fn spell(&self, value: &Value) -> String {
        match (self.quote, value) {
            (Some(quote), Value::String(text)) => format!("{quote}{text}{quote}"),
            _ => value.to_string(),
        }
    }

    /// Whether a key that is written with no quotes is read back as itself.
    pub(crate) fn can_be_bare(&self, key: &str) -> bool {
        let object = self.read_value(&format!("{{{key}:0}}"));
        self.quote.is_some() && object.is_ok_and(|(object, _)| object == json!({key: 0}))
    }

    /// The value at the start of `text`, and its length.
    pub(crate) fn read_value(&self, text: &str) -> Result<(Value, usize), ParseError> {
        let mut scanner = self
            .quote
            .map_or_else(|| Scanner::json(text), |quote| Scanner::braces(text, quote));
        Ok((scanner.value()?, scanner.position))
    }
}

/// What a chat template is given.
pub struct Conversation {
    /// Its `messages`.
    pub messages: Vec<Value>,
    /// Its `tools`.
    pub tools: Vec<Value>,
}

/// A model's output, taken apart.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parsed {
    /// What is left for the user.
    pub text: String,
    /// Its thinking.
    pub reasoning: String,
    /// Its calls, in order.
    pub calls: Vec<Call>,
    /// Where the output has each argument that is not an array or object, in the order written.
    pub leaves: Vec<Range<usize>>,
    /// Set where any call is bad, which makes the whole output an error. The last of `calls` is
    /// then the bad one, if it got as far as a name.
    pub error: Option<ParseError>,
}

/// A call, as it was read.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct Call {
    /// The tool's name.
    pub name: String,
    /// The arguments, in the order written.
    pub arguments: Map<String, Value>,
}

/// The format of this name.
pub fn by_name(name: &str) -> Result<&'static dyn Format> {
    let found = ALL.iter().copied().find(|format| format.name() == name);
    found.ok_or_else(|| {
        bad_input!(
            "there is no call format `{name}`; {}",
            suggest(name, ALL.iter().map(|format| format.name()))
        )
    })
}

/// The first format that recognises the template.
pub fn detect(template: &str) -> Option<&'static dyn Format> {
    ALL.iter()
        .copied()
        .find(|format| format.recognises(template))
}

/// The output before its first stop token.
fn before_stop<'a>(format: &dyn Format, raw: &'a str) -> &'a str {
    &raw[..format
        .stops()
        .iter()
        .filter_map(|stop| raw.find(stop))
        .min()
        .unwrap_or(raw.len())]
}

/// Parses raw output, in which special tokens are kept.
pub fn parse(format: &dyn Format, raw: &str) -> Parsed {
    parse_with_tools(format, raw, &[])
}

/// The same, with the tools whose schemas give types to arguments that are written bare.
pub fn parse_with_tools(format: &dyn Format, raw: &str, tools: &[Tool]) -> Parsed {
    let output = before_stop(format, raw);
    let mut parsed = Parsed::default();
    let has_stopped = output.len() < raw.len();
    let read = format.read_with_tools(output, tools, &mut parsed);
    parsed.error = read.err().map(|mut error| {
        error.blame_model_if(has_stopped);
        error
    });
    if parsed.error.is_none() && parsed.calls.is_empty() {
        untagged::note_attempt(format, output, has_stopped, &mut parsed);
    }
    parsed.text = parsed.text.trim().to_owned();
    parsed.reasoning = parsed.reasoning.trim().to_owned();
    parsed
}

/// `text` without any end of it that one of `markers` starts with.
pub fn before_partial(text: &str, markers: impl IntoIterator<Item = impl AsRef<str>>) -> &str {
    let begun = |marker: &str| {
        let starts = (text.len().saturating_sub(marker.len())..text.len())
            .filter(|&at| text.is_char_boundary(at));
        starts
            .into_iter()
            .find(|&at| marker.len() > text.len() - at && marker.starts_with(&text[at..]))
    };
    &text[..markers
        .into_iter()
        .filter_map(|marker| begun(marker.as_ref()))
        .min()
        .unwrap_or(text.len())]
}

/// Parses an unfinished output, leaving out whatever may yet turn into a call or a marker.
pub fn parse_so_far(format: &dyn Format, raw: &str) -> Parsed {
    let syntax = format.syntax();
    let raw = raw.trim_end_matches(char::REPLACEMENT_CHARACTER);
    // Gemma 4 labels its thinking with a word, which is no part of it.
    let labelled = format.thinking().map(|[open, _]| format!("{open}thought"));
    let markers = format
        .stops()
        .iter()
        .copied()
        .chain(syntax.opener)
        .chain(format.thinking().into_iter().flatten());
    let raw = before_partial(raw, markers.chain(labelled.as_deref()));
    let undecided = match syntax.bare {
        Bare::Nowhere => None,
        Bare::WholeReply => raw.trim_start().starts_with(['{', '[']).then_some(0),
        Bare::Anywhere => raw.find(['{', '[', '`']),
    };
    parse(format, &raw[..undecided.unwrap_or(raw.len())])
}
