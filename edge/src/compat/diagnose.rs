//! `edgeval::diagnose` as it was released.

use edgeval_models::schema::Path;
use serde_json::Value;

pub use crate::analysis::{
    FindingKind as Kind, KindCounts as Spread, NestingCounts as Split, Rates,
};
use crate::types::Location;
pub use crate::types::{
    Attempt, Blame, Case, Class, ClassFamily as Family, Diagnosis, ExpectedCalls as Expected,
    ExpectedValue as Want, Finding, Outline, Ratio as Share, same_scalar,
};

/// A place in a call's arguments, as text.
#[derive(Clone, Debug)]
pub struct Place {
    pub at: String,
    pub path: String,
    depth: usize,
    pub pointer: String,
}

/// Whether `path` is `outer`, or lies inside it.
pub fn within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

impl Place {
    fn new(at: &Path, pointer: String) -> Self {
        Self {
            at: at.to_string(),
            path: at.generalized().to_string(),
            depth: at.depth(),
            pointer,
        }
    }

    pub fn root() -> Self {
        Self::new(&Path::root(), String::new())
    }

    /// The place that a JSON pointer names in `value`.
    pub fn of(pointer: &str, value: &Value) -> Self {
        let at = Path::from_pointer(pointer, value);
        Self::new(&at, at.pointer())
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn key(&self, name: &str) -> Self {
        Self::new(
            &Path::parse(&self.at).key(name),
            self.pointer.clone() + &Path::root().key(name).pointer(),
        )
    }

    /// The item that belongs at `index`, and was written at `written`.
    pub fn item(&self, index: usize, written: usize) -> Self {
        Self::new(
            &Path::parse(&self.at).index(index),
            format!("{}/{written}", self.pointer),
        )
    }

    pub fn finding(
        &self,
        class: Class,
        detail: impl Into<String>,
        written: Option<&Value>,
    ) -> Finding {
        let mut finding = Location::from(Path::parse(&self.at)).finding(class, detail, written);
        finding.case.pointer = written.map(|_| self.pointer.clone());
        finding
    }
}

/// The tool's schema with its references inlined, or as it is where that is too large.
pub fn plain_schema(tool: &edgeval_models::chat::Tool) -> Value {
    crate::exchange::inspect::plain_parameters(tool)
}

/// The schema of the object that a field holds, alone or in a list.
pub fn held(schema: &Value) -> &Value {
    if schema["type"] == "array" {
        &schema["items"]
    } else {
        schema
    }
}

pub fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

pub fn required(schema: &Value) -> impl Iterator<Item = &str> {
    edgeval_models::json::items(&schema["required"]).filter_map(Value::as_str)
}
