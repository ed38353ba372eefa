//! Where one pass moved a call's values. `map_back.py` reads the same data, as JSON.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::schema::{Path, Step};

type Entries = Map<String, Value>;

/// A value of another type than its mapping expects is left as it is, for a validator to refuse.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Mapping {
    Same,
    /// An object. A key that is no field's stays as it is.
    Object {
        fields: Vec<Field>,
    },
    /// An object that is shown as the one object inside it.
    Wrapper {
        name: String,
        inner: Box<Mapping>,
        if_absent: IfAbsent,
    },
    /// A union whose text is shown as an object with just this key. `inner` is for its other values.
    Boxed {
        key: String,
        inner: Box<Mapping>,
    },
    List {
        inner: Box<Mapping>,
    },
    Map {
        inner: Box<Mapping>,
    },
    /// A union of objects, with the value that the field `tag` has in each.
    Union {
        tag: String,
        branches: Vec<(String, Mapping)>,
    },
}

/// A field of the original.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Field {
    pub name: String,
    #[serde(flatten)]
    pub source: Source,
    pub if_absent: IfAbsent,
}

/// Where a field is in the object that is shown.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Source {
    Key {
        key: String,
        inner: Mapping,
    },
    /// It is an object, whose own fields stand in its place.
    Lifted {
        lifted: Vec<Field>,
    },
}

/// What a field is where the model writes nothing of it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum IfAbsent {
    Omit,
    Null,
    EmptyObject,
}

impl Field {
    /// One that keeps its name and its place.
    pub fn in_place(name: &str, inner: Mapping) -> Self {
        Self {
            name: name.into(),
            source: Source::Key {
                key: name.into(),
                inner,
            },
            if_absent: IfAbsent::Omit,
        }
    }

    /// Whether the shown key is this field, or was lifted out of it.
    fn owns(&self, shown: &str) -> bool {
        match &self.source {
            Source::Key { key, .. } => key == shown,
            Source::Lifted { lifted } => lifted.iter().any(|field| field.owns(shown)),
        }
    }

    fn is_written(&self, written: &Entries) -> bool {
        match &self.source {
            Source::Key { key, .. } => written.contains_key(key),
            Source::Lifted { lifted } => lifted.iter().any(|field| field.is_written(written)),
        }
    }

    /// Its value, out of the shown object. `path` is that of its own object.
    fn back(&self, written: &Entries, path: &Path, strays: &mut Vec<Path>) -> Option<Value> {
        match self.if_absent {
            _ if self.is_written(written) => {}
            IfAbsent::Omit => return None,
            IfAbsent::Null => return Some(Value::Null),
            IfAbsent::EmptyObject => {}
        }
        let path = path.key(&self.name);
        match &self.source {
            Source::Key { key, inner } => Some(inner.back(written.get(key)?, &path, strays)),
            Source::Lifted { lifted } => {
                let entry = |field: &Field| {
                    let value = field.back(written, &path, strays)?;
                    Some((field.name.clone(), value))
                };
                Some(lifted.iter().filter_map(entry).collect())
            }
        }
    }

    fn forward(&self, value: &Value, shown: &mut Entries) -> Option<()> {
        match (&self.source, value) {
            (Source::Key { key, inner }, _) => {
                shown.insert(key.clone(), inner.forward(value)?);
            }
            (Source::Lifted { .. }, Value::Null) => {}
            (Source::Lifted { lifted }, _) => {
                for (name, value) in value.as_object()? {
                    named(lifted, name)?.forward(value, shown)?;
                }
            }
        }
        Some(())
    }

    /// `rest` is what follows the field's own name.
    fn shown_path(&self, rest: &[Step]) -> Option<Vec<Step>> {
        match (&self.source, rest) {
            (Source::Key { key, inner }, _) => Some(under(key, inner.shown_path(rest)?)),
            (Source::Lifted { lifted }, [Step::Key(name), rest @ ..]) => {
                named(lifted, name)?.shown_path(rest)
            }
            (Source::Lifted { .. }, _) => None,
        }
    }

