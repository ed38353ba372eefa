//! A chat template, rendered by minijinja as transformers' Jinja2 would render it.

use std::fmt::Write;

use chrono::{NaiveDate, NaiveDateTime};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde, ValueKind};
use minijinja::{Environment, ErrorKind, Value};

use super::python::{self, Dumps};
use crate::{Error, Result, bad_input};

/// Instructions that one rendering may take, where making 64 bytes counts as one. A long
/// conversation in Gemma 4's needs a twentieth.
const FUEL: u64 = 10_000_000;
/// Limits on one value that is turned into text, which fuel pays for only afterwards.
const MAX_VALUE: usize = 64 << 20;
const MAX_VALUE_DEPTH: usize = 256;
const WIDEST_INDENT: usize = 64;
/// The date that templates see, so that a prompt is the same on any day.
pub const TODAY: NaiveDate = NaiveDate::from_ymd_opt(2026, 1, 15).unwrap();

/// A Jinja chat template.
pub struct Template(Environment<'static>);

fn invalid(message: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, message.to_string())
}

/// Refuses a value that would be too long as text, as one that holds itself twice at each level is.
fn check_size(value: &Value, bytes_a_level: usize) -> Result<(), minijinja::Error> {
    fn spend(value: &Value, depth: usize, step: usize, left: usize) -> Option<usize> {
        let own = value.as_str().map_or(8, str::len) + (depth + 1) * step;
        if depth > MAX_VALUE_DEPTH {
            return None;
        }
        let left = left.checked_sub(own)?;
        let Some(mut items) = value.as_object().and_then(|_| value.try_iter().ok()) else {
            return Some(left);
        };
        items.try_fold(left, |left, item| {
            let held =
                (value.kind() == ValueKind::Map).then(|| value.get_item(&item).unwrap_or_default());
            held.iter()
                .chain([&item])
                .try_fold(left, |left, part| spend(part, depth + 1, step, left))
        })
    }
    let over = || {
        invalid(format!(
            "a value is over the limit of {} MiB or {MAX_VALUE_DEPTH} levels",
            MAX_VALUE >> 20
        ))
    };
    spend(value, 0, bytes_a_level + 8, MAX_VALUE)
        .map(drop)
        .ok_or_else(over)
}

/// Python's `str`.
fn text_of(value: &Value) -> Result<String, minijinja::Error> {
    check_size(value, 0)?;
    if matches!(value.kind(), ValueKind::Seq | ValueKind::Map) {
        return Ok(python::repr(&serde_json::to_value(value).map_err(invalid)?));
    }
    let float = (value.is_number() && !value.is_integer())
        .then(|| f64::try_from(value.clone()).ok())
        .flatten();
    Ok(float.map_or_else(|| value.to_string(), python::float))
}

fn tojson(value: Value, options: Kwargs) -> Result<String, minijinja::Error> {
    let dumps = Dumps {
        ascii: options
            .get::<Option<bool>>("ensure_ascii")?
            .unwrap_or(false),
        indent: options
            .get::<Option<usize>>("indent")?
            .map(|indent| indent.min(WIDEST_INDENT)),
        separators: options
            .get::<Option<Vec<String>>>("separators")?
            .and_then(|pair| pair.try_into().ok()),
    };
    check_size(
        &value,
        dumps.indent.unwrap_or(0)
            + dumps
                .separators
                .iter()
                .flatten()
                .map(String::len)
                .sum::<usize>(),
    )?;
    let mut json = serde_json::to_value(&value).map_err(invalid)?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        json.sort_all_objects();
    }
    Ok(dumps.write(&json))
}

fn strftime_now(format: &str) -> Result<String, minijinja::Error> {
    let mut text = String::new();
    write!(text, "{}", NaiveDateTime::from(TODAY).format(format))
        .map_err(|_| invalid("the date format is not valid"))?;
    Ok(text)
}

/// transformers' `generation` blocks only mark text for training.
fn without_generation_blocks(source: &str) -> String {
    let mut source = source.to_owned();
    for (tag, plain) in [("endgeneration", "endif"), ("generation", "if true")] {
        for (open, close) in [("{%", "%}"), ("{%-", "%}"), ("{%", "-%}"), ("{%-", "-%}")] {
            source = source.replace(
                &format!("{open} {tag} {close}"),
                &format!("{open} {plain} {close}"),
            );
        }
    }
    source
}

fn failed(error: minijinja::Error) -> Error {
    bad_input!("the chat template failed: {error}")
}

impl Template {
    /// Compiles a template.
    pub fn new(source: &str) -> Result<Self> {
        let mut environment = Environment::new();
        environment.set_syntax(
            SyntaxConfig::builder()
                .trim_blocks(true)
                .lstrip_blocks(true)
                .build()
                .map_err(failed)?,
        );
        environment.set_fuel(Some(FUEL));
        environment.set_debug(false);
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.set_formatter(|out, _, value| Ok(out.write_str(&text_of(value)?)?));
        environment.add_filter("string", text_of);
        // In Python, text and mappings are sequences too, and None cannot be iterated.
        let has_items = |value: &Value| {
            matches!(
                value.kind(),
                ValueKind::Undefined
                    | ValueKind::String
                    | ValueKind::Seq
                    | ValueKind::Map
                    | ValueKind::Iterable
            )
        };
        environment.add_test("sequence", has_items);
        environment.add_test("iterable", has_items);
        environment.add_filter("tojson", tojson);
        environment.add_function("strftime_now", strftime_now);
        environment.add_function("raise_exception", |message: String| {
            Err::<(), _>(invalid(message))
        });
        // Jinja2 reads any line ending as a newline.
        let source = without_generation_blocks(&source.replace("\r\n", "\n"));
        environment
            .add_template_owned("chat", source)
            .map_err(failed)?;
        Ok(Self(environment))
    }

    /// Fills it in.
    pub fn render(&self, context: &serde_json::Value) -> Result<String> {
        self.0
            .get_template("chat")
            .and_then(|template| template.render(Value::from(Serde(context))))
            .map_err(failed)
    }
}
