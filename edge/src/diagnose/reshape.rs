//! Finds values that were put at the wrong level, and moves them to where the schema has them.

use std::collections::BTreeMap;

use edgeval_models::json::depth;
use serde_json::{Map, Value, json};

use super::finding::{Class, Finding, Place, within};
use super::schema::{declares, excludes, has_type, held, properties, required};
use super::want::Want;

/// Deeper JSON stays a string, so that a finding can always be stored and read again.
const DEEPEST_IN_A_STRING: usize = 12;

type Object = Map<String, Value>;

fn resembles(schema: &Value, value: &Value) -> bool {
    has_type(schema, value) && value.as_object().is_none_or(|entries| entries.keys().any(|key| declares(schema, key)))
}

/// The field inside `name` that a key stands for, and the item's number if it has one. The key may
/// be like `to`, `legs.to`, `legs_to`, `legs[0].to` or `to_1`.
fn own_name(name: &str, schema: &Value, key: &str) -> Option<(String, Option<usize>)> {
    let marks = ['.', '_', '[', ']'];
    let bare = key.strip_prefix(name).filter(|rest| rest.starts_with(marks)).map(|rest| rest.trim_start_matches(marks));
    let readings = bare.into_iter().chain([key]).flat_map(|key| {
        let leading = key.split_once(marks).map(|(number, own)| (own.trim_start_matches(marks), number));
        let numbered = leading.into_iter().chain(key.rsplit_once('_')).filter(|_| schema["type"] == "array");
        [(key, None)].into_iter().chain(numbered.filter_map(|(own, number)| Some((own, Some(number.parse().ok()?)))))
    });
    readings.into_iter().find(|(own, _)| declares(schema, own)).map(|(own, number)| (own.to_owned(), number))
}

/// The value with one layer added or taken off, if that is what it lacks to be of the right type.
pub fn relayer(schema: &Value, want: Option<&Want>, value: &Value) -> Option<(Class, &'static str, Value)> {
    let (kind, items) = (schema["type"].as_str()?, &schema["items"]);
    let unwrapped = |inner: &Value| Some((Class::OverNested, "is wrapped in an extra layer", inner.clone()));
    let listed = |items: Value| Some((Class::Flattened, "is not a list of items", items));
    match (kind, value) {
        ("object" | "array", Value::String(text))
            if ["{}", "[]"]
                .iter()
                .any(|ends| text.trim().starts_with(&ends[..1]) && text.trim().ends_with(&ends[1..])) =>
        {
            let inner = serde_json::from_str(text).ok().filter(|inner| depth(inner) <= DEEPEST_IN_A_STRING);
            Some((Class::Stringified, "is JSON inside a string", inner.unwrap_or(value.clone())))
        }
        ("array", Value::Array(list)) => match &list[..] {
            [inner @ Value::Array(_)] if items["type"].as_str().is_some_and(|kind| kind != "array") => unwrapped(inner),
            _ => None,
        },
        ("array", Value::Object(fields)) if resembles(items, value) => listed(as_items(items, fields.clone()).into()),
        ("array", _) if want.is_some_and(|want| *want != Want::Any && want.accepts(&json!([value]))) => {
            listed(json!([value]))
        }
        (_, Value::Array(list)) if list.len() == 1 && resembles(schema, &list[0]) => unwrapped(&list[0]),
        ("object", _) => None,
        (_, Value::Object(entries)) if entries.len() == 1 => {
            entries.values().find(|inner| resembles(schema, inner)).and_then(unwrapped)
        }
        _ => None,
    }
}

/// The objects that a value is or lists.
fn objects(value: &mut Value) -> Vec<&mut Object> {
    match value {
        Value::Array(items) => items.iter_mut().filter_map(Value::as_object_mut).collect(),
        _ => value.as_object_mut().into_iter().collect(),
    }
}

/// Takes `name` out of every object inside `entries` where it does not belong.
fn take_strays(schema: &Value, entries: &mut Object, name: &str, taken: &mut Vec<Value>) {
    for (key, value) in entries {
        let inner = held(&schema["properties"][key]);
        for object in objects(value) {
            taken.extend(excludes(inner, name).then(|| object.shift_remove(name)).flatten());
            take_strays(inner, object, name, taken);
        }
    }
}

