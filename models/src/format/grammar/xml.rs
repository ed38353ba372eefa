//! Qwen3.5's parameters, whose values stand bare between tags.

use serde_json::Value;

use super::super::python::repr;
use super::super::qwen35::{FUNCTION, PARAMETER};
use super::{Enclosure, Writer, either, text};
use crate::Result;
use crate::schema::{Kind, Node};

/// Any text with a tag that would end the value or break it.
const HAS_A_TAG: &str = r"/(?s:.*)(<\/parameter>|\n<parameter=|\n<\/function>)(?s:.*)/";

fn ending() -> String {
    format!("\n{}\n", PARAMETER[1])
}

impl Writer<'_> {
    pub(super) fn xml_call(&mut self, name: &str, root: Node) -> Result<String> {
        let enclosure = Enclosure {
            open: text(&format!("{}{name}>\n", FUNCTION[0])),
            before_first: "",
            between: "",
            close: text(FUNCTION[1]),
        };
        self.keyword_arguments(root, &enclosure, |writer, key, node| {
            let key = match key {
                Some(key) => text(&format!("{}{key}>\n", PARAMETER[0])),
                None => format!(r"{} /[^<>\n]+>\n/", text(PARAMETER[0])),
            };
            Ok(format!("{key} {}", writer.parameter(node)?))
        })
    }

    /// A value and its closing tag. The two are one terminal wherever the value is bare, since only
    /// the tag shows where it ends.
    fn parameter(&mut self, node: Node) -> Result<String> {
        let bare = |value: &str| text(&format!("{value}{}", ending()));
        let words = |value: &Value| [bare(&repr(value)), bare(&value.to_string())];
        let mut options = Vec::new();
        if node.is_nullable() {
            options.extend(words(&Value::Null));
        }
        if let Some(choices) = node.choices() {
            for choice in choices {
                match choice {
                    Value::String(choice) => options.push(bare(choice)),
                    Value::Bool(_) | Value::Null => options.extend(words(choice)),
                    _ => options.push(format!("{} {}", self.constant(choice), bare(""))),
                }
            }
        } else if let Kind::Union(_) = node.kind() {
            for branch in node.branches() {
                options.push(self.parameter(branch)?);
            }
        } else {
            match node.type_name().filter(|_| !node.is_type_implied()) {
                // Text covers whatever a value of no stated type can be.
                Some("string") | None => {
                    let inside = Self::string_regex(node, "(?s:.)");
                    let terminal = format!("({inside} & ~{HAS_A_TAG}) {}", bare(""));
                    options.push(self.terminal(terminal)?);
                }
                Some("boolean") => {
                    options.extend([true, false].map(|it| words(&it.into())).concat())
                }
                Some("null") => options.extend(words(&Value::Null)),
                Some(_) => options.push(format!("{} {}", self.rule(node, 1)?, bare(""))),
            }
        }
        Ok(either(options))
    }
}
