use edgeval_models::chat::{Message, Request, Tool};
use edgeval_models::schema::simplify_schema;
use serde_json::{Value, json};

use crate::rendering::{GEMMA4, prompter};

fn awkward() -> Tool {
    let parameters = json!({
        "type": "object",
        "properties": {
            "type": {"type": "string"},
            "who": {"$ref": "#/$defs/Person"},
            "legs": {"type": "array", "minItems": 1, "items": {"allOf": [{"$ref": "#/$defs/Leg"}]}},
            "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "title": "Note"},
            "either": {"anyOf": [{"type": "string"}, {"type": "integer"}]},
            "tree": {"type": "array", "items": {"$ref": "#/$defs/Node"}},
        },
        "$defs": {
            "Person": {
                "type": "object",
                "properties": {"age": {"type": "integer", "minimum": 0}},
                "required": ["age"],
            },
            "Leg": {
                "type": "object",
                "properties": {"description": {"type": "string"}, "class": {"enum": [1, 2]}},
            },
            "Node": {
                "type": "object",
                "properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/Node"}}},
            },
        },
    });
    Tool {
        name: "book".into(),
        description: String::new(),
        parameters,
    }
}

fn losses(template: &str) -> Option<Vec<String>> {
    let losses = prompter(template)?.schema_losses(&[awkward()]).unwrap();
    Some(
        losses
            .into_iter()
            .map(|loss| format!("{} {}", loss.path, loss.keyword.unwrap_or("whole".into())))
            .collect(),
    )
}

#[test]
fn losses_are_worked_out_from_the_template_in_hand() {
    let Some(newest) = losses(GEMMA4) else { return };
    assert_eq!(
        newest,
        [
            "$.who.age minimum",
            "$.legs minItems",
            "$.legs[*].class enum",
            "$.either anyOf",
            "$.tree[*].children[*] $ref"
        ]
    );
    let more_than_newest = |template| {
        losses(template)
            .unwrap()
            .into_iter()
            .filter(|loss| !newest.contains(loss))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        more_than_newest("gemma4-r2-2026-04-10-edge"),
        ["$.type whole", "$.legs[*].description whole"]
    );
    assert_eq!(
        more_than_newest("functiongemma-270m-it"),
        [
            "$.type whole",
            "$.legs[*].description whole",
            "$.note nullable"
        ]
    );
    for template in ["qwen3", "llama3.2", "gemma3", "smollm2-1.7b-instruct"] {
        assert_eq!(losses(template).unwrap(), [""; 0], "{template}");
    }
}

#[test]
fn gemma_is_shown_what_a_reference_points_to() {
    let Some(prompter) = prompter(GEMMA4) else {
        return;
    };
    let request = Request {
        messages: vec![Message::User {
            content: "?".into(),
        }],
        tools: vec![awkward()],
        ..Request::default()
    };
    let prompt = prompter.render(&request).unwrap().replace("<|\"|>", "'");
    assert!(
        prompt.contains("who:{properties:{age:{type:'INTEGER'}},required:['age'],type:'OBJECT'}"),
        "{prompt}"
    );
    assert!(
        prompt.contains("note:{nullable:true,type:'STRING'}"),
        "{prompt}"
    );
}

#[test]
fn simplifying_keeps_the_meaning() {
    let cases = [
        (
            json!({"type": ["string", "null"], "enum": ["a"]}),
            json!({"type": "string", "enum": ["a"], "nullable": true}),
        ),
        (
            json!({"oneOf": [{"const": "a"}, {"const": "b"}]}),
            json!({"type": "string", "enum": ["a", "b"]}),
        ),
        (
            json!({"type": "object", "additionalProperties": false}),
            json!({"type": "object", "additionalProperties": false, "properties": {}}),
        ),
        (
            json!({"type": ["string", "integer"]}),
            json!({"type": ["string", "integer"]}),
        ),
        (
            json!({
                "allOf": [
                    {"properties": {"a": {}}, "required": ["a"]},
                    {"properties": {"b": {}}, "required": ["b"]},
                ],
            }),
            json!({"type": "object", "properties": {"a": {}, "b": {}}, "required": ["a", "b"]}),
        ),
    ];
    for (schema, expected) in cases {
        assert_eq!(
            simplify_schema(&json!({"properties": {"x": schema}})).unwrap(),
            json!({"type": "object", "properties": {"x": expected}})
        );
    }
}

#[test]
fn references_that_multiply_are_refused() {
    let level = |n: usize| {
        (
            format!("d{n}"),
            json!({
                "properties": {
                    "a": {"$ref": format!("#/$defs/d{}", n + 1)},
                    "b": {"$ref": format!("#/$defs/d{}", n + 1)},
                },
            }),
        )
    };
    let schema = json!({"$ref": "#/$defs/d0", "$defs": (0..20).map(level).collect::<Value>()});
    assert!(
        simplify_schema(&schema)
            .unwrap_err()
            .to_string()
            .contains("limit")
    );
}
