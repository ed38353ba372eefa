//! Matchers that accept a value by a test, such as `{"$range": [1, 5]}`.
//!
//! [`ExpectedValue`] can gain no variant, so it holds one as `Is`, with the object as it was written.

use std::cell::RefCell;
use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, bail};
use chrono::NaiveDate;
use edgeval_models::schema::{Node, Sampler, Schema};
use regex::Regex;
use serde_json::{Value, json};
use unicode_normalization::UnicodeNormalization;

use super::value::{ExpectedValue, same_scalar};
use crate::types::dates::{Instant, date_in_words};

pub const PREDICATES: [&str; 6] = [
    "$regex",
    "$range",
    "$approx",
    "$contains",
    "$date",
    "$instant",
];

/// The tolerance of `$approx` where none is given, as a share of the number.
const DEFAULT_TOLERANCE: f64 = 0.01;
const MAX_CACHED_REGEXES: usize = 256;

pub struct Predicate(Test);

enum Test {
    Regex(Regex),
    /// Both ends are included, and may be infinite.
    Range(f64, f64),
    Approx {
        number: f64,
        tolerance: f64,
    },
    Contains(ExpectedValue),
    Date(NaiveDate),
    Instant(Instant),
}

/// Whether the numbers are within the tolerance as their decimals were written. In binary, 0.4 less
/// 0.3 is a little over 0.1.
pub fn is_near(a: f64, b: f64, tolerance: f64) -> bool {
    let rounding = f64::EPSILON * a.abs().max(b.abs());
    a == b || (tolerance > 0.0 && (a - b).abs() <= tolerance + rounding)
}

fn folded(text: &str) -> String {
    // Which sigma a Greek word has depends on where it ends.
    text.to_lowercase().replace('ς', "σ").nfc().collect()
}

/// A matcher is read again for each value that it is tried on, so a pattern is compiled only once.
fn compiled(pattern: &str) -> Result<Regex> {
    thread_local! {
        static CACHE: RefCell<HashMap<String, Regex>> = RefCell::default();
    }
    CACHE.with_borrow_mut(|cache| {
        if let Some(regex) = cache.get(pattern) {
            return Ok(regex.clone());
        }
        let regex = Regex::new(pattern).map_err(|error| {
            let message = error.to_string();
            let cause = message.rsplit("error: ").next().unwrap_or_default();
            anyhow!("the pattern `{pattern}` is not valid: {cause}")
        })?;
        if cache.len() == MAX_CACHED_REGEXES {
            cache.clear();
        }
        cache.insert(pattern.into(), regex.clone());
        Ok(regex)
    })
}

/// Two values, from a list of both or an object with these names.
fn pair<'a>(argument: &'a Value, names: [&str; 2]) -> Option<[&'a Value; 2]> {
    match argument {
        Value::Array(items) if items.len() == 2 => Some([&items[0], &items[1]]),
        Value::Object(entries) if entries.keys().all(|key| names.contains(&key.as_str())) => {
            Some(names.map(|name| &argument[name]))
        }
        _ => None,
    }
}

fn range(argument: &Value) -> Option<Test> {
    let [low, high] = pair(argument, ["min", "max"])?;
    let end = |value: &Value, open: f64| match value {
        Value::Null => Some(open),
        number => number.as_f64(),
    };
    let low = end(low, f64::NEG_INFINITY)?;
    let high = end(high, f64::INFINITY)?;
    (low <= high).then_some(Test::Range(low, high))
}

fn approx(argument: &Value) -> Option<Test> {
    if let Some(number) = argument.as_f64() {
        let tolerance = DEFAULT_TOLERANCE * number.abs();
        return Some(Test::Approx { number, tolerance });
    }
    let [number, tolerance] = pair(argument, ["value", "tolerance"])?;
    Some(Test::Approx {
        number: number.as_f64()?,
        tolerance: tolerance.as_f64().filter(|it| *it >= 0.0)?,
    })
}

/// A whole number where there is one, since a field may take no other.
fn number_near(wanted: f64, is_accepted: impl Fn(&Value) -> bool) -> Value {
    let whole = [wanted.round(), wanted.ceil(), wanted.floor()].map(|it| json!(it as i64));
    whole.into_iter().find(is_accepted).unwrap_or(json!(wanted))
}

impl Predicate {
    /// `name` is one of [`PREDICATES`].
    pub fn new(name: &str, argument: &Value) -> Result<Self> {
        let text = || {
            argument
                .as_str()
                .with_context(|| format!("`{name}` takes text"))
        };
        Ok(Self(match name {
            "$regex" => Test::Regex(compiled(text()?)?),
            "$range" => range(argument)
                .context("`$range` takes [lowest, highest], with null for an open end")?,
            "$approx" => {
                approx(argument).context("`$approx` takes a number, or [number, tolerance]")?
            }
            "$contains" => {
                let mut part = ExpectedValue::read(argument)?;
                part.find_predicates(&[])?;
                Test::Contains(part)
            }
            "$date" => Test::Date(date_in_words(text()?).map_err(|why| anyhow!(why))?),
            "$instant" => Test::Instant(Instant::read(text()?).map_err(|why| anyhow!(why))?),
            _ => bail!("there is no matcher `{name}`"),
        }))
    }

