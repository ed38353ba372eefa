//! A schema in the form that a provider's constrained decoding demands.

use serde_json::{Map, Value, json};

use super::keywords::{Keywords, descendants, is_recursive, required, subschemas_mut};
use super::{Node, Path, Schema, standardize};
use crate::json::items;

/// The keywords whose subschemas say what may be written. The others only test it.
const DESCRIPTIVE: [&str; 9] = [
    "$defs",
    "additionalItems",
    "allOf",
    "anyOf",
    "definitions",
    "items",
    "oneOf",
    "prefixItems",
    "properties",
];

/// Anthropic refuses these, so the model gets them as words, as from Anthropic's own SDK.
pub(super) const TOLD_ONLY: [&str; 10] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "uniqueItems",
];

/// Beside [`DESCRIPTIVE`] and [`TOLD_ONLY`], the keywords that a strict mode knows. It refuses any
/// other, so those become words too.
const KNOWN: [&str; 10] = [
    "$ref",
    "$schema",
    "additionalProperties",
    "const",
    "description",
    "enum",
    "pattern",
    "required",
    "title",
    "type",
];
/// Anthropic also takes `uri`.
const FORMATS: [&str; 9] = [
    "date",
    "date-time",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "time",
    "uuid",
];

/// Anthropic's limits on one request: its strict tools, and their optional and their union fields.
pub(super) const ANTHROPIC_LIMITS: [usize; 3] = [20, 24, 16];

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// Every field is required, and null stands for one that is left out.
    OpenAi,
    Anthropic,
}

/// An object that lists its fields, and merely tolerates others, loses nothing when it is closed.
fn is_map(node: Node) -> bool {
    let has_fields = node.fields().next().is_some();
    node.map_values()
        .is_some_and(|values| !(has_fields && values.allows_everything()))
}

/// Whether closing each object where it is written would change what the schema means, or leave a
/// reference with no target.
fn is_scattered(schema: &Value) -> bool {
    descendants(schema).any(|part| {
        let reference = part["$ref"].as_str().unwrap_or("#");
        let name = ["#/$defs/", "#/definitions/"]
            .iter()
            .find_map(|prefix| reference.strip_prefix(prefix));
        let is_plain_reference = reference == "#" || name.is_some_and(|name| !name.contains('/'));

        let is_object = part["type"] == "object" || part["properties"].is_object();
        let others = ["$ref", "anyOf", "oneOf"].map(|keyword| part.get(keyword));
        let pieces = usize::from(is_object)
            + others.iter().flatten().count()
            + items(&part["allOf"]).count();
        !is_plain_reference || pieces > 1 || part["nullable"] == true
    })
}

/// The first map in a schema. Strict mode closes every object, so it cannot express one.
pub fn first_map(written: &Value) -> Option<Path> {
    let schema = Schema::of(written);
    let mut places = schema.places().into_iter();
    let map = places.find(|place| place.node.branches().into_iter().any(is_map));
    map.map(|place| place.path)
}

pub(super) fn is_foreign(keyword: &str, value: &Value, dialect: Dialect) -> bool {
    match keyword {
        "format" => {
            let is_known = FORMATS.iter().any(|format| value == format);
            !(is_known || (dialect == Dialect::Anthropic && value == "uri"))
        }
        "uniqueItems" => dialect == Dialect::OpenAi,
        "default" => false,
        _ => ![&DESCRIPTIVE[..], &TOLD_ONLY, &KNOWN]
            .concat()
            .contains(&keyword),
    }
}

/// The last schema revision at which strict mode began to send this schema otherwise.
pub fn revision(written: &Value, dialect: Dialect) -> u32 {
    let mut keywords = descendants(written).filter_map(Value::as_object).flatten();
    if keywords.any(|(keyword, value)| is_foreign(keyword, value, dialect)) {
        return 2;
    }
    u32::from(is_revised(written))
}

fn is_revised(written: &Value) -> bool {
    let changes_a_tuple = |part: &Value| {
        let mut items = ["prefixItems", "items"]
            .into_iter()
            .filter_map(|keyword| part[keyword].as_array())
            .flatten();
        items.any(|item| tightened(item, Dialect::Anthropic) != *item)
    };
    first_map(written).is_some()
        || descendants(written).any(changes_a_tuple)
        || is_scattered(written)
        || standardize(written) != *written
}

