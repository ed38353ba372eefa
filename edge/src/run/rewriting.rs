//! A conversation's tools under a rewrite: what the model is shown, and what its calls stand for.

use std::sync::{Arc, LazyLock};

use edgeval_models::chat::{Message, Reply, Request, Rewritten, Tool, ToolCall};
use edgeval_models::schema::{Path, Rewrite, Step, ViolationKind};
use regex::{Captures, Regex};
use serde_json::Value;

use super::episode::validate_call;
use crate::types::{ToolError, refusal_as_shown};

/// Missing fields named to the model for one call.
const MAX_MISSING: usize = 5;

pub struct RewrittenTools {
    tools: Vec<Arc<Rewritten>>,
    shown: Vec<Tool>,
    original: Vec<Tool>,
}

/// Why a call is not carried out, in the terms of each side.
pub struct Refusal {
    pub shown: ToolError,
    pub original: ToolError,
}

/// The ways in which validators write a path of two or more steps: a regular expression, and what
/// stands between the steps.
static PATH_NOTATIONS: LazyLock<[(Regex, &str); 3]> = LazyLock::new(|| {
    let notations = [
        (r"[A-Za-z_][\w-]*(?:\.[\w-]+|\[\d+\])+", "."),
        (r"\B(?:/[\w-]+){2,}", "/"),
        (r#"["'][\w-]+["'](?:,\s*(?:["'][\w-]+["']|\d+))+"#, ", "),
    ];
    notations.map(|(text, separator)| (crate::text::pattern(text), separator))
});

/// OpenAI's form of a conversation does not mark which results are errors, so this goes by the text.
static AN_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    let in_words = r"^[^{\[]{0,40}error";
    let in_json = r#""errors?"\s*:\s*("[^"]|\{|\[[^\]])|"is_?error"\s*:\s*true|:\s*"error""#;
    crate::text::pattern(&format!("(?i){in_words}|{in_json}"))
});

/// The same path as it is shown, in the notation in which it was written.
fn reword_path(tool: &Rewritten, written: &str, separator: &str) -> Option<String> {
    let is_punctuation = |it: char| it.is_whitespace() || "./,[]'\"".contains(it);
    let parts = written.split(is_punctuation).filter(|it| !it.is_empty());
    let step = |part: &str| part.parse().map_or(Step::Key(part.into()), Step::Index);
    let original: Path = parts.map(step).collect();
    let shown = tool.shown_path(&original).filter(|it| *it != original)?;
    let quote = written.get(..1).filter(|it| ["'", "\""].contains(it));
    let quote = quote.unwrap_or_default();
    let mut text = String::new();
    for step in shown.steps() {
        match step {
            Step::Index(index) if written.contains('[') => text += &format!("[{index}]"),
            Step::Index(index) => text += &format!("{separator}{index}"),
            Step::Key(key) => text += &format!("{separator}{quote}{key}{quote}"),
            _ => {}
        }
    }
    let is_pointer = separator == "/";
    let text = if is_pointer {
        Some(&*text)
    } else {
        text.strip_prefix(separator)
    };
    text.map(String::from)
}

impl RewrittenTools {
    pub fn new(tools: &[Tool], rewrite: Rewrite) -> Self {
        let rewritten: Vec<_> = tools.iter().map(|it| Rewritten::of(it, rewrite)).collect();
        Self {
            shown: rewritten.iter().map(|tool| tool.shown().clone()).collect(),
            original: tools.to_vec(),
            tools: rewritten,
        }
    }

    pub fn shown(&self) -> &[Tool] {
        &self.shown
    }

    pub fn find(&self, name: &str) -> Option<&Rewritten> {
        let mut tools = self.tools.iter().map(Arc::as_ref);
        tools.find(|tool| tool.original().name == name)
    }

    fn of_call(&self, call: &ToolCall) -> Option<&Rewritten> {
        self.find(&call.name).filter(|_| call.malformed.is_none())
    }

    /// A call of an original tool as the model would write it. One that has no such form is wrong,
    /// and stays as it is.
    pub fn show_call(&self, call: &ToolCall) -> ToolCall {
        let shown = self
            .of_call(call)
            .and_then(|it| it.forward(&call.arguments));
        ToolCall {
            arguments: shown.unwrap_or(call.arguments.clone()),
            ..call.clone()
        }
    }

    pub fn show_reply(&self, reply: &Reply) -> Reply {
        let calls: Vec<ToolCall> = reply.calls.iter().map(|it| self.show_call(it)).collect();
        Reply {
            // Some templates would replay the raw text, with its calls in the old form.
            raw: reply.raw.clone().filter(|_| calls == reply.calls),
            calls,
            ..reply.clone()
        }
    }

