//! OpenAPI's `discriminator`, in keywords that a validator and a template know.

use serde_json::{Value, json};

use super::keywords::{Keywords, UNIONS};
use crate::json::{items, target};

/// References and `allOf`s that are followed in search of a tag's field.
const MAX_PARTS: usize = 64;

/// Gives each branch of a union its own values of the tag, where only the discriminator has them.
pub(super) fn spell_out_tags(keywords: &mut Keywords, root: &Value) {
    let Some(discriminator) = keywords.get("discriminator").cloned() else {
        return;
    };
    let Some(tag) = discriminator["propertyName"].as_str() else {
        return;
    };
    for keyword in UNIONS {
        let branches = keywords.get_mut(keyword).and_then(Value::as_array_mut);
        for branch in branches.into_iter().flatten() {
            if let Some(values) = tag_values(&discriminator, branch)
                && is_narrowed_by(&values, branch, tag, root)
            {
                let tagged = json!({"properties": {tag: {"enum": values}}});
                *branch = json!({"allOf": [tagged, branch]});
            }
        }
    }
}

/// The values that name a branch: those of the mapping, or else the name of its definition.
fn tag_values(discriminator: &Value, branch: &Value) -> Option<Vec<Value>> {
    let reference = branch["$ref"].as_str()?;
    let name = reference.rsplit('/').next()?;
    let mapping = discriminator["mapping"].as_object().into_iter().flatten();
    let mut values: Vec<Value> = mapping
        .filter(|(_, target)| *target == reference || *target == name)
        .map(|(value, _)| json!(value))
        .collect();
    if values.is_empty() {
        values.push(json!(name));
    }
    Some(values)
}

/// Whether the branch has a tag field that allows these values and others too. Pydantic's has its
/// own constant already.
fn is_narrowed_by(values: &[Value], branch: &Value, tag: &str, root: &Value) -> bool {
    let allows_more = |field: &Value| match field["enum"].as_array() {
        Some(choices) => {
            choices.len() > values.len() && values.iter().all(|value| choices.contains(value))
        }
        None => field["const"].is_null() && field["anyOf"].is_null() && field["oneOf"].is_null(),
    };
    let declarations: Vec<&Value> = parts(branch, root)
        .filter_map(|part| part["properties"].get(tag))
        .flat_map(|field| parts(field, root))
        .collect();
    !declarations.is_empty() && declarations.into_iter().all(allows_more)
}

/// A schema, with all that its reference and its `allOf` lead to.
fn parts<'a>(schema: &'a Value, root: &'a Value) -> impl Iterator<Item = &'a Value> {
    let mut pending = vec![schema];
    let all = std::iter::from_fn(move || {
        let next = pending.pop()?;
        pending.extend(target(root, &next["$ref"]));
        pending.extend(items(&next["allOf"]));
        Some(next)
    });
    all.take(MAX_PARTS)
}