/// The list that these fields stand for: one item, or as many as they each list.
fn as_items(items: &Value, fields: Object) -> Vec<Value> {
    let length = |(name, value): (&String, &Value)| {
        value.as_array().filter(|_| items["properties"][name]["type"] != "array").map(Vec::len)
    };
    match fields.iter().map(length).reduce(|a, b| a.filter(|_| a == b)).flatten() {
        Some(count) => (0..count)
            .map(|at| fields.iter().map(|(name, values)| (name.clone(), values[at].clone())).collect::<Value>())
            .collect(),
        None => vec![fields.into()],
    }
}

/// One object, whose fields may be at the wrong level.
pub struct Regrouping<'a> {
    pub schema: &'a Value,
    pub want: Option<&'a Want>,
    pub place: &'a Place,
    pub entries: Object,
    pub findings: &'a mut Vec<Finding>,
}

impl Regrouping<'_> {
    pub fn mend(mut self) -> Object {
        self.unwrap();
        self.raise();
        if !self.strangers().is_empty() {
            self.lower();
        }
        self.entries
    }

    fn is_wanted(&self, name: &str) -> bool {
        self.want.is_some_and(|want| want.fields().iter().any(|(known, _)| known == name))
    }

    fn strangers(&self) -> Vec<String> {
        self.entries.keys().filter(|key| excludes(self.schema, key) && !self.is_wanted(key)).cloned().collect()
    }

    /// This object's fields, inside an object of the model's own making.
    fn unwrap(&mut self) {
        for key in self.strangers() {
            let Some(inner) = self.entries[&key].as_object().cloned() else { continue };
            let belongs = inner.keys().any(|name| self.schema["properties"].get(name).is_some());
            if belongs && inner.keys().all(|name| !self.entries.contains_key(name)) {
                self.entries.shift_remove(&key);
                self.entries.extend(inner);
                self.findings.push(self.place.finding(Class::OverNested, format!("is wrapped in `{key}`"), None));
            }
        }
    }

    /// This object's fields, further down.
    fn raise(&mut self) {
        for (name, _) in properties(self.schema) {
            if self.entries.contains_key(name)
                || !(self.is_wanted(name) || required(self.schema).any(|key| key == name))
            {
                continue;
            }
            let (mut entries, mut taken) = (self.entries.clone(), Vec::new());
            take_strays(self.schema, &mut entries, name, &mut taken);
            taken.dedup();
            if let [value] = &taken[..] {
                entries.insert(name.clone(), value.clone());
                self.entries = entries;
                self.findings.push(self.place.key(name).finding(Class::OverNested, "is nested too deep", None));
            }
        }
    }

    /// Fields of the objects inside, written here instead.
    fn lower(&mut self) {
        for (name, schema) in properties(self.schema) {
            let strays: Vec<_> =
                self.strangers().into_iter().filter_map(|key| Some((own_name(name, schema, &key)?, key))).collect();
            let (place, is_list) = (self.place.key(name), schema["type"] == "array");
            if !strays.is_empty() && !self.entries.contains_key(name) {
                let mut by_number: BTreeMap<Option<usize>, Object> = BTreeMap::new();
                for ((own, number), key) in strays {
                    by_number
                        .entry(number)
                        .or_default()
                        .extend(self.entries.shift_remove(&key).map(|value| (own, value)));
                }
                let objects = by_number.into_values();
                let value = if is_list {
                    objects.flat_map(|fields| as_items(held(schema), fields)).collect()
                } else {
                    objects.flatten().collect()
                };
                self.entries.insert(name.clone(), value);
                self.flattened(&place, "has its fields written outside it");
                continue;
            }
            for ((own, _), key) in strays.into_iter().filter(|((_, number), _)| number.is_none()) {
                let value = self.entries[&key].clone();
                let mut homes = objects(&mut self.entries[name]);
                if homes.is_empty() || homes.iter().any(|home| home.contains_key(&own)) {
                    continue;
                }
                homes.iter_mut().for_each(|home| drop(home.insert(own.clone(), value.clone())));
                self.entries.shift_remove(&key);
                // A field from deeper still is noted where it arrives.
                if held(schema)["properties"].get(&own).is_some() {
                    let home = if is_list { place.item(0, 0) } else { place.clone() };
                    self.flattened(&home.key(&own), "is written outside its object");
                }
            }
        }
    }

    /// Several levels lost at once are one mistake.
    fn flattened(&mut self, place: &Place, detail: &str) {
        if !self.findings.iter().any(|known| known.class == Class::Flattened && within(&place.at, &known.case.at)) {
            self.findings.push(place.finding(Class::Flattened, detail, None));
        }
    }
}