/// The schema for strict mode, or `None` where it has a map, of which no key could then be written.
pub fn tighten(written: &Value, dialect: Dialect) -> Option<Value> {
    if first_map(written).is_some() {
        return None;
    }
    let mut schema = standardize(written);
    if is_scattered(&schema) {
        schema = Schema::of(written).export();
    }
    Some(tightened(&schema, dialect))
}

/// What a strict schema takes of each of [`ANTHROPIC_LIMITS`].
pub(super) fn anthropic_cost(tight: &Value) -> [usize; 3] {
    let mut optional = 0;
    let mut unions = 0;
    for part in descendants(tight) {
        let fields = part["properties"].as_object().map_or(0, Map::len);
        optional += fields.saturating_sub(items(&part["required"]).count());
        unions += usize::from(part["anyOf"].is_array() || part["type"].is_array());
    }
    [1, optional, unions]
}

/// [`tighten`] for the tools of one request. Anthropic takes no recursion, and only so much in all.
pub fn tighten_all<'a>(
    schemas: impl IntoIterator<Item = &'a Value>,
    dialect: Dialect,
) -> Vec<Option<Value>> {
    let mut left = ANTHROPIC_LIMITS;
    let mut is_taken = |tight: &Value| {
        let mut references = descendants(tight).filter_map(|part| part["$ref"].as_str());
        let cost = anthropic_cost(tight);
        let fits = cost.iter().zip(left).all(|(cost, left)| *cost <= left);
        if !fits || references.any(|reference| is_recursive(tight, reference)) {
            return false;
        }
        left = [0, 1, 2].map(|limit| left[limit] - cost[limit]);
        true
    };
    let tight = schemas.into_iter().map(|schema| tighten(schema, dialect));
    tight
        .map(|tight| tight.filter(|it| dialect != Dialect::Anthropic || is_taken(it)))
        .collect()
}

fn tightened(schema: &Value, dialect: Dialect) -> Value {
    let Some(keywords) = schema.as_object() else {
        return schema.clone();
    };
    let mut tight = Keywords::new();
    let mut in_words = Keywords::new();
    for (keyword, value) in keywords {
        let mut value = value.clone();
        if DESCRIPTIVE.contains(&keyword.as_str()) {
            for subschema in subschemas_mut(keyword, &mut value) {
                *subschema = tightened(subschema, dialect);
            }
        }
        let is_bound = dialect == Dialect::Anthropic && TOLD_ONLY.contains(&keyword.as_str());
        if is_bound || keyword == "default" || is_foreign(keyword, &value, dialect) {
            in_words.insert(keyword.clone(), value);
        } else {
            tight.insert(keyword.replace("oneOf", "anyOf"), value);
        }
    }
    if !in_words.is_empty() {
        let description = format!(
            "{} {}",
            schema["description"].as_str().unwrap_or_default(),
            json!(in_words)
        );
        tight.insert("description".into(), description.trim().into());
    }
    if schema["type"] == "object" || schema["properties"].is_object() {
        close(&mut tight, dialect);
    }
    // OpenAI takes no keyword beside a reference, and Anthropic no list of types beside an enum.
    let has_siblings = tight.len() > 1 && !tight.contains_key("$defs");
    if has_siblings
        && dialect == Dialect::OpenAi
        && let Some(reference) = tight.shift_remove("$ref")
    {
        tight.insert("anyOf".into(), json!([{"$ref": reference}]));
    }
    if dialect == Dialect::Anthropic && schema["type"].is_array() && schema["enum"].is_array() {
        let branch = |name: &Value| {
            let is_of_type = |value: &&Value| (name == "null") == value.is_null();
            let values: Vec<&Value> = items(&schema["enum"]).filter(is_of_type).collect();
            json!({"type": name, "enum": values})
        };
        let branches = items(&schema["type"]).map(branch);
        let branches = branches.filter(|branch| branch["enum"] != json!([]));
        tight.retain(|keyword, _| keyword != "type" && keyword != "enum");
        tight.insert("anyOf".into(), branches.collect());
    }
    tight.into()
}

