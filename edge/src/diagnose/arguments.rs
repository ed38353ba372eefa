//! Checks one call's arguments against its schema and, where they are known, the acceptable values.
//!
//! The walk mends each misfiling as it notes it, and goes on in the mended value. So one mistake
//! is one finding, and hides no other.

use std::collections::{HashMap, HashSet};

use edgeval_models::schema::{Kind, Node, Path, Schema};
use serde_json::{Map, Value};

use super::grounding::{Context, is_code, is_id_field};
use super::layers::relayer;
use super::regroup::Regrouping;
use super::siblings::{Mixup, mixups};
use super::violations::violations;
use crate::types::expected::{Alignment, FieldLookup, NOTHING};
use crate::types::{Class, ExpectedValue, Finding, Location, MAX_FINDINGS};

/// Layers that one value may have too many or too few.
const MAX_LAYERS: usize = 4;

pub struct Checked {
    pub findings: Vec<Finding>,
    /// The arguments with their misfilings put right, and all else as written.
    pub mended: Value,
    /// Whether they break the schema just as the task's own answer does, which is no fault of the model's.
    pub excused: bool,
}

struct Walk<'a> {
    context: &'a Context,
    findings: Vec<Finding>,
    /// The places that hold, to the letter, a value that the task gives as right.
    endorsed: HashSet<Path>,
    /// The objects that are of another branch of their union than the expected value. What only
    /// that branch requires is not missing: it is the branch that is wrong.
    in_wrong_branch: HashSet<Path>,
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

pub fn check(schema: &Schema, expected: Option<&ExpectedValue>, written: &Value, context: &Context) -> Checked {
    let mut walk = Walk { context, findings: Vec::new(), endorsed: HashSet::new(), in_wrong_branch: HashSet::new() };
    let root = Site { node: schema.root(), expected, location: &Location::root(), is_id: false };
    let mended = walk.value(root, written);
    walk.findings.truncate(MAX_FINDINGS);
    let mut excused = false;
    for violation in violations(schema, &mended) {
        excused |= walk.add_violation(violation);
    }
    let mut checked = Checked { findings: walk.findings, mended, excused };
    checked.forget_moved(written);
    checked
}

