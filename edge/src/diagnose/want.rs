//! The acceptable values of an argument.

use anyhow::Result;
use edgeval_models::bad_input;
use serde_json::{Value, json};

use super::align::{self, Pairs};
use crate::refuse;

const MARKERS: [&str; 5] = ["$any", "$any_of", "$optional", "$like", "$any_order"];

/// What is wanted of a field that should be left out.
pub static NOTHING: Want = Want::AnyOf(Vec::new());

/// As JSON, it is the value itself, in which any part may be an object with one of `MARKERS`.
#[derive(Clone, Debug, PartialEq)]
pub enum Want {
    Any,
    /// A string, number, boolean or null.
    Is(Value),
    /// Text, compared by [`loosely`].
    Like(String),
    AnyOf(Vec<Want>),
    /// A field that may be left out, or null.
    Optional(Box<Want>),
    Object(Vec<(String, Want)>),
    Array {
        items: Vec<Want>,
        ordered: bool,
    },
}

/// Text without case, spaces or the marks `, . / - _ * ^`, and with one kind of quote.
pub fn loosely(text: &str) -> String {
    text.replace([' ', ',', '.', '/', '-', '_', '*', '^'], "").to_lowercase().replace('\'', "\"")
}

/// Equality in which 5 is 5.0, and large integers are still exact.
pub fn same_scalar(a: &Value, b: &Value) -> bool {
    a == b || ((a.is_f64() || b.is_f64()) && a.as_f64() == b.as_f64())
}

impl Want {
    pub fn read(value: &Value) -> Result<Self> {
        let all = |values: &[Value]| values.iter().map(Self::read).collect::<Result<Vec<_>>>();
        let entries = match value {
            Value::Object(entries) => entries,
            Value::Array(items) => return Ok(Self::Array { items: all(items)?, ordered: true }),
            scalar => return Ok(Self::Is(scalar.clone())),
        };
        // Other keys with a dollar, such as a query's `$gt`, are ordinary ones.
        let meant = |key: &String| {
            let near = |marker: &&str| key.starts_with('$') && strsim::levenshtein(&key.to_lowercase(), marker) <= 1;
            MARKERS.into_iter().find(near).map(|marker| (key.clone(), marker))
        };
        let Some((key, marker)) = entries.keys().find_map(meant) else {
            let field = |(name, value): (&String, _)| Ok((name.clone(), Self::read(value)?));
            return entries.iter().map(field).collect::<Result<_>>().map(Self::Object);
        };
        match (key.as_str(), &entries[&key]) {
            _ if key != marker => refuse!("there is no `{key}`; did you mean `{marker}`?"),
            _ if entries.len() > 1 => refuse!("`{key}` must be the only key of its object"),
            ("$any", Value::Bool(true)) => Ok(Self::Any),
            ("$any_of", Value::Array(options)) if !options.is_empty() => Ok(Self::AnyOf(all(options)?)),
            ("$optional", inner) => Ok(Self::Optional(Self::read(inner)?.into())),
            ("$like", Value::String(text)) => Ok(Self::Like(text.clone())),
            ("$any_order", Value::Array(items)) => Ok(Self::Array { items: all(items)?, ordered: false }),
            ("$any", _) => refuse!("write `$any` as {{\"$any\": true}}"),
            ("$like", _) => refuse!("`$like` takes text"),
            _ => Err(bad_input!("`{key}` takes a list of values").into()),
        }
    }

    pub fn to_json(&self) -> Value {
        let all = |wants: &[Self]| wants.iter().map(Self::to_json).collect::<Value>();
        match self {
            Self::Any => json!({"$any": true}),
            Self::Is(value) => value.clone(),
            Self::Like(text) => json!({"$like": text}),
            Self::AnyOf(options) => json!({"$any_of": all(options)}),
            Self::Optional(inner) => json!({"$optional": inner.to_json()}),
            Self::Object(fields) => fields.iter().map(|(name, want)| (name.clone(), want.to_json())).collect(),
            Self::Array { items, ordered: true } => all(items),
            Self::Array { items, ordered: false } => json!({"$any_order": all(items)}),
        }
    }

    /// Any one of these, each listed once.
    pub fn any_of(all: impl IntoIterator<Item = Self>) -> Self {
        let mut options = Vec::new();
        for option in all {
            if !options.contains(&option) {
                options.push(option);
            }
        }
        if options.len() == 1 { options.remove(0) } else { Self::AnyOf(options) }
    }

