//! Fields of one object whose names invite a mix-up.

use std::collections::HashMap;

use edgeval_models::schema::{Node, words_of};

/// Names for the ends of one thing, or the parts of one pair.
const COUNTERPARTS: [&[&str]; 12] = [
    &["from", "to", "cc", "bcc"],
    &[
        "origin",
        "source",
        "src",
        "destination",
        "dest",
        "dst",
        "target",
    ],
    &["start", "begin", "end", "stop", "finish"],
    &["departure", "arrival", "return"],
    &["pickup", "dropoff"],
    &["since", "until", "before", "after"],
    &["min", "max", "minimum", "maximum"],
    &["head", "base"],
    &["sender", "recipient", "receiver"],
    &["old", "new"],
    &["lat", "lon", "lng", "latitude", "longitude"],
    &["billing", "shipping"],
];

/// What a name has in common with those that look like it.
fn likenesses(name: &str) -> Vec<String> {
    let words = words_of(name);
    let joined = words.concat();
    let stem = joined.trim_end_matches(|it: char| it.is_ascii_digit() || it == 's');
    let mut all = vec![format!("stem {stem}")];
    if let Some(set) = COUNTERPARTS.iter().position(|it| it.contains(&&*joined)) {
        all.push(format!("counterpart {set}"));
    }
    for at in (0..words.len()).filter(|_| words.len() > 1) {
        let mut blanked = words.clone();
        blanked[at] = "*".into();
        all.push(blanked.join(" "));
    }
    all
}

/// Each field with the first of its siblings that has a like name and the same type.
pub fn look_alikes(object: Node<'_>) -> Vec<(&str, &str)> {
    let mut firsts: HashMap<(&str, String), (&str, Node)> = HashMap::new();
    let mut found = Vec::new();
    for (name, field) in object.fields() {
        let Some(type_name) = field.type_name().filter(|it| *it != "boolean") else {
            continue;
        };
        let mut like = None;
        for likeness in likenesses(name) {
            let (first, other) = *firsts.entry((type_name, likeness)).or_insert((name, field));
            // Fields with different lists of values cannot hold each other's.
            if first != name && other.choices() == field.choices() {
                like = like.or(Some(first));
            }
        }
        found.extend(like.map(|first| (name, first)));
    }
    found
}