fn close(object: &mut Keywords, dialect: Dialect) {
    let mut properties = object
        .get("properties")
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default();
    if dialect == Dialect::OpenAi {
        for (name, property) in &mut properties {
            if required(object).all(|required| required != name) {
                *property = json!({"anyOf": [property, {"type": "null"}]});
            }
        }
        object.insert("required".into(), properties.keys().cloned().collect());
    }
    object.insert("properties".into(), properties.into());
    object.insert("additionalProperties".into(), false.into());
}

/// Takes out the nulls that [`Dialect::OpenAi`] made a model write for optional fields.
pub fn loosen(written: &Value, arguments: &mut Map<String, Value>) {
    if first_map(written).is_some() {
        return;
    }
    let mut whole = Value::Object(std::mem::take(arguments));
    drop_nulls(Schema::of(written).root(), &mut whole);
    if let Value::Object(entries) = whole {
        *arguments = entries;
    }
}

fn drop_nulls(node: Node, value: &mut Value) {
    let node = node.choose(value);
    match value {
        Value::Object(entries) if node.is_object() => {
            entries.retain(|key, value| !value.is_null() || node.requires(key));
            for (key, value) in entries {
                drop_nulls(node.at_key(key), value);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                drop_nulls(node.at_index(index), item);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_in_pieces_can_still_be_written_and_is_closed() {
        let with = |key: &str| {
            let properties = json!({key: {"type": "integer"}});
            json!({"type": "object", "properties": properties, "required": [key]})
        };
        let mut beside_a_union = with("a");
        beside_a_union["oneOf"] = json!([with("b"), with("c")]);
        let mut open = with("a");
        open["additionalProperties"] = true.into();
        let both = json!({"a": 1, "b": 2});
        let one = json!({"a": 1});
        let cases = [
            (json!({"allOf": [with("a"), with("b")]}), &both),
            (beside_a_union, &both),
            (json!({"$ref": "#/components/schemas/A"}), &one),
            (json!({"$ref": "#/properties/y/oneOf/0"}), &one),
            (
                json!({"allOf": [with("a")], "nullable": true}),
                &Value::Null,
            ),
            (open, &one),
        ];
        for (x, right) in cases {
            let schema = json!({
                "type": "object",
                "properties": {"x": x, "y": {"oneOf": [with("a"), with("b")]}},
                "required": ["x", "y"],
                "components": {"schemas": {"A": with("a")}},
            });
            for dialect in [Dialect::OpenAi, Dialect::Anthropic] {
                let tight = tighten(&schema, dialect).unwrap();
                let fits = |x: &Value| jsonschema::is_valid(&tight, &json!({"x": x, "y": one}));
                assert!(fits(right), "{tight}");
                assert!(!fits(&json!({"a": 1, "z": 2})), "{tight}");
            }
        }
    }

    #[test]
    fn a_call_written_for_the_tight_schema_fits_the_tool_once_loosened() {
        let leg = json!({
            "type": "object",
            "required": ["to", "via"],
            "properties": {
                "to": {"type": "string"},
                "via": {"type": ["string", "null"]},
                "seats": {"type": "integer", "minimum": 1},
            },
        });
        let schema = json!({
            "type": "object",
            "$defs": {"leg": leg},
            "required": ["legs"],
            "properties": {
                "legs": {"type": "array", "items": {"$ref": "#/$defs/leg"}},
                "note": {"type": "string"},
            },
        });
        let mut written = json!({
            "legs": [{"to": "a", "via": null, "seats": null}, {"to": "b", "via": "c", "seats": 2}],
            "note": null,
        });
        let meant =
            json!({"legs": [{"to": "a", "via": null}, {"to": "b", "via": "c", "seats": 2}]});
        let tight = tighten(&schema, Dialect::OpenAi).unwrap();
        assert!(jsonschema::is_valid(&tight, &written) && !jsonschema::is_valid(&tight, &meant));
        loosen(&schema, written.as_object_mut().unwrap());
        assert_eq!(written, meant);

        let tight = tighten(&schema, Dialect::Anthropic).unwrap();
        assert!(
            jsonschema::is_valid(&tight, &meant)
                && !jsonschema::is_valid(&tight, &json!({"legs": [], "other": 1}))
        );
        assert_eq!(
            tight["$defs"]["leg"]["properties"]["seats"],
            json!({"type": "integer", "description": "{\"minimum\":1}"})
        );
    }
}
