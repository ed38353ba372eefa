//! Where a finding is.

use edgeval_models::schema::Path;
use serde_json::Value;

use super::{Blame, Case, Class, Finding};

/// A place in a call's arguments. The two paths differ where the model wrote items out of order.
#[derive(Clone, Default)]
pub struct Location {
    /// Where the value belongs.
    pub at: Path,
    /// Where it was written.
    written: Path,
}

impl From<Path> for Location {
    fn from(path: Path) -> Self {
        Self {
            written: path.clone(),
            at: path,
        }
    }
}

impl Location {
    pub fn root() -> Self {
        Self::default()
    }

    pub fn key(&self, name: &str) -> Self {
        Self {
            at: self.at.key(name),
            written: self.written.key(name),
        }
    }

    /// The item that belongs at `index`, and was written at `written`.
    pub fn item(&self, index: usize, written: usize) -> Self {
        Self {
            at: self.at.index(index),
            written: self.written.index(written),
        }
    }

    /// A finding here, in a call that is yet to be named.
    pub fn finding(
        &self,
        class: Class,
        detail: impl Into<String>,
        written: Option<&Value>,
    ) -> Finding {
        let case = Case {
            at: self.at.to_string(),
            written: written.cloned(),
            pointer: written.map(|_| self.written.pointer()),
            ..Case::default()
        };
        Finding {
            call: None,
            tool: String::new(),
            class,
            path: self.at.generalized().to_string(),
            depth: self.at.depth(),
            detail: detail.into(),
            blame: if class == Class::Truncated {
                Blame::Limit
            } else {
                Blame::Model
            },
            case,
        }
    }
}
