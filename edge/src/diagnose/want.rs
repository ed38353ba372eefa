//! The acceptable values of an argument.

use anyhow::Result;
use edgeval_models::bad_input;
use serde_json::{Map, Value, json};

use super::align::{self, Pairs};
use crate::refuse;

const MARKERS: [&str; 6] = ["$any", "$any_of", "$optional", "$like", "$any_order", "$fields"];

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

/// Text without case, spaces or punctuation, except what a number's meaning rests on.
fn loosely(text: &str) -> String {
    let (mut loose, mut gap) = (String::new(), String::new());
    for character in text.to_lowercase().replace('\'', "\"").chars() {
        if " ,./-_*^".contains(character) {
            gap.push(character);
            continue;
        }
        if character.is_ascii_digit() && !gap.is_empty() {
            let stands_alone = loose.is_empty() || gap.len() > 1;
            match gap.chars().next_back() {
                Some(mark @ ('-' | '.')) if stands_alone => loose.push(mark),
                _ if loose.ends_with(|last: char| last.is_ascii_digit()) => loose.push(' '),
                _ => {}
            }
        }
        gap.clear();
        loose.push(character);
    }
    loose
}

/// The marker that a key is, or is a slip for. Others with a dollar, such as `$and`, are ordinary keys.
fn marker(key: &str) -> Option<&'static str> {
    let slips = |marker: &str| strsim::levenshtein(&key.to_lowercase(), marker) <= usize::from(marker.len() > 5);
    MARKERS.into_iter().find(|marker| key.starts_with('$') && slips(marker))
}

/// Equality in which 5 is 5.0, and large integers are still exact.
pub fn same_scalar(a: &Value, b: &Value) -> bool {
    a == b || ((a.is_f64() || b.is_f64()) && a.as_f64() == b.as_f64())
}

impl Want {
    pub fn read(value: &Value) -> Result<Self> {
        let all = |values: &[Value]| values.iter().map(Self::read).collect::<Result<Vec<_>>>();
        let list = |items: &[Value], ordered| match all(items)? {
            items if items.iter().any(Self::is_optional) => {
                refuse!("`$optional` is for a field; for an item, use `$any_of` on the list")
            }
            items => Ok(Self::Array { items, ordered }),
        };
        let object = |entries: &Map<String, Value>| {
            entries
                .iter()
                .map(|(name, value)| Ok((name.clone(), Self::read(value)?)))
                .collect::<Result<_>>()
                .map(Self::Object)
        };
        let entries = match value {
            Value::Object(entries) => entries,
            Value::Array(items) => return list(items, true),
            scalar => return Ok(Self::Is(scalar.clone())),
        };
        let Some((key, marker)) = entries.keys().find_map(|key| Some((key, marker(key)?))) else {
            return object(entries);
        };
        match (key.as_str(), &entries[key]) {
            _ if key != marker => refuse!("there is no `{key}`; did you mean `{marker}`?"),
            _ if entries.len() > 1 => refuse!("`{key}` must be the only key of its object"),
            ("$any", Value::Bool(true)) => Ok(Self::Any),
            ("$any_of", Value::Array(options)) if !options.is_empty() => Ok(Self::AnyOf(all(options)?)),
            ("$optional", inner) => Ok(Self::Optional(Self::read(inner)?.into())),
            ("$like", Value::String(text)) => Ok(Self::Like(text.clone())),
            ("$any_order", Value::Array(items)) => list(items, false),
            ("$fields", Value::Object(entries)) => object(entries),
            ("$fields", _) => refuse!("`$fields` takes an object"),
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
            Self::Object(fields) => {
                let object = fields.iter().map(|(name, want)| (name.clone(), want.to_json())).collect();
                if fields.iter().any(|(name, _)| marker(name).is_some()) { json!({"$fields": object}) } else { object }
            }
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
            // Null is how many clients leave a field out.
            (Self::AnyOf(options), Value::Null) if options.is_empty() => 0,
            (Self::Is(wanted), _) => usize::from(!same_scalar(wanted, value)),
            (Self::Like(wanted), Value::String(text)) => usize::from(loosely(wanted) != loosely(text)),
            (Self::AnyOf(options), _) => options.iter().map(|option| option.distance(value)).min().unwrap_or(1),
            (Self::Optional(inner), _) => inner.distance(value),
            (Self::Object(fields), Value::Object(entries)) => {
                let absent = fields.iter().filter(|(name, want)| !entries.contains_key(name) && !want.is_optional());
                let distances =
                    entries.iter().map(|(name, value)| (self.field(name), value, self.field(name).distance(value)));
                let wrong: Vec<_> = distances.filter(|(.., distance)| *distance > 0).collect();
                // A swap is one mistake, or a swapped leg would look more like the next leg than itself.
                let is_swapped = |(want, value, _): &&(&Self, &Value, usize)| {
                    !value.is_array()
                        && !value.is_object()
                        && wrong.iter().any(|(other, its, _)| other.accepts(value) && want.accepts(its))
                };
                let sizes = absent.map(|(_, want)| want.size()).chain(wrong.iter().map(|(.., distance)| *distance));
                sizes.sum::<usize>() - wrong.iter().filter(is_swapped).count() / 2
            }
            (Self::Array { items, ordered }, Value::Array(written)) => {
                let Alignment { pairs, cost, disordered } = Alignment::new(items, *ordered, written);
                let absent = (0..items.len()).filter(|&at| pairs.binary_search_by_key(&at, |pair| pair.0).is_err());
                cost + absent.map(|at| items[at].size()).sum::<usize>() + written.len() - pairs.len()
                    + usize::from(disordered)
            }
            _ => self.size(),
        }
    }

