//! Qwen3.5: `<function=name>` and `<parameter=key>` tags inside `<tool_call>`.
//!
//! An array or object is JSON, and any other value is bare, so only its schema tells `12` from
//! `"12"`.

use std::collections::HashSet;
use std::ops::Range;

use serde_json::{Map, Value};

use super::hermes::{CHATML_MARKERS, CHATML_STOPS, THINKING};
use super::{Call, CallSyntax, Conversation, Format, Notation, Parsed, history, tagged};
use crate::chat::ParseErrorKind::{DuplicateKey, Malformed, Truncated};
use crate::chat::scanner::{Scan, Scanner};
use crate::chat::{Message, ParseError, Tool};
use crate::schema::{Node, Schema};

pub const FUNCTION: [&str; 2] = ["<function=", "</function>"];
pub const PARAMETER: [&str; 2] = ["<parameter=", "</parameter>"];

pub struct Qwen35;

type Leaves = Vec<Range<usize>>;

/// The value that the text is if it is no string, and where its plain values are. The template
/// writes words as Python does.
fn as_json(text: &str) -> Scan<(Value, Leaves)> {
    let mut scanner = if text.trim_start().starts_with(['{', '[']) {
        Scanner::json(text)
    } else {
        Scanner::python(text)
    };
    let value = scanner.value()?;
    scanner.expect_end()?;
    Ok((value, scanner.leaves))
}

/// Whether some branch of the schema could hold this value, going by its type and any choices.
fn may_hold(node: Node, value: &Value) -> bool {
    let fits = |branch: Node| match branch.choices() {
        Some(choices) => choices.contains(value),
        None => branch.type_name().is_none() || branch.has_type_of(value),
    };
    (value.is_null() && node.is_nullable()) || node.branches().into_iter().any(fits)
}

fn takes_text(node: Node) -> bool {
    let is_text = |branch: Node| match branch.choices() {
        Some(choices) => choices.iter().any(Value::is_string),
        None => branch.type_name() == Some("string"),
    };
    node.branches().into_iter().any(is_text)
}

/// A parameter's value, and where its plain values are. Positions count from the start of `text`.
pub fn read_value(text: &str, node: Node) -> Scan<(Value, Leaves)> {
    let as_string = || Ok((text.into(), std::iter::once(0..text.len()).collect()));
    let is_nested = text.trim_start().starts_with(['{', '[']);
    match as_json(text) {
        // Quotes are part of a bare string.
        Ok((value, _)) if value.is_string() => as_string(),
        Ok((value, _)) if takes_text(node) && !may_hold(node, &value) => as_string(),
        Err(mut error) if is_nested && !may_hold(node, &text.into()) => {
            // The closing tag shows that the model went on.
            error.blame_model_if(true);
            Err(error)
        }
        Err(_) => as_string(),
        typed => typed,
    }
}

/// What follows the `=` of a tag.
fn tag_name<'a>(scanner: &mut Scanner<'a>) -> Scan<&'a str> {
    let name = scanner.take_while(|character| !"<>\n".contains(character));
    if name.is_empty() || !scanner.rest().starts_with('>') {
        return Err(scanner.missing("a name, and then `>`", &[]));
    }
    scanner.position += 1;
    Ok(name)
}

/// A parameter as it was written.
struct Parameter<'a> {
    key: &'a str,
    text: &'a str,
    /// Of `text`, in the output.
    start: usize,
}

fn read_parameter<'a>(scanner: &mut Scanner<'a>, key: &'a str) -> Scan<Parameter<'a>> {
    scanner.position += usize::from(scanner.rest().starts_with('\n'));
    let start = scanner.position;
    // A tag that opens a line of the value means that the closing one was left out.
    let unclosed = [PARAMETER[0], FUNCTION[1]].map(|tag| format!("\n{tag}"));
    let (text, end) = scanner.until(&[PARAMETER[1], &unclosed[0], &unclosed[1]]);
    if end != Some(PARAMETER[1]) {
        scanner.position = start + text.len();
        let kind = if end.is_none() { Truncated } else { Malformed };
        return Err(scanner.error(kind, &format!("`{}`", PARAMETER[1])));
    }
    let text = text.strip_suffix('\n').unwrap_or(text);
    Ok(Parameter { key, text, start })
}

