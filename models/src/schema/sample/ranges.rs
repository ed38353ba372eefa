//! Fields that are the two ends of a range, which a model could rightly refuse to write backwards.

use serde_json::{Map, Value};

use super::words_of;

const LOWER: [&str; 12] = [
    "after",
    "begin",
    "depart",
    "departure",
    "earliest",
    "from",
    "in",
    "low",
    "min",
    "minimum",
    "since",
    "start",
];
const UPPER: [&str; 12] = [
    "arrival", "arrive", "before", "end", "high", "latest", "max", "maximum", "out", "return",
    "to", "until",
];

/// The rest of a name that has one of these words.
fn without(name: &str, ends: &[&str]) -> Option<Vec<String>> {
    let mut words = words_of(name);
    words.remove(
        words
            .iter()
            .position(|word| ends.contains(&word.as_str()))?,
    );
    Some(words)
}

fn is_backwards(lower: &Value, upper: &Value) -> bool {
    // Dates and times of one form sort as text.
    let is_dated = |text: &str| text.starts_with(|it: char| it.is_ascii_digit());
    match (lower, upper) {
        (Value::Number(lower), Value::Number(upper)) => lower.as_f64() > upper.as_f64(),
        (Value::String(lower), Value::String(upper)) => {
            is_dated(lower) && is_dated(upper) && lower.len() == upper.len() && lower > upper
        }
        _ => false,
    }
}

/// Swaps the values of each such pair, as `min_price` and `max_price` are, that is backwards.
pub fn put_in_order(entries: &mut Map<String, Value>) {
    let ends = |words: &[&str]| {
        let end = |name: &String| Some((name.clone(), without(name, words)?));
        Vec::from_iter(entries.keys().filter_map(end))
    };
    let [lowers, uppers] = [ends(&LOWER), ends(&UPPER)];
    for (lower, rest) in &lowers {
        for (upper, _) in uppers.iter().filter(|(_, its_rest)| its_rest == rest) {
            if is_backwards(&entries[lower], &entries[upper]) {
                let was_lower = entries[lower].take();
                entries[lower] = std::mem::replace(&mut entries[upper], was_lower);
            }
        }
    }
}
