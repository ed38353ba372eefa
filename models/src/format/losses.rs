//! Finds what a template drops from a schema, by experiment: if taking a part out leaves the
//! prompt unchanged, the model never saw it. That holds for any revision of any template.

use serde_json::Value;

use crate::Result;
use crate::chat::{SchemaLoss, Tool};
use crate::json::{pointer_step, target};

/// Keywords that say nothing about which arguments are right.
const COSMETIC: [&str; 7] = ["title", "$schema", "$id", "$comment", "$defs", "definitions", "examples"];

struct Probe<'a> {
    tool: &'a Tool,
    render: &'a dyn Fn(&Tool) -> Result<String>,
    whole: String,
    losses: Vec<SchemaLoss>,
}

pub fn find(tool: &Tool, render: &dyn Fn(&Tool) -> Result<String>) -> Result<Vec<SchemaLoss>> {
    let mut probe = Probe { tool, render, whole: render(tool)?, losses: Vec::new() };
    probe.visit(&tool.parameters, "", "$");
    Ok(probe.losses)
}

impl Probe<'_> {
    /// Whether the prompt is the same after this change to the schema at `pointer`.
    fn unmoved_by(&self, pointer: &str, change: impl FnOnce(&mut serde_json::Map<String, Value>)) -> bool {
        let mut changed = self.tool.clone();
        changed.parameters.pointer_mut(pointer).and_then(Value::as_object_mut).map(change);
        (self.render)(&changed).is_ok_and(|prompt| prompt == self.whole)
    }

    fn lose(&mut self, path: &str, keyword: Option<&str>) {
        self.losses.push(SchemaLoss {
            tool: self.tool.name.clone(),
            path: path.to_owned(),
            keyword: keyword.map(str::to_owned),
        });
    }

    fn visit(&mut self, schema: &Value, pointer: &str, path: &str) {
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let says_nothing =
                COSMETIC.contains(&keyword.as_str()) || value == "" || value.as_array().is_some_and(Vec::is_empty);
            if let Some(properties) = value.as_object().filter(|_| keyword == "properties") {
                for (name, property) in properties {
                    self.visit_property(name, property, &format!("{pointer}/properties"), path);
                }
            } else if says_nothing || (keyword == "nullable" && value == false) {
                continue;
            } else if self.unmoved_by(pointer, |schema| drop(schema.shift_remove(keyword)))
                || self.dangles(keyword, value)
            {
                self.lose(path, Some(keyword));
            } else if keyword == "items" {
                self.visit(value, &format!("{pointer}/items"), &format!("{path}[*]"));
            }
        }
    }

    /// A template may print a reference whose target it has not been given.
    fn dangles(&self, keyword: &str, value: &Value) -> bool {
        keyword == "$ref" && target(&self.tool.parameters, value).is_none()
    }

    fn visit_property(&mut self, name: &str, property: &Value, properties: &str, parent: &str) {
        let path = format!("{parent}.{name}");
        // Replaced, not removed: removing a last property would also remove the braces around it.
        let other = serde_json::json!({"type": "boolean", "description": "\u{1}"});
        if self.unmoved_by(properties, |properties| properties[name] = other) {
            self.lose(&path, None);
        } else {
            self.visit(property, &format!("{properties}/{}", pointer_step(name)), &path);
        }
    }
}
