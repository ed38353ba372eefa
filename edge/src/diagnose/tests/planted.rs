//! Plants one mistake of each class in a right call to a generated tool.

use std::collections::BTreeMap;

use edgeval_models::chat::{Finish, Malformed, Reply, ToolCall, parse_arguments};
use edgeval_models::random::Random;
use serde_json::{Map, Value, json};

use super::generated::{Address, Maker, Shape};
use super::{diagnose, task, tool};
use crate::types::Class;
use crate::types::replies::{call, say};

const IN_ARGUMENTS: [Class; 13] = [
    Class::Missing,
    Class::UnknownField,
    Class::WrongType,
    Class::Constraint,
    Class::Stringified,
    Class::Flattened,
    Class::OverNested,
    Class::CopiedSibling,
    Class::Swapped,
    Class::WrongCount,
    Class::WrongOrder,
    Class::Ungrounded,
    Class::WrongValue,
];

/// Makes a mistake among an object's fields, if it can be made there, and gives the field that it
/// is at.
fn plant_among(
    class: Class,
    entries: &mut Map<String, Value>,
    fields: &[(String, Shape)],
    random: &mut Random,
) -> Option<String> {
    let is_text = |(_, shape): &&(String, Shape)| matches!(shape, Shape::Text | Shape::Id);
    let texts: Vec<&String> = fields
        .iter()
        .filter(is_text)
        .map(|(name, _)| name)
        .collect();
    let (name, shape) = random.pick(fields)?;
    match (class, &texts[..]) {
        (Class::Missing, _) => {
            entries.shift_remove(name);
            Some(name.clone())
        }
        (Class::UnknownField, _) => {
            entries.insert("extra".into(), json!(3));
            Some("extra".into())
        }
        (Class::CopiedSibling, [_, _, ..]) => {
            let side = random.below(2);
            entries[texts[side]] = entries[texts[1 - side]].clone();
            Some(texts[side].clone())
        }
        (Class::Swapped, &[first, second, ..]) => {
            let held = entries[first].take();
            entries[first] = std::mem::replace(&mut entries[second], held);
            Some(first.clone())
        }
        (Class::Flattened, _) if !matches!(shape, Shape::Tuple(_)) => {
            let inner = entries.shift_remove(name)?;
            let only = inner
                .as_array()
                .filter(|items| items.len() == 1)
                .map_or(&inner, |items| &items[0]);
            entries.extend(only.as_object()?.clone());
            Some(name.clone())
        }
        _ => None,
    }
}

/// Makes a mistake in a value as a whole, if it can be made there.
fn plant_in(
    class: Class,
    value: &mut Value,
    at: &Address,
    shape: &Shape,
    random: &mut Random,
) -> Option<()> {
    let is_root = at.pointer.is_empty();
    let length = value.as_array().map_or(0, Vec::len);
    let heads = random.below(2) == 0;
    match (class, shape) {
        (Class::WrongType, Shape::Text | Shape::Id) => *value = json!(752),
        (Class::WrongType, _) if !is_root => *value = json!(true),
        (Class::Constraint, Shape::Integer) => *value = json!(1_000_001),
        (Class::Constraint, Shape::Text) => *value = json!("z".repeat(21)),
        (Class::Stringified, _) if !is_root && (value.is_object() || value.is_array()) => {
            *value = json!(value.to_string());
        }
        (Class::Flattened, Shape::List(_)) if length == 1 => *value = value[0].take(),
        (Class::OverNested, _) if is_root || heads => *value = json!({"value": value}),
        // A list's only item in a list is the same as the list in a list.
        (Class::OverNested, _) if !at.pointer.ends_with("/0") => *value = json!([value]),
        (Class::WrongCount, Shape::List(_)) if heads => {
            value.as_array_mut()?.remove(random.below(length));
        }
        (Class::WrongCount, Shape::List(_)) => {
            let copy = value[random.below(length)].clone();
            value.as_array_mut()?.insert(random.below(length + 1), copy);
        }
        (Class::WrongOrder, Shape::List(_) | Shape::Tuple(_)) if length > 1 => {
            value.as_array_mut()?.rotate_left(1)
        }
        (Class::Ungrounded, Shape::Id) => *value = json!("invented"),
        (Class::Ungrounded, Shape::Text) => *value = json!("ZX-9041"),
        (Class::WrongValue, Shape::Text | Shape::Id) => *value = json!("decoy"),
        (Class::WrongValue, Shape::Integer) => *value = json!(999_999),
        _ => return None,
    }
    Some(())
}

