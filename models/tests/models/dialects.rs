//! `Schema`, on each dialect, and against the jsonschema crate on generated schemas.

use edgeval_models::random::Random;
use edgeval_models::schema::{Schema, simplify_schema};
use serde_json::{Value, json};

/// Whether a tool with this one parameter takes the value.
fn accepts(parameter: &Value, value: &Value) -> bool {
    let schema = Schema::of(&json!({"type": "object", "properties": {"x": parameter}}));
    assert_eq!(schema.unchecked_patterns(), [""; 0]);
    schema.accepts(&json!({"x": value})).unwrap()
}

#[test]
fn each_dialect_keeps_its_meaning() {
    let cases = [
        // Gemini
        (json!({"type": "STRING"}), json!("a"), json!(1)),
        (
            json!({"type": "ARRAY", "items": {"type": "INTEGER"}, "maxItems": "1"}),
            json!([1]),
            json!([1, 2]),
        ),
        (
            json!({"type": "INTEGER", "enum": ["101"]}),
            json!(101),
            json!(102),
        ),
        (
            json!({"any_of": [{"type": "ARRAY", "max_items": 1}]}),
            json!([1]),
            json!([1, 2]),
        ),
        // Python
        (
            json!({"type": "Dict[str, List[int]]"}),
            json!({"a": [1]}),
            json!({"a": ["1"]}),
        ),
        (json!({"type": "List[Stop]"}), json!([{}]), json!({})),
        (json!({"type": "float"}), json!(0.5), json!("0.5")),
        (json!({"type": "str"}), json!("a"), json!(1)),
        (json!({"type": "dict"}), json!({"a": 1}), json!([])),
        (json!({"type": "List[int]"}), json!([1]), json!(["1"])),
        (json!({"type": "Optional[int]"}), json!(null), json!("1")),
        // OpenAPI 3.0
        (
            json!({"type": "string", "enum": ["a"], "nullable": true}),
            json!(null),
            json!("b"),
        ),
        (
            json!({"type": "string", "nullable": false}),
            json!("a"),
            json!(null),
        ),
        (
            json!({"allOf": [{"type": "integer"}], "nullable": true}),
            json!(null),
            json!("a"),
        ),
        (
            json!({"type": "number", "minimum": 0, "exclusiveMinimum": true}),
            json!(0.1),
            json!(0),
        ),
        (
            json!({"type": "number", "maximum": 5, "exclusiveMaximum": false}),
            json!(5),
            json!(6),
        ),
        // Zod
        (
            json!({"type": "array", "items": [{"type": "string"}], "additionalItems": false}),
            json!(["a"]),
            json!(["a", 1]),
        ),
        (
            json!({"items": [{"type": "string"}, {"$ref": "#/properties/x/items/0"}]}),
            json!(["a", "b"]),
            json!(["a", 1]),
        ),
    ];
    for (parameter, right, wrong) in cases {
        assert!(accepts(&parameter, &right), "{parameter} refuses {right}");
        assert!(!accepts(&parameter, &wrong), "{parameter} takes {wrong}");
    }
}

#[test]
fn a_discriminator_decides_the_branch_and_its_values_are_shown() {
    let reference = |name: &str| json!({"$ref": format!("#/components/schemas/{name}")});
    let pet_with = |key: &str| {
        let own = json!({"type": "object", "properties": {key: {"type": "integer"}}});
        json!({"allOf": [reference("Pet"), own]})
    };
    let pet = json!({"type": "object", "properties": {"kind": {"type": "string"}}});
    let written = json!({
        "properties": {
            "x": {
                "oneOf": [reference("Cat"), reference("Dog")],
                "discriminator": {"propertyName": "kind", "mapping": {"cat": "Cat"}},
            },
        },
        "components": {"schemas": {"Pet": pet, "Cat": pet_with("lives"), "Dog": pet_with("tricks")}},
    });
    let accepts = |pet: Value| Schema::of(&written).accepts(&json!({"x": pet})).unwrap();
    assert!(accepts(json!({"kind": "cat", "lives": 9})));
    assert!(accepts(json!({"kind": "Dog", "tricks": 2})));
    assert!(!accepts(json!({"kind": "cat", "lives": "9"})));
    assert!(!accepts(json!({"kind": "bird"})));
    assert_eq!(
        simplify_schema(&written).unwrap()["properties"]["x"]["properties"]["kind"],
        json!({"type": "string", "enum": ["cat", "Dog"]})
    );
}

#[test]
fn zods_undefined_hides_no_type_from_a_template() {
    let optional = json!({"anyOf": [{"not": {}}, {"type": "string"}]});
    let written = json!({"properties": {"x": {"anyOf": [optional, {"type": "null"}]}}});
    assert_eq!(
        simplify_schema(&written).unwrap()["properties"]["x"],
        json!({"type": "string", "nullable": true})
    );
}

#[test]
fn a_field_that_is_named_like_a_keyword_is_left_alone() {
    let parameter = json!({
        "type": "object",
        "properties": {"type": {"const": {"type": "STRING"}}, "nullable": {"type": "boolean"}},
    });
    assert!(accepts(&parameter, &json!({"type": {"type": "STRING"}})));
    assert!(!accepts(&parameter, &json!({"type": {"type": "string"}})));
    assert!(!accepts(&parameter, &json!({"nullable": 1})));
}

