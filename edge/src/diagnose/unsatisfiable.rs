//! Expected calls that their own tool's schema would refuse.

use edgeval_models::chat::Tool;
use edgeval_models::schema::{Path, Step};

use super::arguments;
use super::grounding::Context;
use crate::types::{Class, ExpectedValue, Finding};

/// How many of an expectation's alternatives are tried.
const VARIANTS: usize = 8;

/// A place at which an example is only one of the values allowed, so that its faults prove nothing.
struct Wildcard {
    path: Path,
    /// Whether even its type is free.
    is_any: bool,
}

fn add_wildcards(matcher: &ExpectedValue, path: &Path, wildcards: &mut Vec<Wildcard>) {
    for option in matcher.options() {
        let is_loose = matches!(option, ExpectedValue::Any | ExpectedValue::Like(_));
        match option {
            _ if is_loose || option.predicate().is_some() => wildcards.push(Wildcard {
                path: path.clone(),
                is_any: *option == ExpectedValue::Any,
            }),
            ExpectedValue::Object(fields) => {
                for (name, field) in fields {
                    add_wildcards(field, &path.key(name), wildcards);
                }
            }
            ExpectedValue::Array { items, .. } => {
                for item in items {
                    add_wildcards(item, &path.then(Step::AnyIndex), wildcards);
                }
            }
            _ => {}
        }
    }
}

/// What is wrong with a call that `matcher` accepts, if the schema finds fault with one.
pub fn conflict(tool: &Tool, matcher: &ExpectedValue) -> Option<Finding> {
    let schema = tool.schema();
    let mut wildcards = Vec::new();
    add_wildcards(matcher, &Path::root(), &mut wildcards);
    let is_certain = |finding: &Finding| {
        let path = Path::parse(&finding.path);
        let excuses = |it: &Wildcard| {
            path.is_within(&it.path) && (it.is_any || finding.class == Class::Constraint)
        };
        finding.class != Class::Ungrounded
            && !finding.is_wrong_format()
            && !wildcards.iter().any(excuses)
    };
    let mut examples: Vec<_> = (0..VARIANTS)
        .filter_map(|number| matcher.variant_for(schema.root(), number))
        .collect();
    examples.dedup();
    let findings = |example| arguments::check(&schema, None, example, &Context::default()).findings;
    examples.iter().flat_map(findings).find(is_certain)
}
