//! Small operations on JSON values that serde_json lacks.

mod text;

use serde_json::{Map, Value};

pub use self::text::{parse, quote_long_integers, without_lone_surrogates, without_nan};

#[deprecated = "kept for older programs"]
#[doc(hidden)]
pub use crate::compat::json::*;

/// The limit on nesting in a file or a server's answer. It leaves the store room to wrap such a
/// value, within the 128 levels that serde_json reads.
pub const MAX_DEPTH: usize = 100;

/// An array's items; anything else has none.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// A string's text; anything else is empty.
pub fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// The entries of both objects.
pub fn joined(first: Value, second: Value) -> Value {
    [first, second]
        .into_iter()
        .filter_map(|value| {
            if let Value::Object(entries) = value {
                Some(entries)
            } else {
                None
            }
        })
        .flatten()
        .collect()
}

/// A key as one step of a JSON pointer.
pub fn pointer_step(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

/// What a `$ref` names, if it is a pointer into `root`.
pub fn target<'a>(root: &'a Value, reference: &Value) -> Option<&'a Value> {
    root.pointer(reference.as_str()?.strip_prefix('#')?)
}

fn parts(value: &Value) -> impl Iterator<Item = &Value> {
    items(value).chain(value.as_object().into_iter().flat_map(Map::values))
}

/// How many levels of arrays and objects it has.
pub fn depth(value: &Value) -> usize {
    parts(value).map(|part| 1 + depth(part)).max().unwrap_or(0)
}

/// Sums `own` over a value and all that is in it.
pub fn total(value: &Value, own: &impl Fn(&Value) -> usize) -> usize {
    own(value) + parts(value).map(|part| total(part, own)).sum::<usize>()
}

/// About as many bytes as its text has.
pub fn size(value: &Value) -> usize {
    let keys = |part: &Value| {
        part.as_object()
            .into_iter()
            .flat_map(Map::keys)
            .map(String::len)
            .sum::<usize>()
    };
    total(value, &|part| {
        8 + part.as_str().map_or(0, str::len) + keys(part)
    })
}
