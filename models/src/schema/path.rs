//! A place in a call's arguments.

use std::fmt::{self, Write};

use serde_json::Value;

use crate::json::pointer_step;

/// One step down into a value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Step {
    /// A field of an object: `.to`, or `["a.b"]` where the key could be misread.
    Key(String),
    /// One item of an array: `[1]`.
    Index(usize),
    /// Every item of an array: `[*]`.
    AnyIndex,
    /// Every key of a map: `.*`.
    AnyKey,
}

/// A list of steps from the arguments as a whole, written like `$.legs[1].to`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Path(Vec<Step>);

impl Step {
    /// Whether `other` is this step, or one of those that it stands for.
    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::AnyIndex, Self::Index(_)) | (Self::AnyKey, Self::Key(_)) => true,
            _ => self == other,
        }
    }

    /// The step that `text` starts with, and the rest of the text.
    fn parse(text: &str) -> Option<(Self, &str)> {
        if let Some(text) = text.strip_prefix('.') {
            let end = text.find(['.', '[']).unwrap_or(text.len());
            let (key, rest) = text.split_at(end);
            let step = if key == "*" {
                Self::AnyKey
            } else {
                Self::Key(key.into())
            };
            return Some((step, rest));
        }
        let text = text.strip_prefix('[')?;
        if text.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
            let key = strings.next()?.ok()?;
            let rest = text[strings.byte_offset()..].strip_prefix(']')?;
            return Some((Self::Key(key), rest));
        }
        let (index, rest) = text.split_once(']')?;
        let step = if index == "*" {
            Self::AnyIndex
        } else {
            Self::Index(index.parse().ok()?)
        };
        Some((step, rest))
    }
}

impl Path {
    /// The arguments as a whole, `$`.
    pub fn root() -> Self {
        Self::default()
    }

    /// Reads what [`Display`](fmt::Display) wrote.
    ///
    /// Older stores have keys that were never quoted. What cannot be read as steps is taken for a
    /// part of the last key.
    pub fn parse(text: &str) -> Self {
        let mut steps = Vec::new();
        let mut rest = text.strip_prefix('$').unwrap_or(text);
        while let Some((step, after)) = Step::parse(rest) {
            steps.push(step);
            rest = after;
        }
        match steps.last_mut() {
            Some(Step::Key(key)) => key.push_str(rest),
            _ if rest.is_empty() => {}
            _ => steps.push(Step::Key(rest.into())),
        }
        Self(steps)
    }

    /// The path that a JSON pointer names in `value`, which tells an index from a key of digits.
    pub fn from_pointer(pointer: &str, mut value: &Value) -> Self {
        let mut steps = Vec::new();
        for token in pointer.split('/').skip(1) {
            let token = token.replace("~1", "/").replace("~0", "~");
            match token.parse::<usize>() {
                Ok(index) if value.is_array() => {
                    value = &value[index];
                    steps.push(Step::Index(index));
                }
                _ => {
                    value = &value[&token];
                    steps.push(Step::Key(token));
                }
            }
        }
        Self(steps)
    }

    /// The same place as a JSON pointer, like `/legs/1/to`.
    pub fn pointer(&self) -> String {
        let token = |step: &Step| match step {
            Step::Key(key) => format!("/{}", pointer_step(key)),
            Step::Index(index) => format!("/{index}"),
            Step::AnyIndex | Step::AnyKey => "/*".into(),
        };
        self.0.iter().map(token).collect()
    }

    /// The steps, outermost first.
    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    /// This path, one step further.
    pub fn then(&self, step: Step) -> Self {
        let mut longer = self.clone();
        longer.0.push(step);
        longer
    }

    /// The path of a field of this object.
    pub fn key(&self, name: &str) -> Self {
        self.then(Step::Key(name.into()))
    }

    /// The path of an item of this array.
    pub fn index(&self, index: usize) -> Self {
        self.then(Step::Index(index))
    }

    /// The object or array that holds this place.
    pub fn parent(&self) -> Option<Self> {
        let (_, steps) = self.0.split_last()?;
        Some(Self(steps.to_vec()))
    }

    /// The same path for every item: `$.legs[1].to` becomes `$.legs[*].to`.
    pub fn generalized(&self) -> Self {
        let generalize = |step: &Step| match step {
            Step::Index(_) => Step::AnyIndex,
            other => other.clone(),
        };
        self.0.iter().map(generalize).collect()
    }

    /// How many keys the path has. An array adds no depth.
    pub fn depth(&self) -> usize {
        self.0
            .iter()
            .filter(|step| matches!(step, Step::Key(_) | Step::AnyKey))
            .count()
    }

    /// Whether this is `outer`, or lies inside it.
    pub fn is_within(&self, outer: &Self) -> bool {
        let mut pairs = outer.0.iter().zip(&self.0);
        outer.0.len() <= self.0.len() && pairs.all(|(outer, own)| outer.covers(own))
    }

    /// The part of `value` at this path.
    pub fn get<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(value, |value, step| match step {
            Step::Key(key) => value.get(key),
            Step::Index(index) => value.get(index),
            Step::AnyIndex | Step::AnyKey => None,
        })
    }
}

impl FromIterator<Step> for Path {
    fn from_iter<I: IntoIterator<Item = Step>>(steps: I) -> Self {
        Self(steps.into_iter().collect())
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Key(key) if key == "*" || key.contains(['.', '[']) => {
                write!(f, "[{}]", Value::from(&**key))
            }
            Self::Key(key) => write!(f, ".{key}"),
            Self::Index(index) => write!(f, "[{index}]"),
            Self::AnyIndex => f.write_str("[*]"),
            Self::AnyKey => f.write_str(".*"),
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_char('$')?;
        self.0.iter().try_for_each(|step| step.fmt(f))
    }
}
