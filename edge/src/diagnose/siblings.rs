//! Fields of one object that hold each other's values.

use serde_json::{Map, Value};

use crate::types::MAX_FINDINGS;
use crate::types::expected::FieldLookup;

/// A field that holds a sibling's value.
pub enum Mixup<'a> {
    /// Each of the two holds the other's right value.
    Swap {
        field: &'a str,
        other: &'a str,
    },
    Copy {
        field: &'a str,
        source: &'a str,
    },
}

/// Whether two fields are unlikely to hold this by chance.
fn is_distinctive(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(_) => false,
        Value::Number(number) => !matches!(number.as_f64(), Some(0.0 | 1.0)),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(entries) => !entries.is_empty(),
    }
}

/// The mixups among the entries that are `known` to the schema or the task.
pub fn mixups<'a>(
    expected: &FieldLookup,
    entries: &'a Map<String, Value>,
    is_known: impl Fn(&str) -> bool,
) -> Vec<Mixup<'a>> {
    let known = entries
        .iter()
        .map(|(name, value)| (name.as_str(), value))
        .filter(|(name, _)| is_known(name));
    let (right, mut wrong): (Vec<_>, Vec<_>) =
        known.partition(|(name, value)| expected.get(name).accepts(value));
    wrong.truncate(MAX_FINDINGS);
    let mut partners: Vec<&str> = Vec::new();
    let mut mixups = Vec::new();
    for (index, &(field, value)) in wrong.iter().enumerate() {
        if partners.contains(&field) {
            continue;
        }
        let own = expected.get(field);
        let partner = wrong[index + 1..].iter().find(|(other, its_value)| {
            own.accepts(its_value)
                && expected.get(other).accepts(value)
                && !partners.contains(other)
        });
        // Of two wrong fields with one value, the later is the copy.
        let source = right
            .iter()
            .chain(&wrong[..index])
            .find(|(_, its_value)| *its_value == value);
        if let Some(&(other, _)) = partner {
            partners.push(other);
            mixups.push(Mixup::Swap { field, other });
        } else if let Some(&(source, _)) = source
            && is_distinctive(value)
        {
            mixups.push(Mixup::Copy { field, source });
        }
    }
    mixups
}
