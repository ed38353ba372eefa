//! Checks a value against a schema, with one validator that is compiled once.
//!
//! Asked why a value fits no branch, the validator would explain every branch, which takes
//! exponential time and memory where a union recurs. So each union is wrapped in an `if` that only
//! says yes or no, and the one branch that the value was meant as is then explained alone.

use std::collections::HashSet;

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind as ErrorKind;
use serde_json::{Map, Value, json};

use super::definitions::{Definitions, referred};
use super::keywords::{Keywords, UNIONS, rewrite_all};
use super::{Node, Path, Schema, formats, union};
use crate::json::items;
use crate::{Error, Result};

/// The key of the constant by which a failed union is known.
const UNION_MARKER: &str = "x-edgeval-union";

/// One way in which a value breaks its schema.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Violation {
    /// The value at fault, or where a missing one belongs.
    pub path: Path,
    /// What sort of fault it is.
    pub kind: ViolationKind,
    /// The keyword that it breaks.
    pub keyword: String,
}

/// The sorts of [`Violation`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum ViolationKind {
    /// A required key is absent.
    Missing,
    /// A key is not allowed.
    UnknownKey,
    /// The value is of no allowed type.
    WrongType,
    /// Any other keyword is broken.
    Constraint,
}

pub(super) struct Validator {
    compiled: jsonschema::Validator,
    unions: Vec<Union>,
}

struct Union {
    keyword: &'static str,
    /// The numbers of their definitions.
    branches: Vec<usize>,
}

/// What the validator is given, to check a value against one definition.
fn wrapped(definition: usize, value: &Value) -> Value {
    Value::Object(Map::from_iter([(definition.to_string(), value.clone())]))
}

/// Where an error is, in the value that was wrapped.
fn path_of(error: &ValidationError, wrapped: &Value, start: &Path) -> Path {
    let inner = Path::from_pointer(error.instance_path().as_str(), wrapped);
    start
        .steps()
        .iter()
        .chain(inner.steps().iter().skip(1))
        .cloned()
        .collect()
}

impl Validator {
    pub fn compile(definitions: &Definitions, checks_formats: bool) -> Result<Self> {
        let mut unions = Vec::new();
        let mut properties = Map::new();
        for (number, definition) in definitions.list.iter().enumerate() {
            let mut definition = definition.clone();
            rewrite_all(&mut definition, &mut |keywords| {
                keywords.retain(|keyword, value| keyword != "format" || is_checked_format(value));
                wrap_unions(keywords, &mut unions)
            });
            properties.insert(number.to_string(), definition);
        }
        let compiled = jsonschema::options()
            .with_draft(definitions.draft)
            .should_validate_formats(checks_formats)
            .with_format("time", formats::is_time)
            .build(&json!({"properties": properties}))
            .map_err(|error| Error::Input(error.to_string()))?;
        Ok(Self { compiled, unions })
    }

    pub fn accepts(&self, definition: usize, value: &Value) -> bool {
        self.compiled.is_valid(&wrapped(definition, value))
    }

    /// The number of the union that this error stands for.
    fn failed_union(&self, error: &ValidationError) -> Option<usize> {
        let ErrorKind::Constant { expected_value } = error.kind() else {
            return None;
        };
        let number = expected_value.get(UNION_MARKER)?.as_u64()? as usize;
        (number < self.unions.len()).then_some(number)
    }

    /// Whether a failed `oneOf` failed because several of its branches fit.
    fn fits_several(&self, union: &Union, value: &Value) -> bool {
        union.keyword == "oneOf"
            && union
                .branches
                .iter()
                .any(|&branch| self.accepts(branch, value))
    }

    fn describe(&self, error: &ValidationError) -> String {
        let Some(number) = self.failed_union(error) else {
            return error.to_string();
        };
        let union = &self.unions[number];
        let value = error.instance();
        let fault = if self.fits_several(union, value) {
            "valid under more than one"
        } else {
            "not valid under any"
        };
        format!(
            "{value} is {fault} of the schemas listed in the '{}' keyword",
            union.keyword
        )
    }
}

pub(super) fn is_checked_format(format: &Value) -> bool {
    format.as_str().and_then(formats::example).is_some()
}

fn wrap_unions(keywords: &mut Keywords, unions: &mut Vec<Union>) {
    for keyword in UNIONS {
        if !keywords.get(keyword).is_some_and(Value::is_array) {
            continue;
        }
        let branches = keywords.shift_remove(keyword).unwrap_or_default();
        let wrapper =
            json!({"if": {keyword: branches}, "else": {"const": {UNION_MARKER: unions.len()}}});
        if let Value::Array(parts) = keywords.entry("allOf").or_insert(json!([])) {
            parts.push(wrapper);
        }
        let branches = items(&branches)
            .filter_map(|branch| referred(&branch["$ref"]))
            .collect();
        unions.push(Union { keyword, branches });
    }
}