/// The verdicts are those of `new RegExp(pattern).test(text)` in Node.js.
#[test]
fn a_pattern_means_what_it_does_in_javascript() {
    let cases = [
        (r"^[\w-.]+$", "plan-2.txt", "a/b"),
        (r"^[+-\d]+$", "+-1", ","),
        (r"^a\_b\-c\@$", "a_b-c@", "a_b-c"),
        (r"^{\d{2}}$", "{12}", "12"),
        (r"^a[^]b$", "a\nb", "ab"),
        (r"^[[a]\]$", "[]", "b]"),
        (r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$", "-1.5", "-"),
        (r"\bis\b", "it is", "this"),
    ];
    for (pattern, right, wrong) in cases {
        let parameter = json!({"type": "string", "pattern": pattern});
        assert!(accepts(&parameter, &json!(right)), "{pattern}: {right}");
        assert!(!accepts(&parameter, &json!(wrong)), "{pattern}: {wrong}");
    }
}

#[test]
fn depth_sees_through_references_unions_maps_and_tuples() {
    let text = json!({"type": "string"});
    let object = json!({"type": "object", "properties": {"a": text}});
    let cases = [
        (json!({"type": "array", "items": text}), 1),
        (json!({"type": "array", "prefixItems": [text, text]}), 1),
        (json!({"type": "array", "prefixItems": [text, object]}), 2),
        (json!({"type": "array", "items": [text, object]}), 2),
        (json!({"anyOf": [text, object, {"type": "null"}]}), 2),
        (json!({"type": "object", "additionalProperties": text}), 2),
        (json!({"type": "object", "additionalProperties": object}), 3),
        (json!({"allOf": [{"$ref": "#/$defs/object"}]}), 2),
        (json!({"$ref": "#/$defs/tree"}), 3),
    ];
    let tree = json!({"type": "object", "properties": {"child": {"$ref": "#/$defs/tree"}}});
    for (parameter, depth) in cases {
        let schema = json!({
            "properties": {"x": parameter},
            "$defs": {"object": object, "tree": tree},
        });
        assert_eq!(Schema::of(&schema).depth(), depth, "{parameter}");
    }
}

const KEYS: [&str; 3] = ["a", "b", "a.b"];

fn any_schema(random: &mut Random, depth: usize) -> Value {
    let kind = random.below(if depth == 0 { 5 } else { 13 });
    let key = KEYS[random.below(KEYS.len())];
    let mut inner = || any_schema(random, depth - 1);
    match kind {
        0 => json!({"type": "integer", "minimum": 1}),
        1 => json!({"type": ["string", "null"]}),
        2 => json!({"const": key}),
        3 => json!({"enum": [0, "a", null]}),
        4 => json!({}),
        5 => json!({"type": "array", "items": inner()}),
        6 => json!({"type": "array", "prefixItems": [inner(), inner()]}),
        7 => json!({"properties": {"a": inner(), key: inner()}, "required": [key]}),
        8 => json!({"type": "object", "additionalProperties": inner()}),
        9 => json!({"anyOf": [inner(), inner()]}),
        10 => json!({"oneOf": [inner(), inner()]}),
        11 => json!({"allOf": [inner(), {"not": inner()}]}),
        _ => json!({"type": "object", "properties": {key: {"$ref": "#/$defs/shared"}}}),
    }
}

fn any_value(random: &mut Random, depth: usize) -> Value {
    let kind = random.below(if depth == 0 { 3 } else { 7 });
    let key = KEYS[random.below(KEYS.len())];
    let number = random.below(2);
    let mut inner = || any_value(random, depth - 1);
    match kind {
        0 => json!(number),
        1 => json!(key),
        2 => Value::Null,
        3 => json!([inner()]),
        4 => json!([inner(), inner()]),
        5 => json!({key: inner()}),
        _ => json!({"a": inner(), key: inner()}),
    }
}

#[test]
fn a_value_has_a_violation_just_where_the_plain_validator_refuses_it() {
    let mut random = Random::new(14);
    let mut valid = 0;
    let mut invalid = 0;
    for _ in 0..400 {
        let written = json!({
            "properties": {"x": any_schema(&mut random, 3)},
            "$defs": {"shared": any_schema(&mut random, 2)},
        });
        let plain = jsonschema::validator_for(&written).unwrap();
        let schema = Schema::of(&written);
        for _ in 0..40 {
            let value = json!({"x": any_value(&mut random, 3)});
            let is_valid = plain.is_valid(&value);
            let case = format!("{value} under {written}");
            assert_eq!(schema.accepts(&value).unwrap(), is_valid, "{case}");
            let violations = schema.violations(&value, 100).unwrap();
            assert_eq!(violations.is_empty(), is_valid, "{case}");
            for violation in violations {
                let holder = violation.path.parent().unwrap();
                assert!(holder.get(&value).is_some(), "{violation:?}: {case}");
            }
            if is_valid {
                valid += 1;
            } else {
                invalid += 1;
            }
        }
    }
    assert!(valid > 4000 && invalid > 4000, "{valid} and {invalid}");
}