impl Checked {
    /// Drops each pointer that does not lead to its value in the arguments as they were written.
    pub fn forget_moved(&mut self, written: &Value) {
        for case in self.findings.iter_mut().map(|finding| &mut finding.case) {
            case.pointer.take_if(|pointer| written.pointer(pointer) != case.written.as_ref());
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
        let distances: Vec<usize> = options.iter().map(|option| option.distance(value)).collect();
        let least = distances.iter().min();
        let mut distances = distances.iter();
        options.retain(|_| distances.next() == least);
    }
    options
}

/// The branch that an object was meant as, even if it is wrapped in a key of the model's own making.
fn branch_of<'a>(site: Site<'a>, object: &Value) -> Node<'a> {
    let chosen = site.node.choose(object);
    let mut entries = object.as_object().into_iter().flatten();
    let (Some((key, inner)), None) = (entries.next(), entries.next()) else { return chosen };
    let is_unwanted = site.expected.is_some_and(|expected| *expected.field(key) == NOTHING);
    let is_wrapper = inner.is_object() && !site.node.declares(key) && (is_unwanted || chosen.refuses(key));
    if is_wrapper { site.node.choose(inner) } else { chosen }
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
        finding.case.expected = expected.filter(|expected| !expected.options().is_empty()).map(ExpectedValue::to_json);
        finding.case.unwanted = written.is_some() && expected == Some(&NOTHING);
        self.findings.push(finding);
    }

    /// Adds what the validator found, or sharpens the finding at that place. Says whether it is excused.
    fn add_violation(&mut self, violation: Finding) -> bool {
        let at = Path::parse(&violation.case.at);
        let is_of_wrong_branch = violation.class == Class::Missing
            && at.parent().is_some_and(|object| self.in_wrong_branch.contains(&object));
        match self.findings.iter_mut().find(|known| known.case.at == violation.case.at) {
            None if self.endorsed.contains(&at) => return true,
            None if is_of_wrong_branch => {}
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

    /// Checks a value, and gives it mended.
    fn value(&mut self, site: Site, written: &Value) -> Value {
        let mut value = written.clone();
        if self.is_full() {
            return value;
        }
        let right = site
            .expected
            .filter(|expected| expected.accepts(written) && !expected.options().contains(&&ExpectedValue::Any));
        if let Some(right) = right {
            self.endorse(site.location, right, written);
        } else if !self.mend_layers(site, &mut value) {
            return value;
        }
        let Some(expected) = site.expected else { return self.inside(site, &value) };
        match closest_options(expected, &value)[..] {
            [] => {
                self.compare(site, &value);
                value
            }
            [only] => self.inside(Site { expected: Some(only), ..site }, &value),
            ref options => self.inside_closest(site, options, &value),
        }
    }

    fn endorse(&mut self, location: &Location, right: &ExpectedValue, written: &Value) {
        let is_exact = |option: &ExpectedValue| option.example_for(Schema::any()).as_ref() == Some(written);
        if !written.is_object() && right.options().into_iter().any(is_exact) {
            self.endorsed.insert(location.at.clone());
        }
    }

    /// Notes each layer too many or too few. Says whether the value could be mended.
    fn mend_layers(&mut self, site: Site, value: &mut Value) -> bool {
        for _ in 0..MAX_LAYERS {
            let Some(relayered) = relayer(site.node, site.expected, value) else { break };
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
            let mended = self.inside(Site { expected: Some(option), ..site }, value);
            walks.push((mended, self.findings.split_off(start)));
        }
        walks.sort_by_key(|(_, findings)| findings.len());
        let (mended, findings) = walks.remove(0);
        for mut finding in findings {
            let others = walks.iter().flat_map(|(_, others)| others);
            let twins = others.filter(|other| other.case.at == finding.case.at);
            let acceptable = |one: &Finding| ExpectedValue::read(one.case.expected.as_ref()?).ok();
            let widened = ExpectedValue::any_of([&finding].into_iter().chain(twins).filter_map(acceptable));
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
            Value::Array(items) => self.array(Site { node: site.node.choose(value), ..site }, items),
            _ => {
                self.compare(site, value);
                value.clone()
            }
        }
    }

    fn compare(&mut self, Site { expected, location, is_id, .. }: Site, value: &Value) {
        if expected.is_some_and(|expected| expected.accepts(value)) {
            return;
        }
        let is_id = is_id || (expected.is_some() && is_code(value));
        if is_id && self.context.lacks(value) {
            self.note(location, Class::Ungrounded, "is an id seen nowhere in the context", Some(value), expected);
        } else if expected.is_some() {
            let detail = if expected == Some(&NOTHING) { "was not asked for" } else { "has a wrong value" };
            self.note(location, Class::WrongValue, detail, Some(value), expected);
        }
    }

    fn object(&mut self, site: Site, value: &Value, written: &Map<String, Value>) -> Map<String, Value> {
        let location = site.location;
        let fields = site.expected.map(FieldLookup::new);
        let mut node = branch_of(site, value);
        let regrouping = Regrouping {
            node,
            expected: fields.as_ref(),
            location,
            entries: written.clone(),
            findings: &mut self.findings,
        };
        let entries = regrouping.mend();
        if let Kind::Union(_) = site.node.kind() {
            node = self.settle_branch(site, &entries);
        }
        let site = Site { node, ..site };
        self.note_missing(site, &entries);

        let is_known = |name: &str| !node.refuses(name) || fields.as_ref().is_some_and(|fields| fields.lists(name));
        let mut put_right = HashMap::new();
        if let Some(fields) = &fields {
            for mixup in mixups(fields, &entries, is_known) {
                put_right.extend(self.note_mixup(site, mixup, fields, &entries));
            }
        }
        let mut mended = Map::new();
        for (name, value) in &entries {
            let location = &location.key(name);
            let value = if let Some(right) = put_right.remove(name.as_str()) {
                right
            } else if is_known(name) {
                let node = node.at_key(name);
                let expected = fields.as_ref().map(|fields| fields.get(name));
                let is_id = is_id_field(name, node.description());
                Some(self.value(Site { node, expected, location, is_id }, value))
            } else {
                self.note(location, Class::UnknownField, "is not in the schema", Some(value), None);
                Some(value.clone())
            };
            if let Some(value) = value {
                mended.insert(name.clone(), value);
            }
        }
        mended
    }

    /// Chooses a union's branch again, now that the object's fields are at their own level.
    fn settle_branch<'a>(&mut self, site: Site<'a>, entries: &Map<String, Value>) -> Node<'a> {
        let object = Value::Object(entries.clone());
        let branch = site.node.choose(&object);
        if let Some(expected) = site.expected
            && !expected.accepts(&object)
            && let Some(right) = expected.example_for(site.node)
            && site.node.choose(&right).id() != branch.id()
        {
            self.in_wrong_branch.insert(site.location.at.clone());
        }
        branch
    }

    fn note_missing(&mut self, site: Site, entries: &Map<String, Value>) {
        let fields = site.expected.map_or(&[][..], ExpectedValue::fields);
        let mut needed: Vec<&str> =
            fields.iter().filter(|(_, field)| !field.is_optional()).map(|(name, _)| name.as_str()).collect();
        if !self.in_wrong_branch.contains(&site.location.at) {
            needed.extend(site.node.required());
        }
        for name in needed.into_iter().filter(|name| !entries.contains_key(*name)) {
            if self.is_full() {
                return;
            }
            let location = site.location.key(name);
            let at = location.at.to_string();
            if self.findings.iter().all(|known| known.case.at != at) {
                self.note(&location, Class::Missing, "is missing", None, site.expected.map(|it| it.field(name)));
            }
        }
    }

    /// Gives what each field of the mixup should hold; `None` where it should be left out.
    fn note_mixup<'a>(
        &mut self,
        site: Site,
        mixup: Mixup<'a>,
        fields: &FieldLookup,
        entries: &Map<String, Value>,
    ) -> Vec<(&'a str, Option<Value>)> {
        let (Mixup::Swap { field, .. } | Mixup::Copy { field, .. }) = mixup;
        let location = site.location.key(field);
        let written = &entries[field];
        let expected = fields.get(field);
        match mixup {
            Mixup::Swap { other, .. } => {
                self.note(
                    &location,
                    Class::Swapped,
                    &format!("is swapped with `{other}`"),
                    Some(written),
                    Some(expected),
                );
                vec![(field, Some(entries[other].clone())), (other, Some(written.clone()))]
            }
            Mixup::Copy { source, .. } => {
                self.note(
                    &location,
                    Class::CopiedSibling,
                    &format!("copies `{source}`"),
                    Some(written),
                    Some(expected),
                );
                // A right value that the model was never shown is not one that it knew.
                let if_known = |right| if self.context.lacks(&right) { written.clone() } else { right };
                vec![(field, expected.example_for(site.node.at_key(field)).map(if_known))]
            }
        }
    }

    fn array(&mut self, site: Site, written: &[Value]) -> Value {
        let mut mended = Vec::new();
        for (index, (at, expected)) in self.align(site, written).into_iter().enumerate() {
            let location = &site.location.item(index, at);
            let node = site.node.at_index(index);
            mended.push(self.value(Site { node, expected, location, ..site }, &written[at]));
        }
        mended.into()
    }

    /// Notes a wrong count or order. Gives each item's index and what is expected of it, in the right order.
    fn align<'a>(&mut self, site: Site<'a>, written: &[Value]) -> Vec<(usize, Option<&'a ExpectedValue>)> {
        let Some(ExpectedValue::Array { items, ordered }) = site.expected else {
            let any = site.expected.filter(|expected| **expected == ExpectedValue::Any);
            return (0..written.len()).map(|at| (at, any)).collect();
        };
        let alignment = Alignment::new(items, *ordered, written);
        if items.len() != written.len() {
            let detail = if written.len() < items.len() { "has too few items" } else { "has too many items" };
            self.note(site.location, Class::WrongCount, detail, Some(&written.into()), site.expected);
        }
        let paired: HashSet<usize> = alignment.pairs.iter().map(|&(_, at)| at).collect();
        let mut order: Vec<_> = alignment.pairs.iter().map(|&(item, at)| (at, Some(&items[item]))).collect();
        order.extend((0..written.len()).filter(|at| !paired.contains(at)).map(|at| (at, None)));
        if alignment.is_disordered {
            self.note(site.location, Class::WrongOrder, "has its items in the wrong order", None, None);
        } else {
            order.sort_by_key(|(at, _)| *at);
        }
        order
    }
}