struct Explainer<'a> {
    schema: &'a Schema,
    validator: &'a Validator,
    limit: usize,
    violations: Vec<Violation>,
    /// The unions explained so far and where, since a union can be a branch of itself.
    explained: HashSet<(usize, Path)>,
}

impl Explainer<'_> {
    fn add(&mut self, path: Path, kind: ViolationKind, keyword: &str) {
        self.violations.push(Violation {
            path,
            kind,
            keyword: keyword.into(),
        });
    }

    /// Explains a value, which is at `start`, under one definition.
    fn explain(&mut self, definition: usize, value: &Value, start: &Path) {
        let wrapped = wrapped(definition, value);
        for error in self.validator.compiled.iter_errors(&wrapped) {
            if self.violations.len() >= self.limit {
                return;
            }
            let path = path_of(&error, &wrapped, start);
            if let Some(number) = self.validator.failed_union(&error) {
                self.explain_union(number, error.instance(), path);
                continue;
            }
            let keyword = error.kind().keyword();
            match error.kind() {
                ErrorKind::Required { property } => {
                    self.add(
                        path.key(property.as_str().unwrap_or_default()),
                        ViolationKind::Missing,
                        keyword,
                    );
                }
                ErrorKind::AdditionalProperties { unexpected }
                | ErrorKind::UnevaluatedProperties { unexpected } => {
                    for key in unexpected.iter().take(self.limit) {
                        self.add(path.key(key), ViolationKind::UnknownKey, keyword);
                    }
                }
                ErrorKind::Type { .. } => self.add(path, ViolationKind::WrongType, keyword),
                _ => self.add(path, ViolationKind::Constraint, keyword),
            }
        }
    }

    /// The definition of the branch that the value was meant as.
    fn meant_branch(&self, union: &Union, value: &Value) -> Option<usize> {
        let mut owners = Vec::new();
        let mut candidates: Vec<Node> = Vec::new();
        for branch in &union.branches {
            for node in self
                .schema
                .node(*self.schema.graph.written_branches.get(branch)?)
                .branches()
            {
                owners.push(*branch);
                candidates.push(node);
            }
        }
        union::closest(&candidates, value).map(|index| owners[index])
    }

    fn explain_union(&mut self, number: usize, value: &Value, path: Path) {
        if !self.explained.insert((number, path.clone())) {
            return;
        }
        let union = &self.validator.unions[number];
        let before = self.violations.len();
        if !self.validator.fits_several(union, value)
            && let Some(branch) = self.meant_branch(union, value)
        {
            self.explain(branch, value, &path);
        }
        let found = &self.violations[before..];
        if found.is_empty() {
            self.add(path, ViolationKind::Constraint, union.keyword);
        } else if found
            .iter()
            .any(|it| it.kind == ViolationKind::WrongType && it.path == path)
        {
            // Not even the closest branch has the value's type, so it is the union that it breaks.
            self.violations.truncate(before);
            self.add(path, ViolationKind::WrongType, union.keyword);
        }
    }
}

impl Schema {
    /// Whether the arguments are valid, but for their formats. An error is the schema's own, as
    /// from [`Schema::check`].
    pub fn accepts(&self, arguments: &Value) -> Result<bool> {
        // Formats may be all that tells the branches of a `oneOf` apart.
        Ok(self.validator()?.accepts(0, arguments)
            || self.validator_with_formats()?.accepts(0, arguments))
    }

    /// The first faults in the arguments, in words for the model that wrote them. A wrong format
    /// is none, since a task may ask for just that value.
    pub fn complaints(&self, arguments: &Value, limit: usize) -> Result<Vec<String>> {
        if self.accepts(arguments)? {
            return Ok(Vec::new());
        }
        let validator = self.validator()?;
        let wrapped = wrapped(0, arguments);
        let complaint = |error| {
            format!(
                "{}: {}",
                path_of(&error, &wrapped, &Path::root()),
                validator.describe(&error)
            )
        };
        Ok(validator
            .compiled
            .iter_errors(&wrapped)
            .take(limit)
            .map(complaint)
            .collect())
    }

    /// About `limit` of the faults in the arguments, wrong formats among them. Those in a union are
    /// of one branch.
    pub fn violations(&self, arguments: &Value, limit: usize) -> Result<Vec<Violation>> {
        let mut explainer = Explainer {
            schema: self,
            validator: self.validator_with_formats()?,
            limit,
            violations: Vec::new(),
            explained: HashSet::new(),
        };
        explainer.explain(0, arguments, &Path::root());
        Ok(explainer.violations)
    }
}
