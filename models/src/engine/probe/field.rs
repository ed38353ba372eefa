//! Finds where a field of a call is in the text that the model wrote.

use serde_json::Value;

use crate::schema::{Path, Step};

fn count_leaves(value: &Value) -> usize {
    crate::json::total(value, &|part| {
        usize::from(!part.is_array() && !part.is_object())
    })
}

/// How many plain values are written before the one at `path`; `None` if that is not a plain value.
pub(super) fn leaves_before(mut value: &Value, path: &Path) -> Option<usize> {
    let mut count = 0;
    for step in path.steps() {
        let earlier: Vec<&Value>;
        (earlier, value) = match (step, value) {
            (Step::Index(index), Value::Array(items)) => {
                (items.iter().take(*index).collect(), items.get(*index)?)
            }
            (Step::Key(key), Value::Object(entries)) => {
                let earlier = entries.iter().take_while(|(name, _)| *name != key);
                (earlier.map(|(_, entry)| entry).collect(), entries.get(key)?)
            }
            _ => return None,
        };
        count += earlier.into_iter().map(count_leaves).sum::<usize>();
    }
    (!value.is_array() && !value.is_object()).then_some(count)
}

/// Where the entry begins whose value follows `before`: at its comma, if it has one.
pub(super) fn entry_start(before: &[u8], path: &Path) -> usize {
    // The key itself may hold either mark.
    let key_start = match path.steps().last() {
        Some(Step::Key(key)) if !key.is_empty() => before
            .windows(key.len())
            .rposition(|window| window == key.as_bytes()),
        _ => None,
    };
    let outside = &before[..key_start.unwrap_or(before.len())];
    outside
        .iter()
        .rposition(|byte| b",{".contains(byte))
        .map_or(0, |at| at + usize::from(outside[at] == b'{'))
}
