//! Plants one mistake of each class in a right call to a generated tool.

use std::collections::BTreeMap;

use edgeval_models::chat::{Finish, Malformed, Reply, ToolCall};
use edgeval_models::format::parse_arguments;
use edgeval_models::random::Random;
use serde_json::{Value, json};

use super::{diagnose, task, tool};
use crate::diagnose::{Class, Place};
use crate::scripted::{call, say};

/// Makes schemas and values in which no name or value comes twice.
struct Maker {
    random: Random,
    made: u64,
}

impl Maker {
    fn number(&mut self) -> u64 {
        self.made += 1;
        self.made + 1
    }

    fn word(&mut self) -> String {
        self.number().to_string().bytes().map(|digit| char::from(digit - b'0' + b'k')).collect()
    }

    fn object(&mut self, depth: usize) -> Value {
        let mut properties = json!({});
        for _ in 0..2 + self.random.below(3) {
            let schema = match self.random.below(if depth < 4 { 8 } else { 5 }) {
                0 => json!({"type": "integer", "maximum": 1_000_000}),
                1 => json!({"type": "string", "description": "An id"}),
                2 => json!({"type": "array", "items": {"type": "string"}}),
                3 | 4 => json!({"type": "string", "maxLength": 20}),
                5 => self.object(depth + 1),
                _ => json!({"type": "array", "items": self.object(depth + 1)}),
            };
            properties[self.word()] = schema;
        }
        json!({"type": "object", "required": properties.as_object().unwrap().keys().collect::<Vec<_>>(), "properties": properties})
    }

    fn value(&mut self, schema: &Value) -> Value {
        match schema["type"].as_str().unwrap() {
            "object" => schema["properties"]
                .as_object()
                .unwrap()
                .iter()
                .map(|(name, it)| (name.clone(), self.value(it)))
                .collect(),
            "array" => (0..1 + self.random.below(3)).map(|_| self.value(&schema["items"])).collect(),
            "integer" => json!(self.number()),
            _ => json!(self.word()),
        }
    }
}

/// Every part of a value, as its pointer and its schema.
fn parts<'a>(schema: &'a Value, value: &Value, pointer: String, all: &mut Vec<(String, &'a Value)>) {
    for (name, inner) in value.as_object().into_iter().flatten() {
        parts(&schema["properties"][name], inner, format!("{pointer}/{name}"), all);
    }
    for (index, inner) in value.as_array().into_iter().flatten().enumerate() {
        parts(&schema["items"], inner, format!("{pointer}/{index}"), all);
    }
    all.push((pointer, schema));
}

/// Makes the mistake at `pointer` if it can be made there, and gives the pointer that it is at.
fn plant(class: Class, whole: &mut Value, pointer: &str, schema: &Value, random: &mut Random) -> Option<String> {
    let (kind, is_id) = (schema["type"].as_str()?, schema["description"] == "An id");
    let (here, is_root) = (whole.pointer_mut(pointer)?, pointer.is_empty());
    let properties = schema["properties"].as_object().into_iter().flatten();
    let texts: Vec<&String> = properties.filter(|(_, it)| it["type"] == "string").map(|(name, _)| name).collect();
    let mut name = random.pick(&here.as_object().map_or(Vec::new(), |it| it.keys().cloned().collect())).cloned();
    match (class, kind) {
        (Class::Missing, "object") => drop(here.as_object_mut()?.shift_remove(name.as_ref()?)),
        (Class::UnknownField, "object") => here[&*name.insert("extra".into())] = json!(3),
        (Class::CopiedSibling, "object") if texts.len() > 1 => {
            let side = random.below(2);
            here[&*name.insert(texts[side].clone())] = here[texts[1 - side]].clone();
        }
        (Class::Swapped, "object") if texts.len() > 1 => {
            (here[texts[0]], here[texts[1]]) = (here[texts[1]].clone(), here[texts[0]].clone());
            name = Some(texts[0].clone());
        }
        (Class::Flattened, "object") => {
            let inner = here.as_object_mut()?.shift_remove(name.as_ref()?)?;
            let only = inner.as_array().filter(|items| items.len() == 1).map_or(&inner, |items| &items[0]);
            here.as_object_mut()?.extend(only.as_object()?.clone());
        }
        _ => {
            name = None;
            let length = here.as_array().map_or(0, Vec::len);
            match (class, kind) {
                (Class::WrongType, "string") => *here = json!(752),
                (Class::WrongType, _) if !is_root => *here = json!(true),
                (Class::Constraint, "integer") => *here = json!(1_000_001),
                (Class::Constraint, "string") if schema["maxLength"] == 20 => *here = json!("z".repeat(21)),
                (Class::Stringified, "object" | "array") if !is_root => *here = json!(here.to_string()),
                (Class::Flattened, "array") if length == 1 => *here = here[0].clone(),
                (Class::OverNested, _) if is_root || random.below(2) == 0 => *here = json!({"value": here}),
                // A list's only item in a list is the same as the list in a list.
                (Class::OverNested, _) if !pointer.ends_with("/0") => *here = json!([here]),
                (Class::WrongCount, "array") if random.below(2) == 0 => {
                    drop(here.as_array_mut()?.remove(random.below(length)))
                }
                (Class::WrongCount, "array") => {
                    let copy = here[random.below(length)].clone();
                    here.as_array_mut()?.insert(random.below(length + 1), copy);
                }
                (Class::WrongOrder, "array") if length > 1 => here.as_array_mut()?.rotate_left(1),
                (Class::Ungrounded, "string") => *here = json!(if is_id { "invented" } else { "ZX-9041" }),
                (Class::WrongValue, "string") => *here = json!("decoy"),
                (Class::WrongValue, "integer") => *here = json!(999_999),
                _ => return None,
            }
        }
    }
    Some(name.map_or(pointer.to_owned(), |name| format!("{pointer}/{name}")))
}

