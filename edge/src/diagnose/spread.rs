//! One call's content spread over several, as when a model makes a call for each item of a list.

use edgeval_models::chat::Tool;
use serde_json::Value;

use super::arguments::{self, Checked};
use super::grounding::Context;
use crate::types::{Class, ExpectedValue, Location};

/// Adds what `more` has to `whole`, if they agree in all else. Gives the place of a list that grew.
fn merge(whole: &mut Value, more: &Value, place: &Location, grown: &mut Location) -> Option<()> {
    match (whole, more) {
        (whole, more) if whole == more => {}
        (Value::Array(items), Value::Array(more)) => {
            items.extend(more.iter().cloned());
            *grown = place.clone();
        }
        (Value::Object(entries), Value::Object(more)) => {
            for (name, value) in more {
                merge(
                    entries.entry(name).or_insert_with(|| value.clone()),
                    value,
                    &place.key(name),
                    grown,
                )?;
            }
        }
        _ => return None,
    }
    Some(())
}

/// A result for each call, if together they come closer to what is wanted than any does alone.
/// The first is mended into the whole, and the others into null.
pub fn check(
    tool: &Tool,
    matcher: &ExpectedValue,
    calls: &[Value],
    context: &Context,
) -> Option<Vec<Checked>> {
    let schema = tool.schema();
    let mut parts: Vec<Checked> = calls
        .iter()
        .map(|call| arguments::check(&schema, None, call, context))
        .collect();
    let mut whole = parts.first()?.mended.clone();
    let mut grown = Location::root();
    for part in parts[1..].iter() {
        merge(&mut whole, &part.mended, &Location::root(), &mut grown)?;
    }
    let distance = matcher.distance(&whole);
    if parts
        .iter()
        .any(|part| matcher.distance(&part.mended) <= distance)
    {
        return None;
    }
    for Checked {
        findings, mended, ..
    } in &mut parts
    {
        findings.retain(|finding| finding.class.is_misfiling());
        if findings
            .iter()
            .all(|finding| finding.class != Class::Flattened)
        {
            findings.push(grown.finding(Class::Flattened, "is spread over several calls", None));
        }
        *mended = Value::Null;
    }
    let mut together = arguments::check(&schema, Some(matcher), &whole, context);
    together.forget_moved(&calls[0]);
    parts[0].findings.append(&mut together.findings);
    parts[0].mended = together.mended;
    Some(parts)
}