fn read_parameters<'a>(scanner: &mut Scanner<'a>) -> Scan<Vec<Parameter<'a>>> {
    let mut parameters = Vec::new();
    let mut keys = HashSet::new();
    while !scanner.eat(FUNCTION[1]) {
        if !scanner.eat(PARAMETER[0]) {
            let expected = format!("`{}` or `{}`", PARAMETER[0], FUNCTION[1]);
            return Err(scanner.missing(&expected, &[PARAMETER[0], FUNCTION[1]]));
        }
        let at_key = scanner.clone();
        let key = tag_name(scanner)?;
        if !keys.insert(key) {
            let expected = format!("a key other than `{key}`, which is already there,");
            return Err(at_key.error(DuplicateKey, &expected));
        }
        parameters.push(read_parameter(scanner, key)?);
    }
    Ok(parameters)
}

/// The arguments with the types that `object` gives them, and where their plain values are.
fn typed(parameters: &[Parameter], object: Node) -> Scan<(Map<String, Value>, Leaves)> {
    let mut arguments = Map::new();
    let mut all_leaves = Leaves::new();
    for &Parameter { key, text, start } in parameters {
        let read = read_value(text, parameter_schema(object, key));
        let (value, leaves) = read.map_err(|error| ParseError {
            position: start + error.position,
            ..error
        })?;
        all_leaves.extend(leaves.iter().map(|it| start + it.start..start + it.end));
        arguments.insert(key.to_owned(), value);
    }
    Ok((arguments, all_leaves))
}

/// The branches of a union may give one key different types, so a reading that is valid wins.
fn best_reading(
    parameters: &[Parameter],
    schema: Option<&Schema>,
) -> Scan<(Map<String, Value>, Leaves)> {
    let root = schema.map_or(Schema::any(), Schema::root);
    let branches = root.branches();
    if let Some(schema) = schema.filter(|_| branches.len() > 1) {
        for reading in branches.into_iter().flat_map(|it| typed(parameters, it)) {
            if schema.accepts(&reading.0.clone().into()).unwrap_or(false) {
                return Ok(reading);
            }
        }
    }
    typed(parameters, root)
}

fn read_call(scanner: &mut Scanner, tools: &[Tool], parsed: &mut Parsed) -> Scan<()> {
    scanner.expect(FUNCTION[0])?;
    let mut call = Call {
        name: tag_name(scanner)?.to_owned(),
        ..Call::default()
    };
    parsed.calls.push(call.clone());
    let parameters = read_parameters(scanner)?;
    let tool = tools.iter().find(|it| it.name == call.name);
    let (arguments, leaves) = best_reading(&parameters, tool.map(Tool::schema).as_deref())?;
    call.arguments = arguments;
    parsed.leaves.extend(leaves);
    parsed.calls.pop();
    parsed.calls.push(call);
    scanner.expect("</tool_call>")
}

/// In a union of objects, the first branch that lists the key says what it is.
pub fn parameter_schema<'a>(root: Node<'a>, key: &str) -> Node<'a> {
    let listed = root.branches().into_iter().find_map(|it| it.field(key));
    listed.unwrap_or(root.at_key(key))
}

impl Format for Qwen35 {
    fn name(&self) -> &'static str {
        "qwen3.5"
    }

    fn recognises(&self, template: &str) -> bool {
        template.contains("<tool_call>") && template.contains(FUNCTION[0])
    }

    fn stops(&self) -> &[&'static str] {
        CHATML_STOPS
    }

    fn markers(&self) -> &[&'static str] {
        CHATML_MARKERS
    }

    fn thinking(&self) -> Option<[&'static str; 2]> {
        Some(THINKING)
    }

    fn conversation(&self, messages: &[Message], tools: &[Tool]) -> Conversation {
        history::structured(&history::with_one_system_message(messages), tools)
    }

    fn syntax(&self) -> CallSyntax {
        CallSyntax {
            opener: Some("<tool_call>"),
            closer: Some("</tool_call>"),
            drafts: true,
            ..CallSyntax::default()
        }
    }

    fn notation(&self) -> Notation {
        Notation::Xml
    }

    fn read(&self, output: &str, parsed: &mut Parsed) -> Result<(), ParseError> {
        self.read_with_tools(output, &[], parsed)
    }

    fn read_with_tools(
        &self,
        output: &str,
        tools: &[Tool],
        parsed: &mut Parsed,
    ) -> Result<(), ParseError> {
        tagged::read(self, Scanner::json(output), parsed, |scanner, parsed| {
            read_call(scanner, tools, parsed)
        })
    }
}