/// The call with the mistake in it, and where that is.
fn plant(
    class: Class,
    right: &Value,
    at: &Address,
    shape: &Shape,
    random: &mut Random,
) -> Option<(Value, Address)> {
    let mut written = right.clone();
    let here = written.pointer_mut(&at.pointer)?;
    let is_among_fields = matches!(
        class,
        Class::Missing
            | Class::UnknownField
            | Class::CopiedSibling
            | Class::Swapped
            | Class::Flattened
    );
    let at = match shape {
        Shape::Object(fields) if is_among_fields => {
            at.key(&plant_among(class, here.as_object_mut()?, fields, random)?)
        }
        _ => {
            plant_in(class, here, at, shape, random)?;
            at.clone()
        }
    };
    Some((written, at))
}

fn unreadable(raw: &str, finish: Finish) -> Reply {
    let malformed = Some(Malformed {
        raw: raw.into(),
        error: parse_arguments(raw).unwrap_err(),
    });
    Reply {
        calls: vec![ToolCall {
            name: "act".into(),
            malformed,
            ..ToolCall::default()
        }],
        finish,
        ..Reply::default()
    }
}

/// Replies that are wrong as a whole.
fn wrong_replies(right: &Value, random: &mut Random) -> [(Class, Reply); 7] {
    let good = call("act", right.clone());
    let other = call("other", json!({}));
    let text = right.to_string();
    let beside = |second: &Reply| Reply {
        calls: [&good.calls[..], &second.calls].concat(),
        ..Reply::default()
    };
    [
        (
            Class::Malformed,
            unreadable(&text.replacen(':', "=", 1), Finish::Stop),
        ),
        (
            Class::Truncated,
            unreadable(&text[..1 + random.below(text.len() - 1)], Finish::Length),
        ),
        (Class::NoCall, say("Done.")),
        (Class::UnexpectedCall, beside(&other)),
        (Class::UnknownTool, call("akt", right.clone())),
        (Class::WrongTool, other.clone()),
        (Class::RepeatedCall, beside(&good)),
    ]
}

#[test]
fn each_planted_mistake_comes_back_as_its_class_at_its_path() {
    let mut by_class: BTreeMap<Class, usize> = BTreeMap::new();
    let mut by_schema: BTreeMap<(&str, Class), usize> = BTreeMap::new();
    for seed in 0..150 {
        let mut maker = Maker::new(seed);
        let shape = maker.object(1);
        let mut parts = Vec::new();
        let right = maker.value(&shape, Address::root(), &mut parts);
        let tools = vec![
            tool("act", maker.parameters(&shape)),
            tool("other", json!({"type": "object"})),
        ];
        let task = task(
            &format!("{right} decoy"),
            tools,
            json!([{"name": "act", "arguments": right}]),
        );
        let (passed, diagnosis) = diagnose(&task, vec![call("act", right.clone())], &[]);
        assert!(
            passed && diagnosis.findings.is_empty(),
            "seed {seed}: {:?}",
            diagnosis.findings
        );

        let mut planted = Vec::new();
        for (class, reply) in wrong_replies(&right, &mut maker.random) {
            planted.push((class, reply, Address::root()));
        }
        for class in IN_ARGUMENTS {
            let attempt = |_| {
                let (at, shape) = maker.random.pick(&parts)?;
                plant(class, &right, at, shape, &mut maker.random)
            };
            let mistakes = (0..40).filter_map(attempt).take(3);
            planted.extend(mistakes.map(|(written, at)| (class, call("act", written), at)));
        }
        for (class, reply, at) in planted {
            let case = format!(
                "seed {seed}\nright   {right}\nwritten {}\nvia {:?}",
                json!(reply.calls),
                at.through
            );
            let (passed, diagnosis) = diagnose(&task, vec![reply], &[]);
            let found: Vec<_> = diagnosis
                .findings
                .iter()
                .map(|it| (it.class, it.path.as_str(), it.depth))
                .collect();
            assert_eq!(found, [(class, at.path.as_str(), at.depth)], "{case}");
            assert!(!passed, "{case}");
            assert_eq!(
                diagnosis.misfiled.is_some(),
                class.is_misfiling(),
                "{class} at {}, {case}",
                at.path
            );
            *by_class.entry(class).or_default() += 1;
            for kind in at.through {
                *by_schema.entry((kind, class)).or_default() += 1;
            }
        }
    }
    assert!(
        by_class.len() == 20 && by_class.values().all(|count| *count >= 100),
        "{by_class:?}"
    );
    // Each class has been planted inside a reference, a union, a nullable, a map and a tuple.
    assert!(
        by_schema.len() == 5 * IN_ARGUMENTS.len() && by_schema.values().all(|count| *count >= 5),
        "{by_schema:?}"
    );
}
