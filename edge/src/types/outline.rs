//! The part of a tool's schema that is stored with each diagnosis, for the denominators of rates.

use std::collections::HashSet;

use edgeval_models::schema::{Path, Schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The paths that a schema declares.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    /// The depth of the deepest path. A tool is nested from 2 on.
    pub depth: usize,
    /// Each path once, depth first.
    pub paths: Vec<String>,
}

impl Outline {
    /// The outline of a tool's parameters.
    pub fn of(parameters: &Value) -> Self {
        let schema = Schema::of(parameters);
        let mut seen = HashSet::new();
        let mut paths: Vec<String> = schema
            .places()
            .iter()
            .map(|place| place.path.to_string())
            .collect();
        paths.retain(|path| seen.insert(path.clone()));
        Self {
            depth: schema.depth(),
            paths,
        }
    }

    /// The nearest declared path at or above this one.
    pub fn anchor<'a>(&'a self, path: &str) -> &'a str {
        if let Some(same) = self.paths.iter().find(|known| *known == path) {
            return same;
        }
        let path = Path::parse(path);
        let declared = self.paths.iter().map(|text| (Path::parse(text), text));
        let above = declared.filter(|(known, _)| path.is_within(known));
        above
            .max_by_key(|(known, _)| known.steps().len())
            .map_or("$", |(_, text)| text)
    }
}
