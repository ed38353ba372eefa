//! BFCL's rules for Python calls, defects included, so that scores compare with its leaderboard.

use std::mem::discriminant;

use edgeval_models::chat::ToolCall;
use serde_json::{Map, Value};

use crate::types::{Class, same_scalar};

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    edgeval_models::json::items(&schema["required"]).filter_map(Value::as_str)
}

/// Why calls fail.
pub struct Fault {
    pub reason: String,
    /// The call, its parameter and the mistake, where a parameter that was given is at fault.
    pub argument: Option<(usize, String, Class)>,
}

impl From<String> for Fault {
    fn from(reason: String) -> Self {
        Self {
            reason,
            argument: None,
        }
    }
}

type Verdict = Result<(), Fault>;

/// Python's types, which keep 5 apart from 5.0.
fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "float",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "dict",
    }
}

fn declared_type(schema: &Value) -> &str {
    match schema["type"].as_str() {
        None | Some("any") => "string",
        Some("tuple") => "array",
        Some(other) => other,
    }
}

pub fn alternatives(answer: &Value) -> &[Value] {
    answer
        .as_array()
        .map_or(std::slice::from_ref(answer), Vec::as_slice)
}

/// The empty string among a parameter's alternatives means that it may be left out.
pub fn is_optional(answer: &Value) -> bool {
    alternatives(answer)
        .iter()
        .any(|alternative| alternative == "")
}

fn answer_type(alternatives: &[Value]) -> Option<&'static str> {
    alternatives
        .iter()
        .find(|alternative| *alternative != "")
        .map(type_of)
}

/// Python's equality, in which 1, 1.0 and true are one value.
fn equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => all_pairs(a, b, equal),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len()
                && a.iter()
                    .all(|(key, one)| b.get(key).is_some_and(|other| equal(one, other)))
        }
        (Value::Bool(flag), Value::Number(number)) | (Value::Number(number), Value::Bool(flag)) => {
            number.as_f64() == Some(f64::from(*flag))
        }
        _ => discriminant(a) == discriminant(b) && same_scalar(a, b),
    }
}

fn all_pairs(a: &[Value], b: &[Value], holds: impl Fn(&Value, &Value) -> bool) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| holds(a, b))
}

fn normalised(text: &str) -> String {
    text.replace([' ', ',', '.', '/', '-', '_', '*', '^'], "")
        .to_lowercase()
        .replace('\'', "\"")
}

/// Strings are normalised, but not those inside anything else.
fn alike(a: &Value, b: &Value) -> bool {
    a.as_str()
        .zip(b.as_str())
        .map_or_else(|| equal(a, b), |(a, b)| normalised(a) == normalised(b))
}

fn object_matches(value: &Value, answer: &Value) -> bool {
    let (Some(given), Some(answer)) = (value.as_object(), answer.as_object()) else {
        return false;
    };
    let is_allowed = |(key, value): (&String, &Value)| {
        answer
            .get(key)
            .is_some_and(|all| alternatives(all).iter().any(|one| alike(value, one)))
    };
    given.iter().all(is_allowed)
        && answer
            .iter()
            .all(|(key, all)| given.contains_key(key) || is_optional(all))
}

fn items_have_their_type(schema: &Value, items: &[Value], alternatives: &[Value]) -> bool {
    let fit = |alternative: &Vec<Value>| {
        items.iter().map(type_of).all(|kind| {
            kind == declared_type(&schema["items"]) || Some(kind) == answer_type(alternative)
        })
    };
    alternatives
        .iter()
        .any(|alternative| alternative.as_array().is_none_or(fit))
}

fn check_parameter(schema: &Value, value: &Value, alternatives: &[Value]) -> Result<(), Class> {
    let declared = declared_type(schema);
    let answered = answer_type(alternatives);
    let kind = if (declared, type_of(value)) == ("float", "integer") {
        "float"
    } else {
        type_of(value)
    };
    let items = if kind == declared {
        value.as_array()
    } else {
        None
    };
    if (kind != declared && Some(kind) != answered)
        || items.is_some_and(|items| !items_have_their_type(schema, items, alternatives))
    {
        return Err(Class::WrongType);
    }
    let is_literal = answered.is_some_and(|answered| answered != declared);
    let matches = |alternative: &Value| match value {
        _ if is_literal => equal(value, alternative),
        Value::Object(_) => object_matches(value, alternative),
        Value::Array(items) => {
            let wanted = if alternative == "" {
                &[][..]
            } else {
                self::alternatives(alternative)
            };
            all_pairs(
                items,
                wanted,
                if schema["items"]["type"] == "dict" {
                    object_matches
                } else {
                    alike
                },
            )
        }
        _ => alike(value, alternative),
    };
    if alternatives.iter().any(matches) {
        Ok(())
    } else {
        Err(Class::WrongValue)
    }
}

/// An answer's function and its parameters.
pub fn parts(answer: &Value) -> Option<(&String, &Map<String, Value>)> {
    let (name, parameters) = answer.as_object()?.iter().next()?;
    Some((name, parameters.as_object()?))
}

/// The parameters of the function with this name, in BFCL's own dialect.
pub fn schema_of<'a>(functions: &'a [Value], name: &str) -> &'a Value {
    functions
        .iter()
        .find(|function| function["name"] == name)
        .map_or(&Value::Null, |function| &function["parameters"])
}

/// The parameters that the schema or the answer requires.
pub fn needed<'a>(
    schema: &'a Value,
    parameters: &'a Map<String, Value>,
) -> impl Iterator<Item = &'a str> {
    required(schema).chain(
        parameters
            .iter()
            .filter(|(_, answer)| !is_optional(answer))
            .map(|(key, _)| key.as_str()),
    )
}

fn check_call(functions: &[Value], answer: &Value, (number, call): (usize, &ToolCall)) -> Verdict {
    let Some((name, parameters)) = parts(answer).filter(|(name, _)| **name == call.name) else {
        return Err(format!("`{}` is not the expected function", call.name).into());
    };
    let schema = schema_of(functions, name);
    if let Some(key) = needed(schema, parameters).find(|key| !call.arguments.contains_key(*key)) {
        return Err(format!("`{key}` of `{name}` is missing").into());
    }
    call.arguments.iter().try_for_each(|(key, value)| {
        let known = schema["properties"]
            .get(key)
            .zip(parameters.get(key))
            .ok_or(Class::UnknownField);
        known
            .and_then(|(schema, answer)| check_parameter(schema, value, alternatives(answer)))
            .map_err(|class| {
                let why = match class {
                    Class::WrongType => "has the wrong type",
                    Class::WrongValue => "has a wrong value",
                    _ => "is not expected",
                };
                Fault {
                    reason: format!("`{key}` of `{name}` {why}"),
                    argument: Some((number, key.clone(), class)),
                }
            })
    })
}

/// Each answer in turn takes the first unused call that passes, with no backtracking.
pub fn check(functions: &[Value], answers: &[Value], calls: &[&ToolCall]) -> Verdict {
    if calls.len() != answers.len() {
        return Err(format!(
            "it made {} calls, where the answer has {}",
            calls.len(),
            answers.len()
        )
        .into());
    }
    let mut unused: Vec<(usize, &ToolCall)> = calls.iter().copied().enumerate().collect();
    for answer in answers {
        let Some(at) = unused
            .iter()
            .position(|call| check_call(functions, answer, *call).is_ok())
        else {
            let namesake = unused
                .iter()
                .find(|(_, call)| answer.get(&call.name).is_some());
            return check_call(functions, answer, *namesake.unwrap_or(&unused[0]));
        };
        unused.remove(at);
    }
    Ok(())
}
