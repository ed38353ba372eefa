//! What a provider's strict mode would refuse in a schema that is sent as it is written.

use serde_json::Value;

use super::keywords::{UNIONS, children, subschemas};
use super::strict::{self, ANTHROPIC_LIMITS, Dialect, TOLD_ONLY};
use super::{Path, Schema};
use crate::json::items;

/// OpenAI's limit on the nesting of objects.
const OPENAI_MAX_DEPTH: usize = 10;

/// One thing that one provider's strict mode does not take.
#[derive(Debug)]
#[non_exhaustive]
pub struct StrictRefusal {
    /// The prefix in `PROVIDER:MODEL`.
    pub provider: &'static str,
    /// Where it is.
    pub path: Path,
    /// What it is, such as "the keyword `oneOf`".
    pub what: String,
}

struct Finder {
    provider: &'static str,
    dialect: Dialect,
    found: Vec<StrictRefusal>,
}

impl Finder {
    fn add(&mut self, path: &Path, what: impl Into<String>) {
        let what = what.into();
        let is_new = |known: &StrictRefusal| known.path != *path || known.what != what;
        if self.found.iter().all(is_new) {
            self.found.push(StrictRefusal {
                provider: self.provider,
                path: path.clone(),
                what,
            });
        }
    }

    fn is_refused(&self, keyword: &str, value: &Value) -> bool {
        let by_dialect = match self.dialect {
            Dialect::OpenAi => keyword == "allOf",
            Dialect::Anthropic => TOLD_ONLY.contains(&keyword),
        };
        by_dialect || keyword == "oneOf" || strict::is_foreign(keyword, value, self.dialect)
    }

    fn check_object(&mut self, object: &Value, path: &Path) {
        let fields = object["properties"].as_object();
        if object["additionalProperties"] != false {
            self.add(path, "an object without `additionalProperties: false`");
        }
        let is_optional = |name: &&String| items(&object["required"]).all(|it| it != *name);
        let optional = fields
            .into_iter()
            .flat_map(|it| it.keys())
            .find(is_optional);
        if self.dialect == Dialect::OpenAi && optional.is_some() {
            self.add(path, "fields that are not in `required`");
        }
    }

    fn visit(&mut self, schema: &Value, path: &Path) {
        if schema["type"] == "object" || schema["properties"].is_object() {
            self.check_object(schema, path);
        }
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            match keyword.as_str() {
                "$ref" if self.dialect == Dialect::Anthropic => self.add(path, "recursion"),
                "format" if self.is_refused(keyword, value) => {
                    self.add(path, format!("the format {value}"));
                }
                _ if self.is_refused(keyword, value) => {
                    self.add(path, format!("the keyword `{keyword}`"));
                }
                _ => {}
            }
            for child in children(keyword, value) {
                self.visit(child.schema, &path.then(child.step));
            }
            if keyword == "allOf" || UNIONS.contains(&keyword.as_str()) {
                for branch in subschemas(keyword, value) {
                    self.visit(branch, path);
                }
            }
        }
    }

    fn check_whole(&mut self, schema: &Schema, expanded: &Value) {
        let root = Path::root();
        if UNIONS.iter().any(|keyword| expanded.get(keyword).is_some()) {
            self.add(&root, "a union at the top");
        }
        if let Some(map) = strict::first_map(&schema.written) {
            self.add(&map, "a map, whose keys are free");
        }
        let [_, optional, unions] = strict::anthropic_cost(expanded);
        let [_, max_optional, max_unions] = ANTHROPIC_LIMITS;
        match self.dialect {
            Dialect::OpenAi if schema.depth() > OPENAI_MAX_DEPTH => {
                self.add(&root, format!("over {OPENAI_MAX_DEPTH} levels"));
            }
            Dialect::Anthropic if optional > max_optional || unions > max_unions => {
                let what = format!("over {max_optional} optional fields or {max_unions} unions");
                self.add(&root, what);
            }
            _ => {}
        }
    }
}

impl Schema {
    /// What OpenAI's and Anthropic's strict modes would refuse.
    pub fn strict_refusals(&self) -> Vec<StrictRefusal> {
        let expanded = self.expanded();
        let mut all = Vec::new();
        for (provider, dialect) in [
            ("openai", Dialect::OpenAi),
            ("anthropic", Dialect::Anthropic),
        ] {
            let mut finder = Finder {
                provider,
                dialect,
                found: Vec::new(),
            };
            finder.check_whole(self, &expanded);
            finder.visit(&expanded, &Path::root());
            all.extend(finder.found);
        }
        all
    }
}
