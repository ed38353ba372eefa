//! Random tools with a right call each. The path of every value is spelled out here, by no code of
//! the product's.

use edgeval_models::random::Random;
use serde_json::{Map, Value, json};

pub enum Shape {
    Integer,
    Id,
    Text,
    /// The constant that tells a union's branch from the others.
    Tag(String),
    Object(Vec<(String, Shape)>),
    List(Box<Shape>),
    Tuple(Vec<Shape>),
    Map(Box<Shape>),
    Union(Vec<Shape>),
    Nullable(Box<Shape>),
    Reference(Box<Shape>),
}

/// Where a value is.
#[derive(Clone)]
pub struct Address {
    pub pointer: String,
    pub path: String,
    pub depth: usize,
    /// The kinds of schema that lead here.
    pub through: Vec<&'static str>,
}

impl Address {
    pub fn root() -> Self {
        Self {
            pointer: String::new(),
            path: "$".into(),
            depth: 0,
            through: Vec::new(),
        }
    }

    pub fn key(&self, name: &str) -> Self {
        let step = if name.contains('.') {
            format!("[\"{name}\"]")
        } else {
            format!(".{name}")
        };
        let pointer = format!("{}/{name}", self.pointer);
        Self {
            pointer,
            path: format!("{}{step}", self.path),
            depth: self.depth + 1,
            ..self.clone()
        }
    }

    fn item(&self, index: usize) -> Self {
        Self {
            pointer: format!("{}/{index}", self.pointer),
            path: format!("{}[*]", self.path),
            ..self.clone()
        }
    }

    fn via(mut self, kind: &'static str) -> Self {
        self.through.push(kind);
        self
    }
}

/// Makes schemas and values in which no name or value comes twice.
pub struct Maker {
    pub random: Random,
    made: u64,
    definitions: Map<String, Value>,
}

impl Maker {
    pub fn new(seed: u64) -> Self {
        Self {
            random: Random::new(seed),
            made: 0,
            definitions: Map::new(),
        }
    }

    fn number(&mut self) -> u64 {
        self.made += 1;
        self.made + 1
    }

    fn word(&mut self) -> String {
        self.number()
            .to_string()
            .bytes()
            .map(|digit| char::from(digit - b'0' + b'k'))
            .collect()
    }

    fn name(&mut self) -> String {
        if self.random.below(8) == 0 {
            format!("a.{}", self.word())
        } else {
            self.word()
        }
    }

    fn fields(&mut self, depth: usize) -> Vec<(String, Shape)> {
        (0..2 + self.random.below(3))
            .map(|_| (self.name(), self.field(depth)))
            .collect()
    }

    pub fn object(&mut self, depth: usize) -> Shape {
        Shape::Object(self.fields(depth))
    }

    fn field(&mut self, depth: usize) -> Shape {
        match self.random.below(if depth < 4 { 12 } else { 6 }) {
            0 => Shape::Integer,
            1 => Shape::Id,
            2 => Shape::List(Shape::Text.into()),
            3 | 4 => Shape::Text,
            5 => Shape::Map(Shape::Text.into()),
            6 => self.record(depth + 1),
            7 => Shape::Nullable(self.record(depth + 1).into()),
            8 => Shape::Tuple(vec![Shape::Integer, self.record(depth + 1)]),
            9 => Shape::Map(self.record(depth + 2).into()),
            _ => Shape::List(self.record(depth + 1).into()),
        }
    }

    /// An object, or a union of them, in place or by reference.
    fn record(&mut self, depth: usize) -> Shape {
        let shape = if self.random.below(3) == 0 {
            self.union(depth)
        } else {
            self.object(depth)
        };
        if self.random.below(2) == 0 {
            Shape::Reference(shape.into())
        } else {
            shape
        }
    }

    fn union(&mut self, depth: usize) -> Shape {
        let tag = self.word();
        let is_tagged = self.random.below(3) > 0;
        let branch = |_| {
            let mut fields = self.fields(depth + 1);
            if is_tagged {
                fields.insert(0, (tag.clone(), Shape::Tag(self.word())));
            }
            Shape::Reference(Shape::Object(fields).into())
        };
        Shape::Union((0..3).map(branch).collect())
    }

