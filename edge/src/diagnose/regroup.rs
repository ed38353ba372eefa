//! Finds an object's fields that were put at the wrong level, and moves them to where the schema
//! has them.

use std::collections::{BTreeMap, HashMap};

use edgeval_models::schema::{Node, Path};
use serde_json::{Map, Value};

use super::layers::as_items;
use crate::types::expected::{FieldLookup, NOTHING};
use crate::types::{Class, ExpectedValue, Finding, Location, MAX_FINDINGS};

/// What joins the parts of a flattened key.
const SEPARATORS: [char; 4] = ['.', '_', '[', ']'];

type Object = Map<String, Value>;

/// What a flattened key stands for inside a field.
struct InnerKey {
    name: String,
    /// The item's number, where the field is a list and the key has one.
    number: Option<usize>,
}

/// The ways to read a key such as `to`, `legs.to`, `legs_to`, `legs[0].to` or `to_1` as part of
/// `field`.
fn readings(field: &str, is_list: bool, key: &str) -> Vec<InnerKey> {
    let mut spellings = vec![key];
    if let Some(rest) = key.strip_prefix(field)
        && rest.starts_with(SEPARATORS)
    {
        spellings.insert(0, rest.trim_start_matches(SEPARATORS));
    }
    let mut readings = Vec::new();
    for spelling in spellings {
        readings.push(InnerKey {
            name: spelling.into(),
            number: None,
        });
        if !is_list {
            continue;
        }
        let leading = spelling
            .split_once(SEPARATORS)
            .map(|(number, name)| (name.trim_start_matches(SEPARATORS), number));
        for (name, number) in [leading, spelling.rsplit_once('_')].into_iter().flatten() {
            if let Ok(number) = number.parse() {
                readings.push(InnerKey {
                    name: name.into(),
                    number: Some(number),
                });
            }
        }
    }
    readings
}

/// The objects that a value is or lists, each with its node.
fn objects<'v, 's>(node: Node<'s>, value: &'v mut Value) -> Vec<(Node<'s>, &'v mut Object)> {
    let node = node.choose(value);
    match value {
        Value::Object(entries) => vec![(
            if node.is_array() {
                node.at_index(0)
            } else {
                node
            },
            entries,
        )],
        Value::Array(items) => {
            let object = |(index, item): (usize, &'v mut Value)| {
                let own = if node.is_array() {
                    node.at_index(index).choose(item)
                } else {
                    node
                };
                Some((own, item.as_object_mut()?))
            };
            items.iter_mut().enumerate().filter_map(object).collect()
        }
        _ => Vec::new(),
    }
}

/// Takes `name` out of every object inside `entries` where it does not belong.
fn take_strays(node: Node, entries: &mut Object, name: &str, taken: &mut Vec<Value>) {
    for (key, value) in entries {
        for (inner, object) in objects(node.at_key(key), value) {
            if inner.refuses(name) {
                taken.extend(object.shift_remove(name));
            }
            take_strays(inner, object, name, taken);
        }
    }
}

/// One object, whose fields may be at the wrong level.
pub struct Regrouping<'a> {
    pub node: Node<'a>,
    pub expected: Option<&'a FieldLookup<'a>>,
    pub location: &'a Location,
    pub entries: Object,
    pub findings: &'a mut Vec<Finding>,
}

impl<'a> Regrouping<'a> {
    pub fn mend(mut self) -> Object {
        self.unwrap();
        self.raise();
        if !self.unknown_keys().is_empty() {
            for (name, field) in self.node.fields() {
                self.lower(name, field);
            }
            for (name, field) in self.node.fields() {
                self.lower_into_map(name, field);
            }
        }
        self.entries
    }

    fn is_expected(&self, name: &str) -> bool {
        self.expected.is_some_and(|fields| fields.lists(name))
    }

    fn unknown_keys(&self) -> Vec<String> {
        self.entries
            .keys()
            .filter(|key| self.node.refuses(key) && !self.is_expected(key))
            .cloned()
            .collect()
    }

    /// Mends this object's fields that are inside an object of the model's own making.
    fn unwrap(&mut self) {
        // A map takes any key, so there the expected value tells a wrapper from an entry.
        let is_map = self.node.map_values().is_some();
        let is_wrapper =
            |key: &&String| (is_map || self.node.refuses(key)) && !self.is_expected(key);
        let holders = self
            .entries
            .iter()
            .filter(|(_, value)| value.is_object())
            .map(|(key, _)| key);
        let wrappers: Vec<String> = holders.filter(is_wrapper).cloned().collect();
        for key in wrappers {
            let Some(inner) = self.entries[&key].as_object() else {
                continue;
            };
            let is_own = |name: &String| {
                if is_map {
                    self.is_expected(name)
                } else {
                    self.node.field(name).is_some()
                }
            };
            let belongs = inner.keys().any(is_own) && self.node.field(&key).is_none();
            if belongs && inner.keys().all(|name| !self.entries.contains_key(name)) {
                let inner = inner.clone();
                self.entries.shift_remove(&key);
                self.entries.extend(inner);
                self.findings.push(self.location.finding(
                    Class::OverNested,
                    format!("is wrapped in `{key}`"),
                    None,
                ));
            }
        }
    }