    pub fn accepts(&self, value: &Value) -> bool {
        match (&self.0, value) {
            (Test::Regex(regex), Value::String(text)) => regex.is_match(text),
            (&Test::Range(low, high), _) => {
                value.as_f64().is_some_and(|it| (low..=high).contains(&it))
            }
            (&Test::Approx { number, tolerance }, _) => value
                .as_f64()
                .is_some_and(|it| is_near(it, number, tolerance)),
            (Test::Contains(ExpectedValue::Is(Value::String(part))), Value::String(text)) => {
                folded(text).contains(&folded(part))
            }
            (Test::Contains(part), Value::Array(items)) => items.iter().any(|it| part.accepts(it)),
            (Test::Date(date), Value::String(text)) => {
                date_in_words(text) == Ok(*date)
                    || Instant::read(text).is_ok_and(|it| it.local() == (*date).into())
            }
            (Test::Instant(instant), Value::String(text)) => {
                Instant::read(text) == Ok(*instant)
                    || instant
                        .timestamp()
                        .is_some_and(|it| it.to_string() == *text)
            }
            (Test::Instant(instant), Value::Number(_)) => instant
                .timestamp()
                .is_some_and(|it| same_scalar(&json!(it), value)),
            _ => false,
        }
    }

    /// A value that it accepts and that tries to fit the schema. For a pattern, that may fail.
    pub fn example(&self, node: Node) -> Value {
        let choices = node.choices().unwrap_or_default().iter().cloned();
        let mut offered = choices.chain([node.example()]);
        if let Some(value) = offered.find(|value| self.accepts(value)) {
            return value;
        }
        let has_branch = |test: fn(&Node) -> bool| node.branches().iter().any(test);
        let is_text = has_branch(|it| it.has_type_of(&json!("")));
        match &self.0 {
            Test::Regex(regex) => text_matching(regex),
            &Test::Range(low, high) => {
                let nearest = node.example().as_f64().unwrap_or(0.0).clamp(low, high);
                number_near(nearest, |it| self.accepts(it))
            }
            &Test::Approx { number, .. } => number_near(number, |it| self.accepts(it)),
            Test::Contains(ExpectedValue::Is(text @ Value::String(_))) if is_text => text.clone(),
            Test::Contains(part) => {
                let list = node.branches().into_iter().find(|it| it.is_array());
                let item = list.map_or(Schema::any(), |it| it.at_index(0));
                part.example_for(item).into_iter().collect()
            }
            Test::Date(date) => json!(date.to_string()),
            Test::Instant(instant) => match instant.timestamp() {
                Some(seconds) if !is_text => json!(seconds),
                _ => json!(instant.to_iso_8601()),
            },
        }
    }
}

fn text_matching(regex: &Regex) -> Value {
    let text = json!({"type": "string", "pattern": regex.as_str()});
    let schema = json!({"type": "object", "properties": {"text": text}, "required": ["text"]});
    let call = Sampler::new(&Schema::of(&schema), 0).next_call();
    call.and_then(|mut it| it.remove("text"))
        .unwrap_or(json!(""))
}

/// The schemas that a field may have. Those that name it go before those that take any key.
fn at_key<'a>(nodes: &[Node<'a>], key: &str) -> Vec<Node<'a>> {
    let named: Vec<Node> = nodes.iter().filter_map(|it| it.field(key)).collect();
    if !named.is_empty() {
        return named;
    }
    let takers = nodes.iter().filter(|it| takes_key(it, key));
    takers.map(|it| it.at_key(key)).collect()
}

fn takes_key(node: &Node, key: &str) -> bool {
    let is_untyped = node.type_name().is_none() && node.choices().is_none();
    is_untyped || (node.is_object() && !node.refuses(key))
}

impl ExpectedValue {
    pub(crate) fn predicate(&self) -> Option<Predicate> {
        let Self::Is(Value::Object(entries)) = self else {
            return None;
        };
        let (name, argument) = entries.iter().next().filter(|_| entries.len() == 1)?;
        Predicate::new(name, argument).ok()
    }

    /// Turns each object that is written as one of [`PREDICATES`] into that matcher, unless one of
    /// these schemas would take the key itself, as a database's query may.
    pub(crate) fn find_predicates(&mut self, nodes: &[Node]) -> Result<()> {
        let mut branches: Vec<Node> = Vec::new();
        for branch in nodes.iter().flat_map(|node| node.branches()) {
            if branches.iter().all(|known| known.id() != branch.id()) {
                branches.push(branch);
            }
        }
        let is_predicate =
            |key: &str| PREDICATES.contains(&key) && !branches.iter().any(|it| takes_key(it, key));
        if let Some((name, argument)) = self.fields().iter().find(|(key, _)| is_predicate(key)) {
            let Predicate(test) = Predicate::new(name, &argument.to_json())?;
            let needs_offset = |it: &Node| it.keyword("format").is_some_and(|it| it == "date-time");
            if matches!(test, Test::Instant(Instant::Local(_))) && branches.iter().any(needs_offset)
            {
                bail!("the format date-time needs an offset, so `{name}` must have one, such as Z");
            }
            if self.fields().len() > 1 {
                bail!("`{name}` must be the only key of its object");
            }
            *self = Self::Is(self.to_json());
        }
        match self {
            Self::Any | Self::Is(_) | Self::Like(_) => {}
            Self::Optional(inner) => inner.find_predicates(nodes)?,
            Self::AnyOf(options) => {
                for option in options {
                    option.find_predicates(nodes)?;
                }
            }
            Self::Object(fields) => {
                for (key, field) in fields {
                    field.find_predicates(&at_key(&branches, key))?;
                }
            }
            Self::Array { items, .. } => {
                branches.retain(|it| it.is_array() || it.type_name().is_none());
                for (index, item) in items.iter_mut().enumerate() {
                    let nodes: Vec<Node> = branches.iter().map(|it| it.at_index(index)).collect();
                    item.find_predicates(&nodes)?;
                }
            }
        }
        Ok(())
    }
}
