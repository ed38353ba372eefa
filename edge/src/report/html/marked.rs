//! A call's arguments as indented text, in runs that say which finding each one is.

use edgeval_models::chat::ToolCall;
use edgeval_models::json::pointer_step;
use serde_json::{Value, json};

use crate::diagnose::{Family, Finding, Place};

/// Text, and the findings that it shows, by their index in the episode.
pub type Run = (String, Vec<usize>);

struct Printer<'a> {
    /// Each finding of the call, with a pointer to the value to mark.
    marks: Vec<(usize, String)>,
    /// Those about a field that is not there, with a pointer to its object, and its name.
    gaps: Vec<(usize, String, &'a str)>,
    runs: Vec<Run>,
}

/// A pointer to the deepest value on the way to `at`, like `$.legs[1].to`, and what is left of `at`.
fn nearest<'a>(value: &Value, place: Place, at: &'a str) -> (String, &'a str) {
    let items =
        value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (place.item(index, index), item));
    let fields = value.as_object().into_iter().flatten().map(|(name, field)| (place.key(name), field));
    match items
        .chain(fields)
        .filter(|(inner, _)| crate::diagnose::within(at, &inner.at))
        .max_by_key(|(inner, _)| inner.at.len())
    {
        Some((inner, value)) => nearest(value, inner, at),
        None => (place.pointer, at.get(place.at.len()..).unwrap_or_default()),
    }
}

impl Printer<'_> {
    fn put(&mut self, text: &str, findings: &[usize]) {
        match self.runs.last_mut() {
            Some((run, its)) if its == findings => run.push_str(text),
            _ => self.runs.push((text.into(), findings.into())),
        }
    }

    fn value(&mut self, value: &Value, pointer: &str, depth: usize, around: &[usize]) {
        let own = self.marks.iter().filter(|(_, its)| its == pointer).map(|(finding, _)| *finding);
        let marked: Vec<usize> = around.iter().copied().chain(own).collect();
        let (parts, [open, close]): (Vec<(String, String, &Value)>, _) = match value {
            Value::Array(items) => {
                (items.iter().enumerate().map(|(at, item)| (String::new(), at.to_string(), item)).collect(), ["[", "]"])
            }
            Value::Object(all) => (
                all.iter().map(|(name, it)| (format!("{}: ", json!(name)), pointer_step(name), it)).collect(),
                ["{", "}"],
            ),
            scalar => return self.put(&scalar.to_string(), &marked),
        };
        let gaps: Vec<_> =
            self.gaps.iter().filter(|(_, its, _)| its == pointer).map(|(finding, _, name)| (*finding, *name)).collect();
        let indent = |depth: usize| format!("\n{}", "  ".repeat(depth));
        self.put(open, &marked);
        for (at, (label, step, part)) in parts.iter().enumerate() {
            self.put(&format!("{}{}{label}", if at > 0 { "," } else { "" }, indent(depth + 1)), &marked);
            self.value(part, &format!("{pointer}/{step}"), depth + 1, &marked);
        }
        for (finding, name) in &gaps {
            self.put(&indent(depth + 1), &marked);
            self.put(&format!("‹{name} is not here›"), &[&marked[..], &[*finding]].concat());
        }
        self.put(
            &format!("{}{close}", if parts.is_empty() && gaps.is_empty() { String::new() } else { indent(depth) }),
            &marked,
        );
    }
}

/// `findings` are this call's, each with its index in the episode.
pub fn runs(call: &ToolCall, findings: &[(usize, &Finding)]) -> Vec<Run> {
    if let Some(malformed) = &call.malformed {
        let (read, rest) = malformed.raw.split_at(malformed.raw.floor_char_boundary(malformed.error.position));
        let rest = if rest.is_empty() { "‹it ends here›" } else { rest };
        return vec![(read.into(), Vec::new()), (rest.into(), findings.iter().map(|(index, _)| *index).collect())];
    }
    let (arguments, mut printer) =
        (json!(call.arguments), Printer { marks: Vec::new(), gaps: Vec::new(), runs: Vec::new() });
    for &(index, finding) in findings.iter().filter(|(_, finding)| finding.class.family() != Family::Choice) {
        let exact = finding.case.pointer.clone().filter(|pointer| arguments.pointer(pointer).is_some());
        match exact.map_or_else(|| nearest(&arguments, Place::root(), &finding.case.at), |pointer| (pointer, "")) {
            (pointer, rest) if rest.starts_with('.') && arguments.pointer(&pointer).is_some_and(Value::is_object) => {
                printer.gaps.push((index, pointer, &rest[1..]));
            }
            (pointer, _) => printer.marks.push((index, pointer)),
        }
    }
    printer.value(&arguments, "", 0, &[]);
    printer.runs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::Class;

    #[test]
    fn the_wrong_value_is_marked_and_a_missing_one_is_shown_in_its_place() {
        let call =
            ToolCall::written(String::new(), "f".into(), r#"{"legs": [{"a/b": "x"}, {"a/b": "x"}], "n": "[1]"}"#);
        let (legs, inside_text) = (Place::root().key("legs"), Place::root().key("n").item(0, 0));
        let findings = [
            legs.item(1, 1).key("a/b").finding(Class::WrongValue, "", Some(&json!("x"))),
            legs.item(0, 0).key("to").finding(Class::Missing, "", None),
            inside_text.finding(Class::WrongValue, "", None),
        ];
        let show = |(text, findings): Run| findings.first().map_or(text.clone(), |index| format!("<{index}:{text}>"));
        let shown: String =
            runs(&call, &findings.iter().enumerate().collect::<Vec<_>>()).into_iter().map(show).collect();
        assert_eq!(
            shown.split_whitespace().collect::<Vec<_>>().join(" "),
            r#"{ "legs": [ { "a/b": "x" <1:‹to is not here›> }, { "a/b": <0:"x"> } ], "n": <2:"[1]"> }"#
        );
    }
}