    pub fn parameters(&mut self, shape: &Shape) -> Value {
        let mut schema = self.schema(shape);
        schema["$defs"] = std::mem::take(&mut self.definitions).into();
        schema
    }

    /// Where dialects differ, it takes one at random.
    fn schema(&mut self, shape: &Shape) -> Value {
        let is_old_style = self.random.below(2) == 0;
        match shape {
            Shape::Integer => {
                json!({
                    "type": if is_old_style { "INTEGER" } else { "integer" },
                    "maximum": 1_000_000,
                })
            }
            Shape::Id => {
                json!({"type": if is_old_style { "str" } else { "string" }, "description": "An id"})
            }
            Shape::Text => json!({"type": "string", "maxLength": 20}),
            Shape::Tag(value) if is_old_style => json!({"enum": [value]}),
            Shape::Tag(value) => json!({"const": value}),
            Shape::Object(fields) => {
                let properties: Map<_, _> = fields
                    .iter()
                    .map(|(name, it)| (name.clone(), self.schema(it)))
                    .collect();
                json!({
                    "type": "object",
                    "required": Vec::from_iter(properties.keys()),
                    "properties": properties,
                })
            }
            Shape::List(item) => json!({"type": "array", "items": self.schema(item)}),
            Shape::Tuple(items) => {
                json!({
                    "type": "array",
                    if is_old_style { "items" } else { "prefixItems" }: self.schemas(items),
                })
            }
            Shape::Map(values) => {
                json!({"type": "object", "additionalProperties": self.schema(values)})
            }
            Shape::Union(branches) => {
                json!({if is_old_style { "oneOf" } else { "anyOf" }: self.schemas(branches)})
            }
            Shape::Nullable(inner) if is_old_style => {
                json!({"allOf": [self.schema(inner)], "nullable": true})
            }
            Shape::Nullable(inner) => json!({"anyOf": [self.schema(inner), {"type": "null"}]}),
            Shape::Reference(target) => {
                let name = self.word();
                let definition = self.schema(target);
                self.definitions.insert(name.clone(), definition);
                json!({"$ref": format!("#/$defs/{name}")})
            }
        }
    }

    fn schemas(&mut self, shapes: &[Shape]) -> Value {
        shapes.iter().map(|shape| self.schema(shape)).collect()
    }

    /// A right value. Each part of it is added to `parts`, with the shape that it has.
    pub fn value<'a>(
        &mut self,
        shape: &'a Shape,
        at: Address,
        parts: &mut Vec<(Address, &'a Shape)>,
    ) -> Value {
        let count = 1 + self.random.below(3);
        let value = match shape {
            Shape::Union(branches) => {
                return self.value(&branches[count - 1], at.via("union"), parts);
            }
            Shape::Nullable(inner) => return self.value(inner, at.via("nullable"), parts),
            Shape::Reference(target) => return self.value(target, at.via("reference"), parts),
            Shape::Tag(value) => return json!(value),
            Shape::Integer => json!(self.number()),
            Shape::Id | Shape::Text => json!(self.word()),
            Shape::Object(fields) => fields
                .iter()
                .map(|(name, field)| (name.clone(), self.value(field, at.key(name), parts)))
                .collect(),
            Shape::List(item) => (0..count)
                .map(|index| self.value(item, at.item(index), parts))
                .collect(),
            Shape::Tuple(items) => {
                let item = |(index, item)| self.value(item, at.item(index).via("tuple"), parts);
                items.iter().enumerate().map(item).collect()
            }
            Shape::Map(values) => {
                let entry = |_| {
                    let key = self.name();
                    let value = self.value(values, at.key(&key).via("map"), parts);
                    (key, value)
                };
                (0..count).map(entry).collect()
            }
        };
        parts.push((at, shape));
        value
    }
}