    /// `rest` is what follows the shown key, which this field owns.
    fn original_path(&self, shown: &str, rest: &[Step]) -> Vec<Step> {
        let inside = match &self.source {
            Source::Key { inner, .. } => inner.original_path(rest),
            Source::Lifted { lifted } => {
                owner(lifted, shown).map_or(Vec::new(), |field| field.original_path(shown, rest))
            }
        };
        under(&self.name, inside)
    }
}

fn named<'a>(fields: &'a [Field], name: &str) -> Option<&'a Field> {
    fields.iter().find(|field| field.name == name)
}

fn owner<'a>(fields: &'a [Field], shown: &str) -> Option<&'a Field> {
    fields.iter().find(|field| field.owns(shown))
}

fn under(key: &str, rest: Vec<Step>) -> Vec<Step> {
    [vec![Step::Key(key.into())], rest].concat()
}

fn is_box(value: &Value, key: &str) -> bool {
    value[key].is_string() && value.as_object().is_some_and(|it| it.len() == 1)
}

/// Keeps the order in which the model wrote.
fn object_back(fields: &[Field], written: &Entries, path: &Path, strays: &mut Vec<Path>) -> Value {
    let mut original = Entries::new();
    for (key, value) in written {
        let Some(field) = owner(fields, key) else {
            strays.extend(named(fields, key).map(|_| path.key(key)));
            original.entry(key).or_insert(value.clone());
            continue;
        };
        if !original.contains_key(&field.name) {
            let value = field.back(written, path, strays);
            original.extend(value.map(|value| (field.name.clone(), value)));
        }
    }
    for field in fields {
        if !original.contains_key(&field.name) {
            let value = field.back(written, path, strays);
            original.extend(value.map(|value| (field.name.clone(), value)));
        }
    }
    original.into()
}

fn object_forward(fields: &[Field], original: &Entries) -> Option<Value> {
    let mut shown = Entries::new();
    for (name, value) in original {
        match named(fields, name) {
            Some(field) => field.forward(value, &mut shown)?,
            None if owner(fields, name).is_some() => return None,
            None => drop(shown.insert(name.clone(), value.clone())),
        }
    }
    Some(shown.into())
}

impl Mapping {
    /// That of an object with these fields, of which only those that change are kept.
    pub fn object(mut fields: Vec<Field>) -> Self {
        fields.retain(|field| *field != Field::in_place(&field.name, Self::Same));
        if fields.is_empty() {
            Self::Same
        } else {
            Self::Object { fields }
        }
    }