fn unreadable(raw: &str, finish: Finish) -> Reply {
    let malformed = Some(Malformed { raw: raw.into(), error: parse_arguments(raw).unwrap_err() });
    Reply { calls: vec![ToolCall { name: "act".into(), malformed, ..ToolCall::default() }], finish, ..Reply::default() }
}

#[test]
fn each_planted_mistake_comes_back_as_its_class_at_its_path() {
    use Class::*;
    let mut counts: BTreeMap<Class, usize> = BTreeMap::new();
    for seed in 0..150 {
        let mut maker = Maker { random: Random::new(seed), made: 0 };
        let schema = maker.object(1);
        let right = maker.value(&schema);
        let tools = vec![tool("act", schema.clone()), tool("other", json!({"type": "object"}))];
        let task = task(&format!("{right} decoy"), tools, json!([{"name": "act", "arguments": right}]));
        let mut expect = |reply: Reply, planted: Option<(Class, Place)>| {
            let (passed, diagnosis) = diagnose(&task, vec![reply.clone()], &[]);
            let found: Vec<_> = diagnosis.findings.iter().map(|it| (it.class, it.path.as_str(), it.depth)).collect();
            let wanted: Vec<_> =
                planted.iter().map(|(class, place)| (*class, place.path.as_str(), place.depth())).collect();
            assert_eq!(found, wanted, "seed {seed}\nright   {right}\nwritten {}", json!(reply.calls));
            assert_eq!(
                (passed, diagnosis.misfiled.is_some()),
                (wanted.is_empty(), wanted.iter().any(|it| it.0.is_misfiling())),
                "seed {seed}: {wanted:?}"
            );
            planted.into_iter().for_each(|(class, _)| *counts.entry(class).or_default() += 1);
        };

        let (good, other, text) = (call("act", right.clone()), call("other", json!({})), right.to_string());
        expect(good.clone(), None);
        let beside = |second: &Reply| Reply { calls: [&good.calls[..], &second.calls].concat(), ..Reply::default() };
        for (class, reply) in [
            (crate::diagnose::Class::Malformed, unreadable(&text.replacen(':', "=", 1), Finish::Stop)),
            (Truncated, unreadable(&text[..1 + maker.random.below(text.len() - 1)], Finish::Length)),
            (NoCall, say("Done.")),
            (UnexpectedCall, beside(&other)),
            (UnknownTool, call("akt", right.clone())),
            (WrongTool, other.clone()),
            (RepeatedCall, beside(&good)),
        ] {
            expect(reply, Some((class, Place::root())));
        }

        let mut all = Vec::new();
        parts(&schema, &right, String::new(), &mut all);
        let shapes = [Missing, UnknownField, WrongType, Constraint, Stringified, Flattened, OverNested];
        for class in shapes.into_iter().chain([CopiedSibling, Swapped, WrongCount, WrongOrder, Ungrounded, WrongValue])
        {
            let attempt = |_| {
                let ((pointer, schema), mut written) = (maker.random.pick(&all)?, right.clone());
                plant(class, &mut written, pointer, schema, &mut maker.random).map(|at| (at, written))
            };
            for (pointer, written) in (0..40).filter_map(attempt).take(2) {
                expect(call("act", written), Some((class, Place::of(&pointer, &right))));
            }
        }
    }
    assert!(counts.len() == 20 && counts.values().all(|count| *count >= 100), "{counts:?}");
}
