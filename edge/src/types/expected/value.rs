//! The acceptable values of an argument.

use std::sync::LazyLock;

use anyhow::Result;
use edgeval_models::bad_input;
use edgeval_models::schema::{Node, Schema};
use regex::Regex;
use serde_json::{Map, Value, json};
use unicode_normalization::UnicodeNormalization;

use crate::error::refuse;
use crate::text::pattern;

pub(crate) const MARKERS: [&str; 6] = [
    "$any",
    "$any_of",
    "$optional",
    "$like",
    "$any_order",
    "$fields",
];

/// What is wanted of a field that should be left out.
pub static NOTHING: ExpectedValue = ExpectedValue::AnyOf(Vec::new());

/// As JSON, it is the value itself, in which any part may be an object with one of `MARKERS`.
#[derive(Clone, Debug, PartialEq)]
pub enum ExpectedValue {
    /// Any value at all.
    Any,
    /// A string, number, boolean or null; or a matcher of such values, like `{"$range": [1, 5]}`.
    Is(Value),
    /// Text, compared without case, spaces or punctuation.
    Like(String),
    /// Any one of these. With none, the field must be left out.
    AnyOf(Vec<ExpectedValue>),
    /// A field that may be left out, or null.
    Optional(Box<ExpectedValue>),
    /// An object with just these fields.
    Object(Vec<(String, ExpectedValue)>),
    /// An array with just these items.
    Array {
        /// What each item must be.
        items: Vec<ExpectedValue>,
        /// Whether they must come in this order.
        ordered: bool,
    },
}

/// What the marks between two digits mean. `2^3` is not `2*3`, nor `1.500` `1,500`, but a space or
/// a dash only parts two numbers.
fn between_digits(gap: &str, digits_after: usize) -> String {
    match gap.replace(' ', "").as_str() {
        "" | "-" | "_" => " ".into(),
        "," | "." if gap.len() > 1 => " ".into(),
        // Only before three digits can a comma be other than a decimal point.
        "," if digits_after != 3 => ".".into(),
        "**" => "^".into(),
        marks => marks.into(),
    }
}

/// Text without case, spaces or punctuation, except what a number's meaning rests on.
pub(super) fn loosely(text: &str) -> String {
    static DATE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?-u)\b(\d{1,4})(?:/(\d\d?)/|\.(\d\d?)\.)(\d{1,4})\b"));
    let text: String = text.to_lowercase().replace('\'', "\"").nfc().collect();
    let mut loose = String::new();
    let mut gap = String::new();
    let text = DATE.replace_all(&text, "$1-$2$3-$4");
    for (at, character) in text.char_indices() {
        if character.is_whitespace() {
            gap.push(' ');
            continue;
        }
        if ",./-_*^".contains(character) {
            gap.push(character);
            continue;
        }
        if character.is_ascii_digit() && !gap.is_empty() {
            let follows_a_digit = loose.ends_with(|last: char| last.is_ascii_digit());
            let stands_alone = loose.is_empty() || gap.len() > 1;
            let has_sign = stands_alone && gap.ends_with(['-', '.']);
            let sign = if has_sign { gap.pop() } else { None };
            if follows_a_digit {
                let digits = text[at..].bytes().take_while(u8::is_ascii_digit).count();
                loose += &between_digits(&gap, digits);
            } else if !loose.is_empty() && (gap == "**" || gap.trim() == "^") {
                loose.push('^');
            }
            loose.extend(sign);
        }
        gap.clear();
        loose.push(character);
    }
    loose
}

/// The marker that a key is, or is a slip for. Others with a dollar, such as `$and`, are ordinary
/// keys.
fn marker(key: &str) -> Option<&'static str> {
    let slips = |marker: &str| {
        strsim::levenshtein(&key.to_lowercase(), marker) <= usize::from(marker.len() > 5)
    };
    MARKERS
        .into_iter()
        .find(|marker| key.starts_with('$') && slips(marker))
}

/// Equality in which 5 is 5.0, and large integers are still exact.
pub fn same_scalar(a: &Value, b: &Value) -> bool {
    // An integer that is made a float is rounded, so the float is made an integer.
    let whole = |value: &Value| {
        let float = value.as_f64().filter(|it| it.fract() == 0.0)?;
        Some(value.as_number()?.as_i128().unwrap_or(float as i128))
    };
    a == b || (a.is_f64() != b.is_f64() && whole(a).is_some() && whole(a) == whole(b))
}

impl ExpectedValue {
    /// Reads what a task's `expect` has for the arguments of a call.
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
            ("$any_of", Value::Array(options)) if !options.is_empty() => {
                Ok(Self::AnyOf(all(options)?))
            }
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

