//! Whether a mistake follows from a part of the schema that the model was never shown.

use edgeval_models::chat::{SchemaLoss, Tool};
use edgeval_models::schema::{Path, Step};

use crate::types::{ClassFamily, Finding};

/// Whether the model would have needed this lost part of the tool's schema to avoid the mistake.
pub fn follows_from(finding: &Finding, loss: &SchemaLoss, tool: &Tool) -> bool {
    if loss.tool != finding.tool
        || !matches!(
            finding.class.family(),
            ClassFamily::Shape | ClassFamily::Value
        )
    {
        return false;
    }
    let path = Path::parse(&finding.path);
    let lost_at = Path::parse(&loss.path);
    let broken = match finding.case.keyword.as_deref() {
        // The templates are shown a constant as an enum of one.
        Some("const") => Some("enum"),
        other => other,
    };
    let is_lost_place =
        |path: &Path| path.is_within(&lost_at) && path.steps().len() == lost_at.steps().len();
    match loss.keyword.as_deref() {
        None | Some("$ref" | "anyOf" | "oneOf" | "allOf") => path.is_within(&lost_at),
        Some("items" | "prefixItems") => path.is_within(&lost_at.then(Step::AnyIndex)),
        Some("required") => {
            broken == Some("required") && path.parent().is_some_and(|parent| is_lost_place(&parent))
        }
        Some("dependentRequired") if broken == Some("required") => is_lost_place(&path),
        Some("additionalProperties" | "patternProperties")
            if is_in_map_value(&path, &lost_at, tool) =>
        {
            finding.class.family() == ClassFamily::Shape
        }
        lost => is_lost_place(&path) && lost == broken,
    }
}

/// Whether `path` is under a free key of the map at `map`, and the schema says what belongs there.
fn is_in_map_value(path: &Path, map: &Path, tool: &Tool) -> bool {
    let Some(Step::Key(key)) = path.steps().get(map.steps().len()) else {
        return false;
    };
    let schema = tool.schema();
    let places = schema
        .places()
        .into_iter()
        .filter(|place| place.path == *map);
    let mut objects = places.flat_map(|place| place.node.branches());
    path.is_within(map)
        && objects.any(|object| {
            let is_described = object
                .map_values()
                .is_some_and(|values| !values.allows_everything());
            is_described && object.field(key).is_none()
        })
}
