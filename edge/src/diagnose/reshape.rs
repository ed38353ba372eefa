//! Finds values that were put at the wrong level, and moves them to where the schema has them.

use serde_json::{Map, Value, json};

use super::finding::{Class, Finding, Place, within};
use super::schema::{excludes, properties, required};
use super::want::Want;

type Object = Map<String, Value>;

/// The schema of the object that a field holds, alone or in a list.
fn held(schema: &Value) -> &Value {
    if schema["type"] == "array" { &schema["items"] } else { schema }
}

/// Whether `name` is a field anywhere inside.
fn declares(schema: &Value, name: &str) -> bool {
    properties(held(schema)).any(|(known, inner)| known == name || declares(inner, name))
}

fn resembles(schema: &Value, value: &Value) -> bool {
    match (schema["type"].as_str(), value) {
        (Some("object"), Value::Object(entries)) => entries.keys().any(|key| declares(schema, key)),
        (Some("array"), Value::Array(_)) | (Some("string"), Value::String(_)) => true,
        (Some("integer" | "number"), Value::Number(_)) | (Some("boolean"), Value::Bool(_)) => true,
        _ => false,
    }
}

/// The value with one layer added or taken off, if that is what it lacks to be of the right type.
pub fn relayer(schema: &Value, want: Option<&Want>, value: &Value) -> Option<(Class, &'static str, Value)> {
    let (kind, items) = (schema["type"].as_str()?, &schema["items"]);
    let unwrapped = |inner: &Value| Some((Class::OverNested, "is wrapped in an extra layer", inner.clone()));
    let listed = || Some((Class::Flattened, "is one item, not a list", json!([value])));
    match (kind, value) {
        ("object" | "array", Value::String(text))
            if ["{}", "[]"]
                .iter()
                .any(|ends| text.trim().starts_with(&ends[..1]) && text.trim().ends_with(&ends[1..])) =>
        {
            Some((Class::Stringified, "is JSON inside a string", serde_json::from_str(text).unwrap_or(value.clone())))
        }
        ("array", Value::Array(list)) => match &list[..] {
            [inner @ Value::Array(_)] if items["type"].as_str().is_some_and(|kind| kind != "array") => unwrapped(inner),
            _ => None,
        },
        ("array", Value::Object(_)) if resembles(items, value) => listed(),
        ("array", _) if want.is_some_and(|want| *want != Want::Any && want.accepts(&json!([value]))) => listed(),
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
fn as_items(items: &Value, fields: Object) -> Value {
    let length = |(name, value): (&String, &Value)| {
        value.as_array().filter(|_| items["properties"][name]["type"] != "array").map(Vec::len)
    };
    match fields.iter().map(length).reduce(|a, b| a.filter(|_| a == b)).flatten() {
        Some(count) => (0..count)
            .map(|at| fields.iter().map(|(name, values)| (name.clone(), values[at].clone())).collect::<Value>())
            .collect(),
        None => json!([fields]),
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
        self.lower();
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

    /// Fields of the objects inside, written here instead, perhaps as `leg.to` or `leg_to`.
    fn lower(&mut self) {
        for (name, schema) in properties(self.schema) {
            let own_name = |key: &String| {
                let bare = key.strip_prefix(name).and_then(|rest| rest.strip_prefix(['.', '_']));
                bare.into_iter().chain([key.as_str()]).find(|own| declares(schema, own)).map(str::to_owned)
            };
            let strays: Vec<_> = self.strangers().into_iter().filter_map(|key| Some((own_name(&key)?, key))).collect();
            let (place, is_list) = (self.place.key(name), schema["type"] == "array");
            if !strays.is_empty() && !self.entries.contains_key(name) {
                let taken = strays.into_iter().filter_map(|(own, key)| Some((own, self.entries.shift_remove(&key)?)));
                let fields: Object = taken.collect();
                self.entries.insert(name.clone(), if is_list { as_items(held(schema), fields) } else { fields.into() });
                self.flattened(&place, "has its fields written outside it");
                continue;
            }
            for (own, key) in strays {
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
