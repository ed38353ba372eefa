//! The same content, laid out in each shape.

use std::iter::once;

use serde_json::{Map, Value, json};

use super::content::{Column, Content, text_schema};

/// From the baseline to the deepest.
pub const SHAPES: [&str; 5] = ["flat", "object", "array", "depth3", "depth4"];

/// A schema, and the right value for it.
pub struct Part {
    pub schema: Value,
    pub value: Option<Value>,
    required: bool,
}

type Fields = Vec<(String, Part)>;

fn object(fields: impl IntoIterator<Item = (String, Part)>) -> Part {
    let mut properties = Map::new();
    let mut required = Vec::new();
    let mut value = Map::new();
    for (name, part) in fields {
        if part.required {
            required.push(name.clone());
        }
        if let Some(own) = part.value {
            value.insert(name.clone(), own);
        }
        properties.insert(name, part.schema);
    }
    let mut schema = json!({"type": "object"});
    schema["properties"] = properties.into();
    schema["required"] = required.into();
    Part {
        schema,
        value: Some(value.into()),
        required: true,
    }
}

fn array(items: Vec<Part>) -> Part {
    let schema = json!({"type": "array", "items": items[0].schema});
    Part {
        schema,
        value: Some(items.into_iter().filter_map(|item| item.value).collect()),
        required: true,
    }
}

/// The tool's parameters.
pub fn lay_out(content: &Content, shape: &str) -> Part {
    let domain = content.domain;
    let items = 0..content.items;
    let fields = |item: usize| {
        let part = |it: &Column| Part {
            schema: it.schema.clone(),
            value: it.values[item].clone(),
            required: it.required,
        };
        content
            .columns
            .iter()
            .map(|column| (column.field.name.clone(), part(column)))
            .collect::<Fields>()
    };
    // Without an array, only their names can tell several items apart.
    let numbered = |name: &str, item: usize| {
        if content.items == 1 {
            name.to_owned()
        } else {
            format!("{name}_{}", item + 1)
        }
    };
    let grouped = |item: usize| {
        let mut rest = fields(item);
        let pair = object(rest.drain(..2));
        object(once((domain.group.clone(), pair)).chain(rest))
    };
    let body: Fields = match shape {
        "flat" => items
            .flat_map(|item| {
                fields(item)
                    .into_iter()
                    .map(move |(name, part)| (numbered(&name, item), part))
            })
            .collect(),
        "object" => items
            .map(|item| (numbered(&domain.item, item), object(fields(item))))
            .collect(),
        "depth4" => vec![(domain.list.clone(), array(items.map(grouped).collect()))],
        _ => vec![(
            domain.list.clone(),
            array(items.map(|item| object(fields(item))).collect()),
        )],
    };
    let header = Part {
        schema: text_schema(&domain.header),
        value: Some(json!(content.header)),
        required: true,
    };
    let whole = object(once((domain.header.name.clone(), header)).chain(body));
    if shape.starts_with("depth") {
        object(vec![(domain.wrapper.clone(), whole)])
    } else {
        whole
    }
}
