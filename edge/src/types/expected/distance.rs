//! Whether a value is an expected one, and if not, how far from it.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::alignment::Alignment;
use super::item_index::ItemIndex;
use super::value::{ExpectedValue, NOTHING, loosely, same_scalar};

/// An object with more fields than this gets a hash map, as a map of many keys needs.
const MAX_SCANNED_FIELDS: usize = 16;
/// Swaps are looked for among this many wrong fields of an object.
const MAX_SWAP_CANDIDATES: usize = 64;

/// [`ExpectedValue::field`] for many names of one object.
pub struct FieldLookup<'a> {
    object: &'a ExpectedValue,
    by_name: Option<HashMap<&'a str, &'a ExpectedValue>>,
}

impl<'a> FieldLookup<'a> {
    pub fn new(object: &'a ExpectedValue) -> Self {
        let fields = object.fields();
        let index = || {
            fields
                .iter()
                .map(|(name, field)| (name.as_str(), field))
                .collect()
        };
        Self {
            object,
            by_name: (fields.len() > MAX_SCANNED_FIELDS).then(index),
        }
    }

    /// Whether the object names this field.
    pub fn lists(&self, name: &str) -> bool {
        match &self.by_name {
            Some(by_name) => by_name.contains_key(name),
            None => self.object.fields().iter().any(|(known, _)| known == name),
        }
    }

    pub fn get(&self, name: &str) -> &'a ExpectedValue {
        match &self.by_name {
            Some(by_name) => by_name.get(name).unwrap_or(&&NOTHING),
            None => self.object.field(name),
        }
    }
}

impl ExpectedValue {
    /// Whether the value is one of those expected.
    pub fn accepts(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Any, _) | (Self::Optional(_), Value::Null) => true,
            // Null is how many clients leave a field out.
            (Self::AnyOf(options), Value::Null) if options.is_empty() => true,
            (Self::Is(expected), _) => match self.predicate() {
                Some(predicate) => predicate.accepts(value),
                None => same_scalar(expected, value),
            },
            (Self::Like(expected), Value::String(text)) => loosely(expected) == loosely(text),
            (Self::AnyOf(options), _) => options.iter().any(|option| option.accepts(value)),
            (Self::Optional(inner), _) => inner.accepts(value),
            (Self::Object(_), Value::Object(entries)) => {
                let fields = FieldLookup::new(self);
                self.absent_fields(entries).next().is_none()
                    && entries
                        .iter()
                        .all(|(name, value)| fields.get(name).accepts(value))
            }
            (Self::Array { items, .. }, Value::Array(written)) if items.len() != written.len() => {
                false
            }
            (Self::Array { items, ordered }, Value::Array(written))
                if *ordered || items.len() < 2 =>
            {
                items
                    .iter()
                    .zip(written)
                    .all(|(item, written)| item.accepts(written))
            }
            (Self::Array { items, .. }, Value::Array(written)) => {
                ItemIndex::new(written).match_all(items).is_some()
            }
            _ => false,
        }
    }

    /// Roughly how many plain values are wrong. It is zero just where the value is accepted.
    pub fn distance(&self, value: &Value) -> usize {
        match (self, value) {
            (Self::Optional(inner), _) if !value.is_null() => inner.distance(value),
            (Self::AnyOf(options), _) if !options.is_empty() => options
                .iter()
                .map(|option| option.distance(value))
                .min()
                .unwrap_or(1),
            (Self::Object(_), Value::Object(entries)) => self.object_distance(entries),
            (Self::Array { items, ordered }, Value::Array(written)) => {
                Alignment::new(items, *ordered, written).distance(items, written)
            }
            _ if self.accepts(value) => 0,
            _ => self.size(),
        }
    }

    /// How many plain values it asks for, and at least one.
    pub(super) fn size(&self) -> usize {
        let count = match self {
            Self::AnyOf(_) | Self::Optional(_) => self
                .options()
                .into_iter()
                .map(Self::size)
                .min()
                .unwrap_or(1),
            Self::Object(fields) => fields.iter().map(|(_, field)| field.size()).sum(),
            Self::Array { items, .. } => items.iter().map(Self::size).sum(),
            _ => 1,
        };
        count.max(1)
    }

    /// The fields that must be there and are not.
    fn absent_fields(&self, entries: &Map<String, Value>) -> impl Iterator<Item = &Self> {
        let absent = self
            .fields()
            .iter()
            .filter(|(name, field)| !entries.contains_key(name) && !field.is_optional());
        absent.map(|(_, field)| field)
    }

    fn object_distance(&self, entries: &Map<String, Value>) -> usize {
        let fields = FieldLookup::new(self);
        let mut total: usize = self.absent_fields(entries).map(Self::size).sum();
        let mut wrong = Vec::new();
        for (name, value) in entries {
            let expected = fields.get(name);
            let distance = expected.distance(value);
            total += distance;
            if distance > 0 && wrong.len() < MAX_SWAP_CANDIDATES {
                wrong.push((expected, value));
            }
        }
        // A swap is one mistake, or a swapped leg would look more like the next leg than itself.
        let is_swapped = |(expected, value): &&(&Self, &Value)| {
            let is_plain = !value.is_array() && !value.is_object();
            is_plain
                && wrong
                    .iter()
                    .any(|(other, its_value)| other.accepts(value) && expected.accepts(its_value))
        };
        total - wrong.iter().filter(is_swapped).count() / 2
    }
}
