//! What the validator finds against a call, as findings.

use edgeval_models::schema::{Schema, Violation, ViolationKind};
use serde_json::Value;

use crate::types::{Class, Finding, Location, MAX_FINDINGS};

/// Everything in `arguments` that breaks the schema, the most basic first. Nothing breaks a schema
/// that is not valid.
pub fn violations(schema: &Schema, arguments: &Value) -> Vec<Finding> {
    let violations = schema
        .violations(arguments, MAX_FINDINGS)
        .unwrap_or_default();
    let mut findings: Vec<Finding> = violations
        .into_iter()
        .map(|violation| finding(violation, arguments))
        .collect();
    findings.sort_by_key(|finding| finding.class);
    findings
}

fn finding(
    Violation {
        path,
        kind,
        keyword,
        ..
    }: Violation,
    arguments: &Value,
) -> Finding {
    let written = path.get(arguments);
    let location = Location::from(path);
    let mut finding = match kind {
        ViolationKind::Missing => location.finding(Class::Missing, "is missing", None),
        ViolationKind::UnknownKey => {
            location.finding(Class::UnknownField, "is not in the schema", written)
        }
        ViolationKind::WrongType => location.finding(
            Class::WrongType,
            format!("is wrongly {}", noun(written)),
            written,
        ),
        _ => location.finding(Class::Constraint, format!("breaks `{keyword}`"), written),
    };
    finding.case.keyword = Some(keyword);
    finding
}

fn noun(value: Option<&Value>) -> &'static str {
    match value {
        None | Some(Value::Null) => "null",
        Some(Value::Bool(_)) => "a boolean",
        Some(Value::Number(_)) => "a number",
        Some(Value::String(_)) => "a string",
        Some(Value::Array(_)) => "an array",
        Some(Value::Object(_)) => "an object",
    }
}