    fn branch<'a>(tag: &str, branches: &'a [(String, Self)], value: &Value) -> &'a Self {
        let found = branches.iter().find(|(own, _)| value[tag] == **own);
        found.map_or(&Self::Same, |(_, mapping)| mapping)
    }

    /// The original's form of what a model wrote at `path`. `strays` gains each place that it
    /// wrote in a form which only the original has.
    pub fn back(&self, written: &Value, path: &Path, strays: &mut Vec<Path>) -> Value {
        match (self, written) {
            (Self::Object { fields }, Value::Object(entries)) => {
                object_back(fields, entries, path, strays)
            }
            (
                Self::Wrapper {
                    name,
                    inner,
                    if_absent,
                },
                Value::Object(entries),
            ) if !entries.is_empty() || *if_absent == IfAbsent::EmptyObject => {
                Value::from_iter([(name, inner.back(written, &path.key(name), strays))])
            }
            (Self::Boxed { .. }, Value::String(_)) => {
                strays.push(path.clone());
                written.clone()
            }
            (Self::Boxed { key, .. }, _) if is_box(written, key) => written[key].clone(),
            (Self::Boxed { inner, .. }, _) => inner.back(written, path, strays),
            (Self::List { inner }, Value::Array(items)) => {
                let item = |(index, item)| inner.back(item, &path.index(index), strays);
                items.iter().enumerate().map(item).collect()
            }
            (Self::Map { inner }, Value::Object(entries)) => {
                let entry = |(key, value): (&String, _)| {
                    (key.clone(), inner.back(value, &path.key(key), strays))
                };
                entries.iter().map(entry).collect()
            }
            (Self::Union { tag, branches }, _) => {
                Self::branch(tag, branches, written).back(written, path, strays)
            }
            _ => written.clone(),
        }
    }

    /// The shown form of a value; `None` if a part of it would have no place.
    pub fn forward(&self, original: &Value) -> Option<Value> {
        match (self, original) {
            (Self::Object { fields }, Value::Object(entries)) => object_forward(fields, entries),
            (Self::Wrapper { name, inner, .. }, Value::Object(entries)) => {
                if entries.keys().any(|key| key != name) {
                    return None;
                }
                match &original[name] {
                    Value::Null => Some(Entries::new().into()),
                    wrapped @ Value::Object(_) => inner.forward(wrapped),
                    _ => None,
                }
            }
            (Self::Boxed { key, .. }, Value::String(_)) => {
                Some(Value::from_iter([(key, original.clone())]))
            }
            (Self::Boxed { key, inner }, _) => {
                inner.forward(original).filter(|it| !is_box(it, key))
            }
            (Self::List { inner }, Value::Array(items)) => {
                items.iter().map(|item| inner.forward(item)).collect()
            }
            (Self::Map { inner }, Value::Object(entries)) => {
                let entry = |(key, value)| Some((key, inner.forward(value)?));
                entries.iter().map(entry).collect()
            }
            (Self::Union { tag, branches }, _) => {
                Self::branch(tag, branches, original).forward(original)
            }
            _ => Some(original.clone()),
        }
    }

    /// Where a place of the original is shown; `None` for an object that is no longer there.
    pub fn shown_path(&self, steps: &[Step]) -> Option<Vec<Step>> {
        match (self, steps) {
            (Self::Object { fields }, [Step::Key(name), rest @ ..]) => {
                named(fields, name).map_or(Some(steps.to_vec()), |field| field.shown_path(rest))
            }
            (Self::Wrapper { name, inner, .. }, [Step::Key(key), rest @ ..]) if key == name => {
                inner.shown_path(rest)
            }
            (Self::Boxed { inner, .. }, _) => inner.shown_path(steps),
            (Self::List { inner } | Self::Map { inner }, [first, rest @ ..]) => {
                Some([vec![first.clone()], inner.shown_path(rest)?].concat())
            }
            (Self::Union { branches, .. }, _) => {
                let mut paths = branches.iter().map(|(_, it)| it.shown_path(steps));
                let moved = paths.find(|path| path.as_deref() != Some(steps));
                moved.unwrap_or(Some(steps.to_vec()))
            }
            _ => Some(steps.to_vec()),
        }
    }

    /// Where a shown place is in the original.
    pub fn original_path(&self, steps: &[Step]) -> Vec<Step> {
        match (self, steps) {
            (Self::Object { fields }, [Step::Key(key), rest @ ..]) => {
                owner(fields, key).map_or(steps.to_vec(), |field| field.original_path(key, rest))
            }
            (Self::Wrapper { name, inner, .. }, _) => under(name, inner.original_path(steps)),
            (Self::Boxed { key, .. }, [Step::Key(only)]) if only == key => Vec::new(),
            (Self::Boxed { inner, .. }, _) => inner.original_path(steps),
            (Self::List { inner } | Self::Map { inner }, [first, rest @ ..]) => {
                [vec![first.clone()], inner.original_path(rest)].concat()
            }
            (Self::Union { branches, .. }, _) => {
                let mut paths = branches.iter().map(|(_, it)| it.original_path(steps));
                paths.find(|path| path != steps).unwrap_or(steps.to_vec())
            }
            _ => steps.to_vec(),
        }
    }
}
