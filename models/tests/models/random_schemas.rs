//! Schemas of every shape that a rewrite meets, and values for them, made without the code under
//! test.

use edgeval_models::random::Random;
use serde_json::{Map, Value, json};

/// Few, and such that lifted names collide with each other and with their neighbours.
const NAMES: [&str; 8] = ["a", "b", "a_b", "b_a", "a__b", "title", "type", "é.x"];

pub struct Maker {
    random: Random,
    definitions: Map<String, Value>,
}

impl Maker {
    pub fn new(seed: u64) -> Self {
        Self {
            random: Random::new(seed),
            definitions: Map::new(),
        }
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.random.below(count) == 0
    }

    fn name(&mut self) -> &'static str {
        NAMES[self.random.below(NAMES.len())]
    }

    fn object(&mut self, depth: usize) -> Value {
        let mut properties = Map::new();
        for _ in 0..[0, 1, 1, 1, 2, 2, 3, 4][self.random.below(8)] {
            properties.insert(self.name().into(), self.field(depth));
        }
        let required: Vec<&String> = properties.keys().filter(|_| self.one_in(2)).collect();
        let mut object = json!({"type": "object", "properties": properties, "required": required});
        match self.random.below(12) {
            0..4 => object["additionalProperties"] = json!(false),
            4 => object["additionalProperties"] = json!({"type": "integer"}),
            5 => object["minProperties"] = json!(1),
            _ => {}
        }
        object
    }

    fn tagged(&mut self, tag: &str, depth: usize) -> Value {
        let mut object = self.object(depth);
        object["properties"]["kind"] = json!({"const": tag});
        object["required"]
            .as_array_mut()
            .unwrap()
            .push(json!("kind"));
        object
    }

    fn field(&mut self, depth: usize) -> Value {
        let deeper = depth.saturating_sub(1);
        let mut field = match self.random.below(if depth == 0 { 4 } else { 16 }) {
            0 => json!({"type": "string"}),
            1 => json!({"type": "integer", "minimum": 0}),
            2 => json!({"enum": ["x", "y"]}),
            3 => json!({"type": ["boolean", "null"]}),
            4 => json!({"type": "array", "items": self.field(deeper)}),
            5 => json!({"type": "object", "additionalProperties": self.field(deeper)}),
            6 => json!({"anyOf": [self.object(deeper), self.object(deeper)]}),
            7 => json!({"oneOf": [self.tagged("p", deeper), self.tagged("q", deeper)]}),
            8 | 9 => json!({"anyOf": [self.field(deeper), {"type": "null"}]}),
            10 => {
                let definition = self.object(deeper);
                let name = format!("D{}", self.definitions.len());
                self.definitions.insert(name.clone(), definition);
                json!({"$ref": format!("#/$defs/{name}")})
            }
            12 => json!({"anyOf": [self.field(deeper), {"type": "string"}]}),
            11 if self.one_in(3) => json!({"type": "array", "items": {"$ref": "#"}}),
            _ => self.object(deeper),
        };
        if self.one_in(3) {
            field["title"] = json!("Noise");
        }
        field
    }

    pub fn schema(&mut self) -> Value {
        let mut schema = self.object(3);
        schema["$defs"] = std::mem::take(&mut self.definitions).into();
        schema
    }

    /// A value that usually fits.
    pub fn value(&mut self, schema: &Value, root: &Value, depth: usize) -> Value {
        if let Some(reference) = schema["$ref"].as_str() {
            return self.value(root.pointer(&reference[1..]).unwrap(), root, depth + 1);
        }
        if let Some(branches) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
            let branch = self.random.pick(branches).unwrap();
            return self.value(branch, root, depth);
        }
        if let Some(choices) = schema["enum"].as_array() {
            return self.random.pick(choices).unwrap().clone();
        }
        match schema["type"].as_str() {
            _ if schema["const"].is_string() => schema["const"].clone(),
            Some("string") => json!(format!("s{}", self.random.below(1000))),
            Some("integer") => json!(self.random.below(1000)),
            Some("null") => Value::Null,
            Some("array") => {
                let count = if depth > 6 { 0 } else { self.random.below(3) };
                let item = |_| self.value(&schema["items"], root, depth + 1);
                (0..count).map(item).collect()
            }
            Some(_) => self.entries(schema, root, depth + 1).into(),
            None => [json!(true), json!(false), Value::Null][self.random.below(3)].clone(),
        }
    }

    fn entries(&mut self, schema: &Value, root: &Value, depth: usize) -> Map<String, Value> {
        let mut entries = Map::new();
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let required = schema["required"].as_array().unwrap();
            if required.contains(&json!(name)) || !self.one_in(3) {
                entries.insert(name.clone(), self.value(field, root, depth));
            }
        }
        if schema["additionalProperties"].is_object() && self.one_in(2) {
            let value = self.value(&schema["additionalProperties"], root, depth);
            entries.insert("other".into(), value);
        }
        entries
    }

    /// Makes one change somewhere in a value, of a kind that models make.
    pub fn spoil(&mut self, value: &mut Value) {
        let mut parts: Vec<&mut Value> = match value {
            Value::Array(items) => items.iter_mut().collect(),
            Value::Object(entries) => entries.values_mut().collect(),
            _ => Vec::new(),
        };
        if !parts.is_empty() && !self.one_in(3) {
            let at = self.random.below(parts.len());
            return self.spoil(parts[at]);
        }
        match (self.random.below(7), &mut *value) {
            (0 | 1, Value::Object(entries)) if !entries.is_empty() => {
                let key = entries.keys().nth(self.random.below(entries.len()));
                entries.shift_remove(&key.unwrap().clone());
            }
            (2, Value::Object(entries)) => drop(entries.insert(self.name().into(), json!(-1))),
            (3, _) => *value = Value::Null,
            (4, _) => *value = json!({self.name(): value.take()}),
            (5, _) => *value = json!(value.to_string()),
            _ => *value = json!(-1.5),
        }
    }
}