    /// An acceptable value that tries to fit `schema`; `None` where none is wanted.
    pub fn example(&self, schema: &Value) -> Option<Value> {
        self.variant(schema, 0)
    }

    /// Variant 0 has first choices and only the fields needed. Later ones have every field, and go
    /// through the choices.
    pub fn variant(&self, schema: &Value, number: usize) -> Option<Value> {
        Some(match self {
            Self::Any => super::schema::example(schema),
            Self::Is(value) => value.clone(),
            Self::Like(text) => json!(text),
            Self::AnyOf(_) | Self::Optional(_) => {
                self.options().into_iter().cycle().nth(number)?.variant(schema, number)?
            }
            Self::Object(fields) => (fields.iter())
                .filter(|(name, want)| {
                    number > 0 || !want.is_optional() || super::schema::required(schema).any(|key| key == name)
                })
                .filter_map(|(name, want)| Some((name.clone(), want.variant(&schema["properties"][name], number)?)))
                .collect(),
            Self::Array { items, .. } => {
                items.iter().filter_map(|item| item.variant(&schema["items"], number)).collect()
            }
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
        let diagonal: Vec<usize> = wanted.iter().zip(written).map(|(want, item)| want.distance(item)).collect();
        if wanted.len() == written.len() && diagonal.iter().all(|cost| *cost == 0) {
            return Self { pairs: (0..wanted.len()).map(|at| (at, at)).collect(), cost: 0, disordered: false };
        }
        // Nothing is measured twice, since that would double the work at every level of nesting.
        let cost = |row: usize, at: usize| if row == at { diagonal[at] } else { wanted[row].distance(&written[at]) };
        let costs: Vec<Vec<usize>> =
            (0..wanted.len()).map(|row| (0..written.len()).map(|at| cost(row, at)).collect()).collect();
        let pairs = align::closest(&costs);
        // An item that is wrong throughout says nothing about order.
        let alike = pairs.iter().filter(|&&(want, item)| costs[want][item] < wanted[want].size());
        let disordered = ordered && !alike.map(|(_, item)| item).is_sorted();
        Self { cost: pairs.iter().map(|&(want, item)| costs[want][item]).sum(), pairs, disordered }
    }
}
