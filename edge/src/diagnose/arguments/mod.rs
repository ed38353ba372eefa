//! Checks one call's arguments against its schema and, where they are known, the acceptable values.
//!
//! The walk mends each misfiling as it notes it, and goes on in the mended value. So one mistake
//! is one finding, and hides no other.

mod array;
mod object;

use std::collections::HashSet;

use edgeval_models::schema::{Node, Path, Schema};
use serde_json::Value;

use super::grounding::{Context, is_code};
use super::layers::relayer;
use super::violations::violations;
use crate::types::expected::NOTHING;
use crate::types::{Class, ExpectedValue, Finding, Location, MAX_FINDINGS};

/// Layers that one value may have too many or too few.
const MAX_LAYERS: usize = 4;

const OF_ANOTHER_BRANCH: &str = "is of another branch of its union";

pub struct Checked {
    pub findings: Vec<Finding>,
    /// The arguments with their misfilings put right, and all else as written.
    pub mended: Value,
    /// Whether they break the schema just as the task's own answer does, which is no fault of the
    /// model's.
    pub excused: bool,
}

struct Walk<'a> {
    context: &'a Context,
    findings: Vec<Finding>,
    /// The places that hold, to the letter, a value that the task gives as right.
    endorsed: HashSet<Path>,
    /// The places that hold text which the task spells out, though perhaps not to the letter.
    spelt_out: HashSet<Path>,
    /// The objects that are of another branch of their union than the expected value. What only
    /// that branch requires is not missing: it is the branch that is wrong.
    in_wrong_branch: HashSet<Path>,
    /// The tuples of a wrong length, whose items the validator holds to the wrong places.
    shifted_tuples: HashSet<Path>,
}

/// What is known about the place of one value.
#[derive(Clone, Copy)]
struct Site<'a> {
    node: Node<'a>,
    /// `None` where the right value is not known.
    expected: Option<&'a ExpectedValue>,
    location: &'a Location,
    is_id: bool,
}

impl<'a> Site<'a> {
    fn expecting(self, expected: &'a ExpectedValue) -> Self {
        Self {
            expected: Some(expected),
            ..self
        }
    }
}

pub fn check(
    schema: &Schema,
    expected: Option<&ExpectedValue>,
    written: &Value,
    context: &Context,
) -> Checked {
    let mut walk = Walk {
        context,
        findings: Vec::new(),
        endorsed: HashSet::new(),
        spelt_out: HashSet::new(),
        in_wrong_branch: HashSet::new(),
        shifted_tuples: HashSet::new(),
    };
    let root = Site {
        node: schema.root(),
        expected,
        location: &Location::root(),
        is_id: false,
    };
    let mended = walk.value(root, written);
    walk.findings.truncate(MAX_FINDINGS);
    let mut excused = false;
    for violation in violations(schema, &mended) {
        excused |= walk.add_violation(violation);
    }
    walk.keep_most_specific();
    walk.findings.truncate(MAX_FINDINGS);
    let mut checked = Checked {
        findings: walk.findings,
        mended,
        excused,
    };
    checked.forget_moved(written);
    checked
}

impl Checked {
    /// Drops each pointer that does not lead to its value in the arguments as they were written.
    pub fn forget_moved(&mut self, written: &Value) {
        for case in self.findings.iter_mut().map(|finding| &mut finding.case) {
            case.pointer
                .take_if(|pointer| written.pointer(pointer) != case.written.as_ref());
        }
    }
}

/// The alternatives of the value's own type that it is closest to.
fn closest_options<'a>(expected: &'a ExpectedValue, value: &Value) -> Vec<&'a ExpectedValue> {
    let mut options = expected.options();
    options.retain(|option| match option {
        ExpectedValue::Object(_) => value.is_object(),
        ExpectedValue::Array { .. } => value.is_array(),
        other => **other == ExpectedValue::Any,
    });
    if options.len() > 1 {
        let distances: Vec<usize> = options
            .iter()
            .map(|option| option.distance(value))
            .collect();
        let least = distances.iter().min();
        let mut distances = distances.iter();
        options.retain(|_| distances.next() == least);
    }
    options
}