    /// Mends this object's fields that are further down.
    fn raise(&mut self) {
        for (name, _) in self.node.fields() {
            let is_needed = self.is_expected(name) || self.node.requires(name);
            if self.entries.contains_key(name) || !is_needed {
                continue;
            }
            let mut entries = self.entries.clone();
            let mut taken = Vec::new();
            take_strays(self.node, &mut entries, name, &mut taken);
            taken.dedup();
            if let [value] = &taken[..] {
                entries.insert(name.into(), value.clone());
                self.entries = entries;
                self.findings.push(self.location.key(name).finding(
                    Class::OverNested,
                    "is nested too deep",
                    None,
                ));
            }
        }
    }

    /// The unknown keys that belong inside a field, if it is of this branch.
    fn strays_of(&self, name: &str, branch: Node) -> HashMap<String, InnerKey> {
        // A map declares no keys, so the expected value tells which are its own.
        let expected = self.expected.map_or(&NOTHING, |fields| fields.get(name));
        let expected: Vec<FieldLookup> = expected
            .options()
            .into_iter()
            .map(FieldLookup::new)
            .collect();
        let is_map_key = |key: &str| {
            branch.map_values().is_some() && expected.iter().any(|fields| fields.lists(key))
        };
        let belongs = |inner: &InnerKey| branch.declares(&inner.name) || is_map_key(&inner.name);
        let stray = |key: String| {
            let inner = readings(name, branch.is_array(), &key)
                .into_iter()
                .find(belongs)?;
            Some((key, inner))
        };
        self.unknown_keys().into_iter().filter_map(stray).collect()
    }

    /// Mends the contents of a field that are written beside it.
    fn lower(&mut self, name: &str, field: Node) {
        let candidates = field
            .branches()
            .into_iter()
            .rev()
            .map(|branch| (branch, self.strays_of(name, branch)));
        let Some((branch, strays)) = candidates.max_by_key(|(_, strays)| strays.len()) else {
            return;
        };
        if strays.is_empty() {
            return;
        }
        if self.entries.contains_key(name) {
            self.add_to_field(name, branch, &strays);
        } else {
            self.make_field(name, branch, &strays);
        }
    }

    /// Where the right keys are not known, a required map that is absent takes those that nothing
    /// else does.
    fn lower_into_map(&mut self, name: &str, field: Node) {
        let is_known = self
            .expected
            .is_some_and(|fields| *fields.get(name) != ExpectedValue::Any);
        if is_known || self.entries.contains_key(name) || !self.node.requires(name) {
            return;
        }
        let Some(values) = field.map_values() else {
            return;
        };
        let fits = |key: &String| {
            let value = &self.entries[key];
            values.allows_everything() || values.choose(value).has_type_of(value)
        };
        let stray = |key: String| {
            let inner = readings(name, false, &key).remove(0);
            (key, inner)
        };
        let strays: HashMap<String, InnerKey> = self
            .unknown_keys()
            .into_iter()
            .filter(fits)
            .map(stray)
            .collect();
        if !strays.is_empty() {
            self.make_field(name, field, &strays);
        }
    }

    fn make_field(&mut self, name: &str, field: Node, strays: &HashMap<String, InnerKey>) {
        let mut by_number: BTreeMap<Option<usize>, Object> = BTreeMap::new();
        for (key, value) in std::mem::take(&mut self.entries) {
            match strays.get(&key) {
                Some(inner) => by_number
                    .entry(inner.number)
                    .or_default()
                    .insert(inner.name.clone(), value),
                None => self.entries.insert(key, value),
            };
        }
        let objects = by_number.into_values();
        let value = if field.is_array() {
            objects
                .flat_map(|fields| as_items(field.at_index(0), fields))
                .collect()
        } else {
            objects.flatten().collect()
        };
        self.entries.insert(name.into(), value);
        self.note_flattened(
            &self.location.key(name),
            "has its fields written outside it",
        );
    }

    fn add_to_field(&mut self, name: &str, field: Node, strays: &HashMap<String, InnerKey>) {
        let mut home = self.location.key(name);
        let mut holder = field;
        if field.is_array() {
            home = home.item(0, 0);
            holder = field.at_index(0);
        }
        for key in self.unknown_keys() {
            let Some(InnerKey {
                name: inner,
                number: None,
            }) = strays.get(&key)
            else {
                continue;
            };
            let value = self.entries[&key].clone();
            let homes = objects(field, &mut self.entries[name]);
            if homes.is_empty() || homes.iter().any(|(_, home)| home.contains_key(inner)) {
                continue;
            }
            for (_, home) in homes {
                home.insert(inner.clone(), value.clone());
            }
            self.entries.shift_remove(&key);
            // A field from deeper still is noted where it arrives.
            let has_arrived = holder
                .branches()
                .iter()
                .any(|branch| branch.field(inner).is_some());
            if has_arrived || !holder.declares(inner) {
                self.note_flattened(&home.key(inner), "is written outside its object");
            }
        }
    }

    /// Several levels lost at once are one mistake.
    fn note_flattened(&mut self, location: &Location, detail: &str) {
        let covers = |known: &Finding| {
            known.class == Class::Flattened && location.at.is_within(&Path::parse(&known.case.at))
        };
        if self.findings.len() < MAX_FINDINGS && !self.findings.iter().any(covers) {
            self.findings
                .push(location.finding(Class::Flattened, detail, None));
        }
    }
}
