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