impl Walk<'_> {
    fn is_full(&self) -> bool {
        self.findings.len() >= MAX_FINDINGS
    }

    fn note(
        &mut self,
        location: &Location,
        class: Class,
        detail: &str,
        written: Option<&Value>,
        expected: Option<&ExpectedValue>,
    ) {
        if self.is_full() {
            return;
        }
        let mut finding = location.finding(class, detail, written);
        finding.case.expected = expected
            .filter(|expected| !expected.options().is_empty())
            .map(ExpectedValue::to_json);
        finding.case.unwanted = written.is_some() && expected == Some(&NOTHING);
        self.findings.push(finding);
    }

    /// Adds what the validator found, or sharpens the finding at that place. Says whether it is
    /// excused.
    fn add_violation(&mut self, violation: Finding) -> bool {
        let at = Path::parse(&violation.case.at);
        let is_of_wrong_branch = violation.class == Class::Missing
            && at
                .parent()
                .is_some_and(|object| self.in_wrong_branch.contains(&object));
        let is_shifted = std::iter::successors(at.parent(), Path::parent)
            .any(|holder| self.shifted_tuples.contains(&holder));
        match self
            .findings
            .iter_mut()
            .find(|known| known.case.at == violation.case.at)
        {
            None if violation.is_wrong_format() && self.spelt_out.contains(&at) => {}
            None if self.endorsed.contains(&at) => return true,
            None if is_of_wrong_branch || is_shifted => {}
            None => self.findings.push(violation),
            Some(known) if matches!(known.class, Class::WrongValue | Class::Ungrounded) => {
                known.class = violation.class;
                known.detail = violation.detail;
                known.case.keyword = violation.case.keyword;
            }
            Some(known) if known.class == violation.class && known.case.keyword.is_none() => {
                known.case.keyword = violation.case.keyword;
            }
            Some(_) => {}
        }
        false
    }

    /// A wrong branch gives way to a mistake inside it, as a wrong value does to a broken keyword.
    fn keep_most_specific(&mut self) {
        if self.in_wrong_branch.is_empty() {
            return;
        }
        let mut holders = HashSet::new();
        for finding in &self.findings {
            let parent = Path::parse(&finding.case.at).parent();
            holders.extend(std::iter::successors(parent, Path::parent));
        }
        self.findings.retain(|finding| {
            finding.detail != OF_ANOTHER_BRANCH || !holders.contains(&Path::parse(&finding.case.at))
        });
    }

    /// Checks a value, and gives it mended.
    fn value(&mut self, site: Site, written: &Value) -> Value {
        let mut value = written.clone();
        if self.is_full() {
            return value;
        }
        let right = site.expected.filter(|expected| {
            expected.accepts(written) && !expected.options().contains(&&ExpectedValue::Any)
        });
        if let Some(right) = right {
            self.endorse(site.location, right, written);
        } else if !self.mend_layers(site, &mut value) {
            return value;
        }
        let Some(expected) = site.expected else {
            return self.inside(site, &value);
        };
        match closest_options(expected, &value)[..] {
            [] => {
                self.compare(site, &value);
                value
            }
            [only] => self.inside(site.expecting(only), &value),
            ref options => self.inside_closest(site, options, &value),
        }
    }

    fn endorse(&mut self, location: &Location, right: &ExpectedValue, written: &Value) {
        let is_exact = |option: &ExpectedValue| {
            option.predicate().is_none()
                && option.example_for(Schema::any()).as_ref() == Some(written)
        };
        let spells_out =
            |option: &ExpectedValue| option.predicate().is_none() && option.accepts(written);
        if written.is_string() && right.options().into_iter().any(spells_out) {
            self.spelt_out.insert(location.at.clone());
        }
        if !written.is_object() && right.options().into_iter().any(is_exact) {
            self.endorsed.insert(location.at.clone());
        }
    }

    /// Notes each layer too many or too few. Says whether the value could be mended.
    fn mend_layers(&mut self, site: Site, value: &mut Value) -> bool {
        for _ in 0..MAX_LAYERS {
            let Some(relayered) = relayer(site.node, site.expected, value) else {
                break;
            };
            self.note(site.location, relayered.class, relayered.detail, None, None);
            if relayered.mended == *value {
                return false;
            }
            *value = relayered.mended;
        }
        true
    }

    /// Follows the alternative that gives the fewest findings. Where others give the same ones,
    /// their values are acceptable too.
    fn inside_closest(&mut self, site: Site, options: &[&ExpectedValue], value: &Value) -> Value {
        let start = self.findings.len();
        let mut walks = Vec::new();
        for option in options {
            let mended = self.inside(site.expecting(option), value);
            walks.push((mended, self.findings.split_off(start)));
        }
        walks.sort_by_key(|(_, findings)| findings.len());
        let (mended, findings) = walks.remove(0);
        for mut finding in findings {
            let others = walks.iter().flat_map(|(_, others)| others);
            let twins = others.filter(|other| other.case.at == finding.case.at);
            let acceptable = |one: &Finding| ExpectedValue::read(one.case.expected.as_ref()?).ok();
            let widened =
                ExpectedValue::any_of([&finding].into_iter().chain(twins).filter_map(acceptable));
            if let Some(expected) = &mut finding.case.expected {
                *expected = widened.to_json();
            }
            self.findings.push(finding);
        }
        mended
    }

    fn inside(&mut self, site: Site, value: &Value) -> Value {
        match value {
            Value::Object(entries) => self.object(site, value, entries).into(),
            Value::Array(items) => {
                let node = site.node.choose(value);
                self.array(Site { node, ..site }, items)
            }
            _ => {
                self.compare(site, value);
                value.clone()
            }
        }
    }

    fn compare(&mut self, site: Site, value: &Value) {
        let location = site.location;
        let expected = site.expected;
        if expected.is_some_and(|expected| expected.accepts(value)) {
            return;
        }
        let is_id = site.is_id || (expected.is_some() && is_code(value));
        if is_id && self.context.lacks(value) {
            self.note(
                location,
                Class::Ungrounded,
                "is an id seen nowhere in the context",
                Some(value),
                expected,
            );
        } else if expected.is_some() {
            let detail = if expected == Some(&NOTHING) {
                "was not asked for"
            } else {
                "has a wrong value"
            };
            self.note(location, Class::WrongValue, detail, Some(value), expected);
        }
    }
}
