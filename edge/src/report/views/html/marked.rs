//! Pretty-prints a call's arguments as text spans, each tagged with the findings that
//! it should be highlighted for.

use std::collections::HashMap;

use edgeval_models::chat::ToolCall;
use edgeval_models::schema::{Path, Step};
use serde_json::{Value, json};

use crate::types::{ClassFamily, Finding};

/// Text, and the findings that it shows, by their index in the episode.
pub type Run = (String, Vec<usize>);

#[derive(Default)]
struct Printer {
    /// The findings to mark on each value.
    marks: HashMap<Path, Vec<usize>>,
    /// For each object, the findings about a field that is not there, with that field's name.
    gaps: HashMap<Path, Vec<(usize, String)>>,
    runs: Vec<Run>,
}

fn indent(depth: usize) -> String {
    format!("\n{}", "  ".repeat(depth))
}

impl Printer {
    /// Marks the value that a finding is about, or else the deepest one on the way to it.
    fn mark(&mut self, index: usize, finding: &Finding, arguments: &Value) {
        let at = match &finding.case.pointer {
            Some(pointer) if arguments.pointer(pointer).is_some() => {
                Path::from_pointer(pointer, arguments)
            }
            _ => Path::parse(&finding.case.at),
        };
        let mut nearest = at.clone();
        while nearest.get(arguments).is_none() {
            nearest = nearest.parent().unwrap_or_default();
        }
        match &at.steps()[nearest.steps().len()..] {
            [Step::Key(name), deeper @ ..]
                if nearest.get(arguments).is_some_and(Value::is_object) =>
            {
                let name = deeper
                    .iter()
                    .fold(name.clone(), |name, step| format!("{name}{step}"));
                self.gaps.entry(nearest).or_default().push((index, name));
            }
            _ => self.marks.entry(nearest).or_default().push(index),
        }
    }

    fn put(&mut self, text: &str, findings: &[usize]) {
        match self.runs.last_mut() {
            Some((run, its)) if its == findings => run.push_str(text),
            _ => self.runs.push((text.into(), findings.into())),
        }
    }

    /// `around` are the findings marked on the values that hold this one.
    fn value(&mut self, value: &Value, path: &Path, around: &[usize]) {
        let marked = [around, &self.marks.remove(path).unwrap_or_default()].concat();
        let parts: Vec<(Step, &Value)> = match value {
            Value::Array(items) => items
                .iter()
                .enumerate()
                .map(|(index, item)| (Step::Index(index), item))
                .collect(),
            Value::Object(entries) => entries
                .iter()
                .map(|(name, entry)| (Step::Key(name.clone()), entry))
                .collect(),
            scalar => return self.put(&scalar.to_string(), &marked),
        };
        let gaps = self.gaps.remove(path).unwrap_or_default();
        let depth = path.steps().len();
        self.put(if value.is_array() { "[" } else { "{" }, &marked);
        for (index, (step, part)) in parts.iter().enumerate() {
            if index > 0 {
                self.put(",", &marked);
            }
            self.put(&indent(depth + 1), &marked);
            if let Step::Key(name) = step {
                self.put(&format!("{}: ", json!(name)), &marked);
            }
            self.value(part, &path.then(step.clone()), &marked);
        }
        for (finding, name) in &gaps {
            self.put(&indent(depth + 1), &marked);
            self.put(
                &format!("‹{name} is not here›"),
                &[&marked[..], &[*finding]].concat(),
            );
        }
        if !parts.is_empty() || !gaps.is_empty() {
            self.put(&indent(depth), &marked);
        }
        self.put(if value.is_array() { "]" } else { "}" }, &marked);
    }
}

/// A value with these paths marked, all with the index 0.
pub fn changes(value: &Value, changed: Vec<Path>) -> Vec<Run> {
    let mut printer = Printer {
        marks: changed.into_iter().map(|path| (path, vec![0])).collect(),
        ..Printer::default()
    };
    printer.value(value, &Path::root(), &[]);
    printer.runs
}

/// `findings` are this call's, each with its index in the episode.
pub fn runs(call: &ToolCall, findings: &[(usize, &Finding)]) -> Vec<Run> {
    if let Some(malformed) = &call.malformed {
        let (read, rest) = malformed
            .raw
            .split_at(malformed.raw.floor_char_boundary(malformed.error.position));
        let rest = if rest.is_empty() {
            "‹it ends here›"
        } else {
            rest
        };
        return vec![
            (read.into(), Vec::new()),
            (
                rest.into(),
                findings.iter().map(|(index, _)| *index).collect(),
            ),
        ];
    }
    let arguments = json!(call.arguments);
    let mut printer = Printer::default();
    for &(index, finding) in findings
        .iter()
        .filter(|(_, finding)| finding.class.family() != ClassFamily::Choice)
    {
        printer.mark(index, finding, &arguments);
    }
    printer.value(&arguments, &Path::root(), &[]);
    printer.runs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Class;
    use crate::types::Location;

    #[test]
    fn the_wrong_value_is_marked_and_a_missing_one_is_shown_in_its_place() {
        let call = ToolCall::written(
            String::new(),
            "f".into(),
            r#"{"legs": [{"a/b": "x"}, {"a/b": "x"}], "n": "[1]"}"#,
        );
        let legs = Location::root().key("legs");
        let inside_text = Location::root().key("n").item(0, 0);
        let findings = [
            legs.item(1, 1)
                .key("a/b")
                .finding(Class::WrongValue, "", Some(&json!("x"))),
            legs.item(0, 0).key("to").finding(Class::Missing, "", None),
            inside_text.finding(Class::WrongValue, "", None),
        ];
        let show = |(text, findings): Run| {
            findings
                .first()
                .map_or(text.clone(), |index| format!("<{index}:{text}>"))
        };
        let shown: String = runs(&call, &findings.iter().enumerate().collect::<Vec<_>>())
            .into_iter()
            .map(show)
            .collect();
        assert_eq!(
            shown.split_whitespace().collect::<Vec<_>>().join(" "),
            r#"{ "legs": [ { "a/b": "x" <1:‹to is not here›> }, { "a/b": <0:"x"> } ], "n": <2:"[1]"> }"#
        );
    }
}