    /// The form that [`ExpectedValue::read`] reads.
    pub fn to_json(&self) -> Value {
        let all = |wants: &[Self]| wants.iter().map(Self::to_json).collect::<Value>();
        match self {
            Self::Any => json!({"$any": true}),
            Self::Is(value) => value.clone(),
            Self::Like(text) => json!({"$like": text}),
            Self::AnyOf(options) => json!({"$any_of": all(options)}),
            Self::Optional(inner) => json!({"$optional": inner.to_json()}),
            Self::Object(fields) => {
                let object = fields
                    .iter()
                    .map(|(name, matcher)| (name.clone(), matcher.to_json()))
                    .collect();
                if fields.iter().any(|(name, _)| marker(name).is_some()) {
                    json!({"$fields": object})
                } else {
                    object
                }
            }
            Self::Array {
                items,
                ordered: true,
            } => all(items),
            Self::Array {
                items,
                ordered: false,
            } => json!({"$any_order": all(items)}),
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
        if options.len() == 1 {
            options.remove(0)
        } else {
            Self::AnyOf(options)
        }
    }

    /// The alternatives, none of which is itself a choice.
    pub fn options(&self) -> Vec<&Self> {
        match self {
            Self::AnyOf(options) => options.iter().flat_map(Self::options).collect(),
            Self::Optional(inner) => inner.options(),
            _ => vec![self],
        }
    }

    /// Whether a field with this value may be left out.
    pub fn is_optional(&self) -> bool {
        match self {
            Self::AnyOf(options) => options.iter().any(Self::is_optional),
            _ => matches!(self, Self::Optional(_)),
        }
    }

    /// An object's fields; none for anything else.
    pub fn fields(&self) -> &[(String, Self)] {
        if let Self::Object(fields) = self {
            fields
        } else {
            &[]
        }
    }

    /// What is expected under one key of an object.
    pub fn field(&self, name: &str) -> &Self {
        let found = self.fields().iter().find(|(known, _)| known == name);
        if *self == Self::Any {
            self
        } else {
            found.map_or(&NOTHING, |(_, matcher)| matcher)
        }
    }

    /// An acceptable value that tries to fit a JSON Schema; `None` where none is wanted.
    pub fn example(&self, schema: &Value) -> Option<Value> {
        self.variant(schema, 0)
    }

    /// Variant 0 has first choices and only the fields needed. Later ones have every field, and go
    /// through the choices.
    pub fn variant(&self, schema: &Value, number: usize) -> Option<Value> {
        self.variant_for(Schema::of(schema).as_value(), number)
    }

    pub(crate) fn example_for(&self, node: Node) -> Option<Value> {
        self.variant_for(node, 0)
    }

    pub(crate) fn variant_for(&self, node: Node, number: usize) -> Option<Value> {
        match self {
            Self::Any => Some(node.example()),
            Self::Is(value) => Some(match self.predicate() {
                Some(predicate) => predicate.example(node),
                None => value.clone(),
            }),
            Self::Like(text) => Some(json!(text)),
            Self::AnyOf(_) | Self::Optional(_) => self
                .options()
                .into_iter()
                .cycle()
                .nth(number)?
                .variant_for(node, number),
            Self::Object(fields) => {
                let node = self.branch(node, number);
                let is_written = |name: &str, field: &Self| {
                    number > 0 || !field.is_optional() || node.requires(name)
                };
                let written = fields
                    .iter()
                    .filter(|(name, field)| is_written(name, field));
                let entry = |(name, field): &(String, Self)| {
                    Some((name.clone(), field.variant_for(node.at_key(name), number)?))
                };
                Some(written.filter_map(entry).collect())
            }
            Self::Array { items, .. } => {
                let node = self.branch(node, number);
                let item =
                    |(index, item): (usize, &Self)| item.variant_for(node.at_index(index), number);
                Some(items.iter().enumerate().filter_map(item).collect())
            }
        }
    }

    /// Just this value, in which no key is a marker.
    pub(crate) fn literal(value: &Value) -> Self {
        match value {
            Value::Array(items) => Self::Array {
                items: items.iter().map(Self::literal).collect(),
                ordered: true,
            },
            Value::Object(entries) => {
                let field = |(name, value): (&String, _)| (name.clone(), Self::literal(value));
                Self::Object(entries.iter().map(field).collect())
            }
            scalar => Self::Is(scalar.clone()),
        }
    }

    /// Lets each field that is left out be written with its default, which means the same.
    pub(crate) fn allow_defaults(&mut self, node: Node) {
        let branch = match self {
            Self::Object(_) | Self::Array { .. } => self.branch(node, 0),
            _ => node,
        };
        match self {
            Self::Any | Self::Is(_) | Self::Like(_) => {}
            Self::Optional(inner) => inner.allow_defaults(node),
            Self::AnyOf(options) => {
                for option in options {
                    option.allow_defaults(node);
                }
            }
            Self::Array { items, .. } => {
                for (index, item) in items.iter_mut().enumerate() {
                    item.allow_defaults(branch.at_index(index));
                }
            }
            Self::Object(fields) => Self::allow_default_fields(fields, branch),
        }
    }

    fn allow_default_fields(fields: &mut Vec<(String, Self)>, object: Node) {
        for (name, field) in fields.iter_mut() {
            field.allow_defaults(object.at_key(name));
        }
        for (name, node) in object.fields() {
            let Some(default) = node.default().filter(|it| !it.is_null()) else {
                continue;
            };
            let default = Self::Optional(Self::literal(default).into());
            match fields.iter_mut().find(|(known, _)| known == name) {
                None => fields.push((name.into(), default)),
                Some((_, field)) if field.is_optional() => {
                    *field = Self::AnyOf(vec![field.clone(), default]);
                }
                Some(_) => {}
            }
        }
    }

    /// The branch of a union that this value is of, going by an example that heeds no schema.
    fn branch<'a>(&self, node: Node<'a>, number: usize) -> Node<'a> {
        if node.branches().len() == 1 {
            return node;
        }
        self.variant_for(Schema::any(), number)
            .map_or(node, |rough| node.choose(&rough))
    }
}
