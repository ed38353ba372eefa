//! Calls that a model tried to make in a way that its format does not take. They are malformed
//! calls: read as text, they would pass a task that expects no call.

use super::{Bare, Call, Format, Parsed};
use crate::chat::scanner::Scanner;
use crate::chat::{ParseError, ParseErrorKind};

const FENCE: &str = "```";

/// The tool's name in JSON that is meant as a call; empty if that cannot be read.
fn json_call_name(text: &str) -> Option<String> {
    let scanner = Scanner::json(text);
    if !scanner.at_bare_call() {
        return None;
    }
    let value = scanner.clone().value().unwrap_or_default();
    let call = value.get(0).unwrap_or(&value);
    let names = [&call["name"], &call["function"]["name"], &call["function"]];
    let name = names.into_iter().find_map(|name| name.as_str());
    Some(name.unwrap_or_default().to_owned())
}

/// The tool's name, if the text starts with a JSON call, or has one in a code fence.
pub(crate) fn find_json_call(text: &str) -> Option<String> {
    let fenced = text.split(FENCE).skip(1).step_by(2);
    let blocks = fenced.map(|block| block.trim_start_matches(char::is_alphanumeric));
    [text].into_iter().chain(blocks).find_map(json_call_name)
}

/// A call in a thought is a draft, unless the model ends there and never closes the thought.
fn unclosed_thought(
    format: &dyn Format,
    output: &str,
    reasoning: &str,
    has_stopped: bool,
) -> Option<(usize, String)> {
    let syntax = format.syntax();
    let [_, close] = format.thinking()?;
    let opener = syntax.opener.filter(|it| reasoning.contains(it))?;
    let position = output.rfind(opener)?;
    let ends_closed = |closer| output.trim_end().ends_with(closer);
    let is_last_word = has_stopped || syntax.closer.is_some_and(ends_closed);
    let expected = format!("`{close}` before a call");
    (syntax.drafts && is_last_word && !output.contains(close)).then_some((position, expected))
}

/// Makes an error of an output in which `format` found no call, if the model did try one.
pub(super) fn note_attempt(
    format: &dyn Format,
    output: &str,
    has_stopped: bool,
    parsed: &mut Parsed,
) {
    let syntax = format.syntax();
    let in_thought = unclosed_thought(format, output, &parsed.reasoning, has_stopped);
    let (position, expected, name) = if let Some((position, expected)) = in_thought {
        let call = &output[position + syntax.opener.map_or(0, str::len)..];
        (position, expected, json_call_name(call).unwrap_or_default())
    } else if syntax.bare == Bare::WholeReply
        && let Some(name) = find_json_call(&parsed.text)
    {
        (0, "a call as the whole reply, with no fence".into(), name)
    } else {
        return;
    };
    parsed.calls.push(Call {
        name,
        ..Call::default()
    });
    parsed.error = Some(ParseError {
        kind: ParseErrorKind::Malformed,
        position,
        expected,
    });
}
