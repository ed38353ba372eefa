//! One mistake: its class, its place, and whose it is.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The search for mistakes in one call ends at about this many. Only a model in a loop makes more.
pub const MAX_FINDINGS: usize = 500;

/// What went wrong in a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// It cannot be parsed.
    Malformed,
    /// The reply was cut off inside it, or before it.
    Truncated,
    /// An expected call was never tried.
    NoCall,
    /// It was made beyond those expected.
    UnexpectedCall,
    /// No tool has its name.
    UnknownTool,
    /// Another tool was called in place of the expected one.
    WrongTool,
    /// A faultless call was made again.
    RepeatedCall,
    /// A field that the schema or the answer needs is absent.
    Missing,
    /// The schema has no such field.
    UnknownField,
    /// A value is of the wrong type.
    WrongType,
    /// An enum, bound, pattern or other keyword is broken.
    Constraint,
    /// An array or object is JSON inside a string.
    Stringified,
    /// Fields are written outside their object, or an item stands for its list.
    Flattened,
    /// A value has an extra layer, or is deeper than it belongs.
    OverNested,
    /// A wrong value equals another field of its object.
    CopiedSibling,
    /// Two fields hold each other's right values.
    Swapped,
    /// An array has too few or too many items.
    WrongCount,
    /// An array's items are in the wrong order.
    WrongOrder,
    /// An id is seen nowhere in what the model was shown.
    Ungrounded,
    /// Any other wrong value.
    WrongValue,
}

/// A group of classes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ClassFamily {
    /// The call cannot be read.
    Syntax,
    /// The wrong call was made, or none.
    Choice,
    /// The arguments do not have the schema's shape.
    Shape,
    /// The arguments have the right shape and wrong values.
    Value,
}

/// Whose fault a mistake is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blame {
    /// The model's own.
    Model,
    /// The model was never shown the part of the schema that it broke.
    Template,
    /// The reply reached the token cap or the end of the context, or its server stopped it.
    Limit,
}

impl Class {
    /// The group that it is in.
    pub fn family(self) -> ClassFamily {
        use Class::*;
        match self {
            Malformed | Truncated => ClassFamily::Syntax,
            NoCall | UnexpectedCall | UnknownTool | WrongTool | RepeatedCall => ClassFamily::Choice,
            Missing | UnknownField | WrongType | Constraint | Stringified | Flattened
            | OverNested => ClassFamily::Shape,
            CopiedSibling | Swapped | WrongCount | WrongOrder | Ungrounded | WrongValue => {
                ClassFamily::Value
            }
        }
    }

    /// Whether the mistake is in where or how a value was put, rather than in knowing it.
    pub fn is_misfiling(self) -> bool {
        use Class::*;
        matches!(
            self,
            Stringified | Flattened | OverNested | CopiedSibling | Swapped | WrongOrder
        )
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(json!(self).as_str().unwrap_or_default())
    }
}

/// One mistake in an episode.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// Which of the episode's calls, from 0; `None` for one that was never made.
    pub call: Option<usize>,
    /// Empty where it cannot be told.
    pub tool: String,
    /// What went wrong.
    pub class: Class,
    /// Like `$.legs[*].to`, or `$` for the call as a whole.
    pub path: String,
    /// How many names the path has.
    pub depth: usize,
    /// What the path does wrong, in words that are the same for every such case.
    pub detail: String,
    /// Whose fault it is.
    pub blame: Blame,
    /// The details of this occurrence.
    #[serde(flatten)]
    pub case: Case,
}

/// The details of one occurrence of a finding. Rates leave these out, and count by class and path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Case {
    /// Like `$.legs[1].to`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub at: String,
    /// The value at fault, if there is one.
    #[serde(
        skip_serializing_if = "Option::is_none",
        deserialize_with = "even_if_null"
    )]
    pub written: Option<Value>,
    /// A JSON pointer to `written` in the call's arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pointer: Option<String>,
    /// The acceptable values, as a suite's `expect` writes them.
    #[serde(
        skip_serializing_if = "Option::is_none",
        deserialize_with = "even_if_null"
    )]
    pub expected: Option<Value>,
    /// Whether the field should have been left out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unwanted: bool,
    /// The schema's keyword that it breaks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keyword: Option<String>,
}

/// A null that was written is a value, not the lack of one.
fn even_if_null<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl Finding {
    /// Whether it is only that a string breaks its `format`, for which no call is refused.
    pub(crate) fn is_wrong_format(&self) -> bool {
        self.case.keyword.as_deref() == Some("format")
    }

    /// Whether the model erred in writing a call, rather than in choosing one.
    pub fn is_argument_error(&self) -> bool {
        self.blame == Blame::Model && self.class.family() != ClassFamily::Choice
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let tool = if self.tool.is_empty() {
            "a call"
        } else {
            &self.tool
        };
        let at = if self.case.at == "$" {
            String::new()
        } else {
            format!(" {}", self.case.at)
        };
        write!(f, "{}: {tool}{at} {}", self.class, self.detail)?;
        for (label, value) in [
            ("written", &self.case.written),
            ("expected", &self.case.expected),
        ] {
            if let Some(value) = value {
                write!(f, "; {label} {value}")?;
            }
        }
        f.write_str(if self.blame == Blame::Template {
            " (the template's fault)"
        } else {
            ""
        })
    }
}
