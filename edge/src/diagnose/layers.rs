//! Finds a value that has one layer too many or too few, and mends it.

use edgeval_models::json::depth;
use edgeval_models::schema::{Kind, Node};
use serde_json::{Map, Value, json};

use crate::types::{Class, ExpectedValue};

/// Deeper JSON stays a string, so that a finding can always be stored and read again.
const MAX_DEPTH_IN_A_STRING: usize = 12;

pub struct Relayered {
    pub class: Class,
    pub detail: &'static str,
    /// The same as before, where it cannot be mended.
    pub mended: Value,
}

fn unwrapped(inner: &Value) -> Relayered {
    Relayered {
        class: Class::OverNested,
        detail: "is wrapped in an extra layer",
        mended: inner.clone(),
    }
}

fn listed(items: Vec<Value>) -> Relayered {
    Relayered {
        class: Class::Flattened,
        detail: "is not a list of items",
        mended: items.into(),
    }
}

fn unquoted(value: &Value) -> Option<Relayered> {
    let text = value.as_str()?;
    let is_between = |open, close| text.trim().starts_with(open) && text.trim().ends_with(close);
    if !is_between('{', '}') && !is_between('[', ']') {
        return None;
    }
    let inner = serde_json::from_str(text)
        .ok()
        .filter(|inner| depth(inner) <= MAX_DEPTH_IN_A_STRING);
    Some(Relayered {
        class: Class::Stringified,
        detail: "is JSON inside a string",
        mended: inner.unwrap_or(value.clone()),
    })
}

/// Whether the value is of the node's type and, if it is an object, has a key that belongs there.
fn resembles(node: Node, value: &Value) -> bool {
    node.branches().into_iter().any(|branch| match value {
        Value::Object(entries) => {
            let is_plain_map = branch.map_values().is_some() && branch.fields().next().is_none();
            branch.is_object() && (is_plain_map || entries.keys().any(|key| branch.declares(key)))
        }
        _ => branch.has_type_of(value),
    })
}

/// Whether an object or an array is expected, and the value is not that.
fn has_other_shape(expected: &ExpectedValue, value: &Value) -> bool {
    let options = expected.options();
    let differs = |option: &&ExpectedValue| match option {
        ExpectedValue::Object(_) => !value.is_object(),
        ExpectedValue::Array { .. } => !value.is_array(),
        _ => false,
    };
    !options.is_empty() && options.iter().all(differs)
}

/// The value with one layer added or taken off, if that is what it lacks to be of the right type.
pub fn relayer(node: Node, expected: Option<&ExpectedValue>, value: &Value) -> Option<Relayered> {
    let is_misshapen = expected.is_some_and(|expected| has_other_shape(expected, value));
    match node.kind() {
        // The schema says nothing here, so only the expected value can tell.
        Kind::Any if is_misshapen => unquoted(value),
        Kind::Any => None,
        Kind::Union(_) => {
            let chosen = node.choose(value);
            if chosen.type_name().is_none() || (chosen.has_type_of(value) && !is_misshapen) {
                return relayer(chosen, expected, value);
            }
            node.branches()
                .into_iter()
                .find_map(|branch| relayer(branch, expected, value))
        }
        Kind::Array(_) => unquoted(value).or_else(|| relayer_array(node, expected, value)),
        Kind::Object(_) => unquoted(value).or_else(|| only_item(node, value)),
        _ => only_item(node, value).or_else(|| only_entry(node, value)),
    }
}

fn relayer_array(node: Node, expected: Option<&ExpectedValue>, value: &Value) -> Option<Relayered> {
    let item = node.at_index(0);
    match value {
        Value::Array(items) => {
            let holds_no_lists = item
                .branches()
                .iter()
                .all(|it| it.type_name().is_some_and(|name| name != "array"));
            match &items[..] {
                [inner @ Value::Array(_)] if holds_no_lists => Some(unwrapped(inner)),
                _ => None,
            }
        }
        Value::Object(fields)
            if resembles(item, value) && item.choose(value).fields().next().is_some() =>
        {
            Some(listed(as_items(item.choose(value), fields.clone())))
        }
        _ if expected
            .is_some_and(|it| *it != ExpectedValue::Any && it.accepts(&json!([value]))) =>
        {
            Some(listed(vec![value.clone()]))
        }
        _ => only_entry(node, value),
    }
}

/// Takes the value out of a list that has nothing else.
fn only_item(node: Node, value: &Value) -> Option<Relayered> {
    match &value.as_array()?[..] {
        [only] if resembles(node, only) => Some(unwrapped(only)),
        _ => None,
    }
}

/// Takes the value out of an object that has nothing else.
fn only_entry(node: Node, value: &Value) -> Option<Relayered> {
    let entries = value.as_object()?;
    let only = entries.values().next()?;
    (entries.len() == 1 && resembles(node, only)).then(|| unwrapped(only))
}

/// The list that these fields stand for: one item, or as many as they each list.
pub fn as_items(item: Node, fields: Map<String, Value>) -> Vec<Value> {
    let length = |(name, value): (&String, &Value)| {
        let is_a_list_itself = item.at_key(name).branches().into_iter().any(Node::is_array);
        if is_a_list_itself {
            None
        } else {
            value.as_array().map(Vec::len)
        }
    };
    let mut lengths: Vec<Option<usize>> = fields.iter().map(length).collect();
    lengths.dedup();
    let [Some(count)] = lengths[..] else {
        return vec![fields.into()];
    };
    let nth = |index: usize| {
        fields
            .iter()
            .map(|(name, values)| (name.clone(), values[index].clone()))
            .collect()
    };
    (0..count).map(nth).collect()
}