    /// The alternatives, none of which is itself a choice.
    pub fn options(&self) -> Vec<&Self> {
        match self {
            Self::AnyOf(options) => options.iter().flat_map(Self::options).collect(),
            Self::Optional(inner) => inner.options(),
            _ => vec![self],
        }
    }

    pub fn is_optional(&self) -> bool {
        match self {
            Self::AnyOf(options) => options.iter().any(Self::is_optional),
            _ => matches!(self, Self::Optional(_)),
        }
    }

    pub fn fields(&self) -> &[(String, Self)] {
        if let Self::Object(fields) = self { fields } else { &[] }
    }

    pub fn field(&self, name: &str) -> &Self {
        let found = self.fields().iter().find(|(known, _)| known == name);
        if *self == Self::Any { self } else { found.map_or(&NOTHING, |(_, want)| want) }
    }

    /// How many plain values it asks for, and at least one.
    fn size(&self) -> usize {
        let count = match self {
            Self::AnyOf(_) | Self::Optional(_) => self.options().into_iter().map(Self::size).min().unwrap_or(1),
            Self::Object(fields) => fields.iter().map(|(_, want)| want.size()).sum(),
            Self::Array { items, .. } => items.iter().map(Self::size).sum(),
            _ => 1,
        };
        count.max(1)
    }

    pub fn accepts(&self, value: &Value) -> bool {
        self.distance(value) == 0
    }

    /// Roughly how many plain values are wrong.
    pub fn distance(&self, value: &Value) -> usize {
        match (self, value) {
            (Self::Any, _) | (Self::Optional(_), Value::Null) => 0,
            (Self::Is(wanted), _) => usize::from(!same_scalar(wanted, value)),
            (Self::Like(wanted), Value::String(text)) => usize::from(loosely(wanted) != loosely(text)),
            (Self::AnyOf(options), _) => options.iter().map(|option| option.distance(value)).min().unwrap_or(1),
            (Self::Optional(inner), _) => inner.distance(value),
            (Self::Object(fields), Value::Object(entries)) => {
                let absent = fields.iter().filter(|(name, want)| !entries.contains_key(name) && !want.is_optional());
                let written = entries.iter().map(|(name, value)| self.field(name).distance(value));
                absent.map(|(_, want)| want.size()).chain(written).sum()
            }
            (Self::Array { items, ordered }, Value::Array(written)) => {
                let Alignment { pairs, cost, disordered } = Alignment::new(items, *ordered, written);
                cost + items.len().max(written.len()) - pairs.len() + usize::from(disordered)
            }
            _ => self.size(),
        }
    }

    /// An acceptable value that tries to fit `schema`; `None` where none is wanted.
    pub fn example(&self, schema: &Value) -> Option<Value> {
        Some(match self {
            Self::Any => super::schema::example(schema),
            Self::Is(value) => value.clone(),
            Self::Like(text) => json!(text),
            Self::AnyOf(_) | Self::Optional(_) => self.options().first()?.example(schema)?,
            Self::Object(fields) => (fields.iter())
                .filter(|(name, want)| !want.is_optional() || super::schema::required(schema).any(|key| key == name))
                .filter_map(|(name, want)| Some((name.clone(), want.example(&schema["properties"][name])?)))
                .collect(),
            Self::Array { items, .. } => items.iter().filter_map(|item| item.example(&schema["items"])).collect(),
        })
    }
}

/// Which written item stands for which wanted one.
pub(super) struct Alignment {
    pub pairs: Pairs,
    cost: usize,
    pub disordered: bool,
}

impl Alignment {
    pub fn new(wanted: &[Want], ordered: bool, written: &[Value]) -> Self {
        if wanted.len() == written.len() && wanted.iter().zip(written).all(|(want, item)| want.accepts(item)) {
            return Self { pairs: (0..wanted.len()).map(|at| (at, at)).collect(), cost: 0, disordered: false };
        }
        let costs: Vec<Vec<usize>> =
            wanted.iter().map(|want| written.iter().map(|item| want.distance(item)).collect()).collect();
        let pairs = align::closest(&costs);
        // An item that is wrong throughout says nothing about order.
        let alike = pairs.iter().filter(|&&(want, item)| costs[want][item] < wanted[want].size());
        let disordered = ordered && !alike.map(|(_, item)| item).is_sorted();
        Self { cost: pairs.iter().map(|&(want, item)| costs[want][item]).sum(), pairs, disordered }
    }
}
