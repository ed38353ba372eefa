//! How the plain values of one field are written, for `probe`.

use serde_json::Value;

use super::python::repr;
use super::qwen35::{self, PARAMETER};
use super::{CallSyntax, Format, Notation};
use crate::chat::scanner::Scanner;
use crate::chat::{ParseError, ParseErrorKind};
use crate::schema::{Node, Path, Step};

#[derive(Clone, Copy)]
pub enum Spelling<'a> {
    /// JSON, or the brace syntax.
    Standard(CallSyntax),
    Python,
    /// A value of this schema that stands bare between two tags.
    Parameter(Node<'a>),
}

fn last(text: &[u8], part: &str) -> Option<usize> {
    let mut windows = text.windows(part.len().max(1));
    windows.rposition(|window| window == part.as_bytes())
}

impl<'a> Spelling<'a> {
    /// `path` starts with the index of the call, whose arguments have the schema `root`.
    pub fn of(format: &dyn Format, root: Node<'a>, path: &Path) -> Self {
        match (format.notation(), path.steps()) {
            (Notation::Xml, [_, Step::Key(key)]) => {
                Self::Parameter(qwen35::parameter_schema(root, key))
            }
            (Notation::Python, _) => Self::Python,
            _ => Self::Standard(format.syntax()),
        }
    }

    /// Each way to write a string, number, boolean or null.
    pub fn spell(self, value: &Value) -> Vec<String> {
        let mut ways = match (self, value) {
            (Self::Standard(syntax), _) => vec![syntax.spell(value)],
            (Self::Parameter(_), Value::String(text)) => vec![text.clone()],
            _ => vec![repr(value), value.to_string()],
        };
        ways.dedup();
        ways
    }

    /// What must follow a value to show that it is whole.
    pub fn ending(self) -> &'static str {
        match self {
            Self::Parameter(_) => "\n</",
            _ => "",
        }
    }

    /// The value at the start of `text`, and its length.
    pub fn read_value(self, text: &str) -> Result<(Value, usize), ParseError> {
        let mut scanner = Scanner::python(text);
        match self {
            Self::Standard(syntax) => syntax.read_value(text),
            Self::Python => {
                let value = scanner.value()?;
                // A quote may yet turn out to be an apostrophe.
                if scanner.rest().is_empty() {
                    return Err(scanner.error(ParseErrorKind::Truncated, "more"));
                }
                Ok((value, scanner.position))
            }
            Self::Parameter(node) => match scanner.until(&[PARAMETER[1]]) {
                (_, None) => Err(scanner.error(ParseErrorKind::Truncated, PARAMETER[1])),
                (bare, Some(_)) => {
                    let bare = bare.strip_prefix('\n').unwrap_or(bare);
                    let bare = bare.strip_suffix('\n').unwrap_or(bare);
                    Ok((qwen35::read_value(bare, node)?.0, bare.len()))
                }
            },
        }
    }

    /// Where the entry begins whose value follows `before`: at its comma, if it has one.
    pub fn entry_start(self, before: &[u8], path: &Path) -> usize {
        let marks: &[u8] = match self {
            Self::Parameter(_) => return last(before, PARAMETER[0]).unwrap_or(0),
            Self::Python => b",{(",
            Self::Standard(_) => b",{",
        };
        // The key itself may hold any of them.
        let key_start = match path.steps().last() {
            Some(Step::Key(key)) => last(before, key),
            _ => None,
        };
        let outside = &before[..key_start.unwrap_or(before.len())];
        let mark = outside.iter().rposition(|byte| marks.contains(byte));
        mark.map_or(0, |at| at + usize::from(outside[at] != b','))
    }
}
