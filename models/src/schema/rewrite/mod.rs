//! Other forms of a tool for a model to see, and the way back from its calls to the tool's own.
//!
//! Each pass changes the schema, and leaves a [`Mapping`] that says where the values went. A new
//! rewrite is a module with such a pass, and a line in [`PASSES`].

mod boxed;
mod clean;
mod flat;
mod mapping;
mod nullable;
mod shape;
mod unwrapped;
mod walker;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::mapping::Mapping;
use super::Path;
use crate::{Error, bad_input, suggest};

const AS_IS: &str = "as-is";
/// It changes no schema, and comes after every pass so that its call is in the final form.
const EXAMPLE: &str = "example";

/// A part of a tool that a rewrite had to leave as it is.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Obstacle {
    /// Its place in the original.
    pub path: Path,
    /// Why, such as "it is a list".
    pub reason: &'static str,
}

/// Changes an expanded schema in place, and notes what it had to leave.
type Pass = fn(&mut Value, &mut Vec<Obstacle>) -> Mapping;

/// In the order in which they are applied.
const PASSES: [(&str, Pass); 4] = [
    ("clean", clean::apply),
    ("unwrapped", unwrapped::apply),
    ("flat", flat::apply),
    ("boxed", boxed::apply),
];

fn all_names() -> impl Iterator<Item = &'static str> {
    PASSES.iter().map(|(name, _)| *name).chain([EXAMPLE])
}

/// A value of `--schema`: `as-is`, or rewrites joined by `+`, whose order makes no difference.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(into = "String", try_from = "String")]
pub struct Rewrite {
    /// A bit for each of [`all_names`].
    bits: u8,
}

impl Rewrite {
    /// Every combination, starting with `as-is`.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..1 << all_names().count()).map(|bits| Self { bits })
    }

    /// Whether it leaves every tool as it is.
    pub fn is_as_is(&self) -> bool {
        self.bits == 0
    }

    /// The rewrites that it combines.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let has_bit = move |(bit, _): &(usize, _)| self.bits >> bit & 1 == 1;
        all_names().enumerate().filter(has_bit).map(|(_, it)| it)
    }

    pub(crate) fn includes(self, name: &str) -> bool {
        self.names().any(|own| own == name)
    }

    pub(crate) fn has_example(self) -> bool {
        self.includes(EXAMPLE)
    }

    /// Its passes, in the order in which they are applied.
    pub(crate) fn passes(self) -> impl Iterator<Item = Pass> {
        let own = PASSES
            .into_iter()
            .filter(move |(name, _)| self.includes(name));
        own.map(|(_, pass)| pass)
    }
}

impl FromStr for Rewrite {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut bits = 0;
        for name in text.to_lowercase().split('+').map(str::trim) {
            match all_names().position(|known| known == name) {
                Some(bit) => bits |= 1 << bit,
                None if name == AS_IS => {}
                None => {
                    let hint = suggest(name, [AS_IS].into_iter().chain(all_names()));
                    return Err(bad_input!("there is no rewrite `{name}`; {hint}"));
                }
            }
        }
        Ok(Self { bits })
    }
}

impl fmt::Display for Rewrite {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_as_is() {
            return f.write_str(AS_IS);
        }
        f.write_str(&self.names().collect::<Vec<_>>().join("+"))
    }
}

impl From<Rewrite> for String {
    fn from(rewrite: Rewrite) -> Self {
        rewrite.to_string()
    }
}

impl TryFrom<String> for Rewrite {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}
