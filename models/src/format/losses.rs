//! Finds what a template drops from a schema, by experiment: if taking a part out leaves the
//! prompt unchanged, the model never saw it. That holds for any revision of any template.

use serde_json::{Value, json};

use crate::Result;
use crate::chat::{SchemaLoss, Tool};
use crate::json::{size, target};
use crate::schema::{Path, Step, children};

/// Keywords that say nothing about which arguments are right.
const COSMETIC: [&str; 7] = [
    "title",
    "$schema",
    "$id",
    "$comment",
    "$defs",
    "definitions",
    "examples",
];

/// A larger schema is tried a branch at a time, or the time would grow with the square of its size.
const MAX_WHOLE_BYTES: usize = 16 << 10;

struct Experiment<'a> {
    tool: &'a Tool,
    render: &'a dyn Fn(&Tool) -> Result<String>,
    /// The prompt with nothing changed; `None` for a schema that is tried a branch at a time.
    whole: Option<String>,
    losses: Vec<SchemaLoss>,
}

pub fn find(tool: &Tool, render: &dyn Fn(&Tool) -> Result<String>) -> Result<Vec<SchemaLoss>> {
    let whole = render(tool)?;
    let mut experiment = Experiment {
        tool,
        render,
        whole: (size(&tool.parameters) <= MAX_WHOLE_BYTES).then_some(whole),
        losses: Vec::new(),
    };
    experiment.visit(&tool.parameters, "", &Path::root());
    Ok(experiment.losses)
}

pub fn loss(tool: &Tool, path: &Path, keyword: Option<&str>) -> SchemaLoss {
    SchemaLoss {
        tool: tool.name.clone(),
        path: path.to_string(),
        keyword: keyword.map(str::to_owned),
    }
}

impl Experiment<'_> {
    /// Whether the prompt is the same after this change to the schema at `pointer`.
    fn is_unseen(&self, pointer: &str, change: impl FnOnce(&mut Value)) -> bool {
        let parameters = match self.whole {
            Some(_) => self.tool.parameters.clone(),
            None => branch(&self.tool.parameters, pointer),
        };
        let mut tool = Tool {
            name: self.tool.name.clone(),
            description: self.tool.description.clone(),
            parameters,
        };
        let before = self.whole.clone().or_else(|| (self.render)(&tool).ok());
        if let Some(schema) = tool.parameters.pointer_mut(pointer) {
            change(schema);
        }
        (self.render)(&tool).is_ok_and(|prompt| Some(prompt) == before)
    }

    fn is_keyword_lost(&self, pointer: &str, keyword: &str, value: &Value) -> bool {
        // A template may print a reference whose target it has not been given.
        let dangles = keyword == "$ref" && target(&self.tool.parameters, value).is_none();
        let remove = |schema: &mut Value| {
            if let Some(keywords) = schema.as_object_mut() {
                keywords.shift_remove(keyword);
            }
        };
        dangles || self.is_unseen(pointer, remove)
    }

    fn is_field_lost(&self, pointer: &str) -> bool {
        // Replaced, not removed: removing a last property would also remove the braces around it.
        self.is_unseen(pointer, |field| {
            *field = json!({"type": "boolean", "description": "\u{1}"})
        })
    }

    fn visit(&mut self, schema: &Value, pointer: &str, path: &Path) {
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            if says_nothing(keyword, value) {
                continue;
            }
            let lists_fields = keyword == "properties" && value.is_object();
            if !lists_fields && self.is_keyword_lost(pointer, keyword, value) {
                self.losses.push(loss(self.tool, path, Some(keyword)));
                continue;
            }
            for child in children(keyword, value) {
                let pointer = format!("{pointer}{}", child.pointer);
                let is_field = matches!(child.step, Step::Key(_));
                let path = path.then(child.step);
                if is_field && self.is_field_lost(&pointer) {
                    self.losses.push(loss(self.tool, &path, None));
                } else {
                    self.visit(child.schema, &pointer, &path);
                }
            }
        }
    }
}

fn says_nothing(keyword: &str, value: &Value) -> bool {
    COSMETIC.contains(&keyword)
        || value == ""
        || value.as_array().is_some_and(Vec::is_empty)
        || (keyword == "nullable" && value == false)
}

/// The schema with only the fields that lead to `pointer`, and with one field of each object under
/// it.
fn branch(schema: &Value, pointer: &str) -> Value {
    let (step, rest) = split_pointer(pointer);
    let rest_under = |key: &str| {
        if step.as_deref() == Some(key) {
            rest
        } else {
            ""
        }
    };
    let keywords = match schema {
        Value::Object(keywords) => keywords,
        Value::Array(parts) => {
            let part = |(at, part): (usize, _)| branch(part, rest_under(&at.to_string()));
            return parts.iter().enumerate().map(part).collect();
        }
        other => return other.clone(),
    };
    let (wanted, inside) = split_pointer(rest_under("properties"));
    let fields = schema["properties"].as_object();
    let kept = fields.and_then(|fields| match &wanted {
        Some(name) => fields.get_key_value(name),
        None => fields.iter().next(),
    });
    let pruned = |(keyword, value): (&String, &Value)| {
        let value = match (keyword.as_str(), kept) {
            ("$defs" | "definitions", _) => json!({}),
            ("properties", Some((name, field))) => json!({name: branch(field, inside)}),
            ("required", Some((name, _))) => json!([name]),
            _ => branch(value, rest_under(keyword)),
        };
        (keyword.clone(), value)
    };
    keywords.iter().map(pruned).collect()
}

/// The first key of a JSON pointer, and the pointer from there on.
fn split_pointer(pointer: &str) -> (Option<String>, &str) {
    let Some(steps) = pointer.strip_prefix('/') else {
        return (None, "");
    };
    let (first, rest) = steps.split_at(steps.find('/').unwrap_or(steps.len()));
    (Some(first.replace("~1", "/").replace("~0", "~")), rest)
}