    /// A tool's error, with each path that the rewrite has moved as the model knows it.
    pub fn show_error(&self, tool: &str, error: &str) -> String {
        let mut text = error.to_owned();
        let Some(tool) = self.find(tool) else {
            return text;
        };
        for (notation, separator) in PATH_NOTATIONS.iter() {
            let reword = |found: &Captures| {
                reword_path(tool, &found[0], separator).unwrap_or(found[0].into())
            };
            text = notation.replace_all(&text, reword).into();
        }
        text
    }

    /// A conversation that was held with the original tools.
    pub fn show_messages(&self, messages: &[Message]) -> Vec<Message> {
        let mut shown = messages.to_vec();
        for message in &mut shown {
            match message {
                Message::Assistant(reply) => *reply = self.show_reply(reply),
                Message::Tool(result) if result.is_error || AN_ERROR.is_match(&result.content) => {
                    result.content = self.show_error(&result.name, &result.content);
                }
                _ => {}
            }
        }
        shown
    }

    /// Puts a request into the form that the model is shown, and gives its messages as they were.
    pub fn show_request(&self, request: &mut Request) -> Vec<Message> {
        request.tools = self.shown.clone();
        let shown = self.show_messages(&request.messages);
        std::mem::replace(&mut request.messages, shown)
    }

    /// The call that a model's call stands for.
    pub fn restore_call(&self, written: &ToolCall) -> ToolCall {
        let restored = self.of_call(written).map(|it| it.back(&written.arguments));
        ToolCall {
            arguments: restored.map_or(written.arguments.clone(), |it| it.arguments),
            ..written.clone()
        }
    }

    pub fn restore_reply(&self, written: &Reply) -> Reply {
        let calls = written.calls.iter().map(|it| self.restore_call(it));
        Reply {
            calls: calls.collect(),
            ..written.clone()
        }
    }

    /// Whether the model wrote a field under a name that only the original has.
    pub fn has_strays(&self, written: &ToolCall) -> bool {
        let restored = self.of_call(written).map(|it| it.back(&written.arguments));
        restored.is_some_and(|it| !it.strays.is_empty())
    }

    /// Lets a call through only if it fits what the model saw, and its original form fits too.
    pub fn check(&self, written: &ToolCall) -> Result<(), Refusal> {
        let shown = validate_call(written, &self.shown).err();
        let original = validate_call(&self.restore_call(written), &self.original).err();
        let Some(tool) = self.of_call(written) else {
            let refusal = shown.zip(original);
            return refusal.map_or(Ok(()), |(shown, original)| Err(Refusal { shown, original }));
        };
        let restored = tool.back(&written.arguments);
        let stray = restored.strays.first();
        let shown = shown.or_else(|| stray.map(|path| no_such_field(tool, path)));
        match (shown, original) {
            (None, None) => Ok(()),
            (Some(shown), Some(original)) => Err(Refusal { shown, original }),
            (Some(shown), None) => {
                let path = stray.cloned().unwrap_or_else(|| first_fault(tool, written));
                let original = ToolError::Refused(refusal_as_shown(&path));
                Err(Refusal { shown, original })
            }
            (None, Some(original)) => {
                let shown = self.explain(tool, &restored.arguments.into(), &original);
                Err(Refusal { shown, original })
            }
        }
    }

    /// The original's refusal of a call that fits what was shown, since that could not say which
    /// fields go together.
    fn explain(&self, tool: &Rewritten, restored: &Value, refusal: &ToolError) -> ToolError {
        let why = match refusal {
            ToolError::Refused(why) => why,
            ToolError::Outage(cause) => return ToolError::Outage(cause.clone()),
        };
        let faults = tool.original().schema().violations(restored, MAX_MISSING);
        let missing: Vec<String> = (faults.unwrap_or_default().iter())
            .filter(|fault| fault.kind == ViolationKind::Missing)
            .filter_map(|fault| tool.shown_path(&fault.path))
            .map(|path| format!("{path} is required with the fields that were given"))
            .collect();
        ToolError::Refused(if missing.is_empty() {
            self.show_error(&tool.original().name, why)
        } else {
            format!("Error: {}.", missing.join("; "))
        })
    }
}

fn no_such_field(tool: &Rewritten, stray: &Path) -> ToolError {
    let object = stray.parent().and_then(|path| tool.shown_path(&path));
    let last = stray.steps().last().cloned();
    let path = last.map(|step| object.unwrap_or_default().then(step));
    let path = path.unwrap_or_default();
    ToolError::Refused(format!("Error: {path}: there is no such field."))
}

/// The original's path of the first thing that the shown schema refuses.
fn first_fault(tool: &Rewritten, written: &ToolCall) -> Path {
    let arguments = Value::Object(written.arguments.clone());
    let faults = tool.shown().schema().violations(&arguments, MAX_MISSING);
    let faults = faults.unwrap_or_default();
    let fault = faults.iter().find(|fault| fault.keyword != "format");
    fault.map_or(Path::root(), |fault| tool.original_path(&fault.path))
}
