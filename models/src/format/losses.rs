//! Finds what a template drops from a schema, by experiment: if taking a part out leaves the
//! prompt unchanged, the model never saw it. That holds for any revision of any template.

use serde_json::{Value, json};

use crate::Result;
use crate::chat::{SchemaLoss, Tool};
use crate::json::target;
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

struct Experiment<'a> {
    tool: &'a Tool,
    render: &'a dyn Fn(&Tool) -> Result<String>,
    whole: String,
    losses: Vec<SchemaLoss>,
}

pub fn find(tool: &Tool, render: &dyn Fn(&Tool) -> Result<String>) -> Result<Vec<SchemaLoss>> {
    let mut experiment = Experiment {
        tool,
        render,
        whole: render(tool)?,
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
        let mut changed = self.tool.clone();
        if let Some(schema) = changed.parameters.pointer_mut(pointer) {
            change(schema);
        }
        (self.render)(&changed).is_ok_and(|prompt| prompt == self.whole)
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
