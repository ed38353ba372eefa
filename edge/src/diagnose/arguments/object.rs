//! The walk through an object: its union's branch, and its missing, unknown and mixed-up fields.

use std::collections::HashMap;

use edgeval_models::schema::{Kind, Node};
use serde_json::{Map, Value};

use super::super::grounding::is_id_field;
use super::super::regroup::Regrouping;
use super::super::siblings::{Mixup, mixups};
use super::{OF_ANOTHER_BRANCH, Site, Walk};
use crate::types::expected::{FieldLookup, NOTHING};
use crate::types::{Class, ExpectedValue};

/// The branch that an object was meant as, even if it is wrapped in a key of the model's own
/// making.
fn branch_of<'a>(site: Site<'a>, object: &Value) -> Node<'a> {
    let chosen = site.node.choose(object);
    let mut entries = object.as_object().into_iter().flatten();
    let (Some((key, inner)), None) = (entries.next(), entries.next()) else {
        return chosen;
    };
    let is_unwanted = site
        .expected
        .is_some_and(|expected| *expected.field(key) == NOTHING);
    let is_wrapper =
        inner.is_object() && !site.node.declares(key) && (is_unwanted || chosen.refuses(key));
    if is_wrapper {
        site.node.choose(inner)
    } else {
        chosen
    }
}

impl Walk<'_> {
    pub(super) fn object(
        &mut self,
        site: Site,
        value: &Value,
        written: &Map<String, Value>,
    ) -> Map<String, Value> {
        let location = site.location;
        let mut fields = site.expected.map(FieldLookup::new);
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
            node = self.rechoose_branch(site, &entries);
        }
        let whole = site.node;
        let mut site = Site { node, ..site };
        if self.is_wholly_of_another_branch(site, &entries) {
            self.note(
                location,
                Class::WrongValue,
                OF_ANOTHER_BRANCH,
                Some(value),
                site.expected,
            );
            // Its fields can be held only to the schema.
            site.expected = None;
            fields = None;
        }
        // What only one of the two branches has follows from the tag, and is no further mistake.
        let has_wrong_tag = self.has_wrong_tag(site, &entries);
        self.note_missing(site, &entries, has_wrong_tag);

        let is_listed = |name: &str| fields.as_ref().is_some_and(|fields| fields.lists(name));
        let is_known = |name: &str| {
            !node.refuses(name) || is_listed(name) || whole.has_valid_branch_with(name, value)
        };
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
                let expected = match &fields {
                    Some(fields) if !has_wrong_tag || is_listed(name) => Some(fields.get(name)),
                    _ => None,
                };
                let is_id = is_id_field(name, node.description());
                let field = Site {
                    node,
                    expected,
                    location,
                    is_id,
                };
                Some(self.value(field, value))
            } else {
                self.note(
                    location,
                    Class::UnknownField,
                    "is not in the schema",
                    Some(value),
                    None,
                );
                Some(value.clone())
            };
            if let Some(value) = value {
                mended.insert(name.clone(), value);
            }
        }
        mended
    }

    /// Chooses a union's branch again, now that the object's fields are at their own level.
    fn rechoose_branch<'a>(&mut self, site: Site<'a>, entries: &Map<String, Value>) -> Node<'a> {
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

    /// Whether the object has only fields of its own branch, and none that the expected one has.
    fn is_wholly_of_another_branch(&self, site: Site, entries: &Map<String, Value>) -> bool {
        let is_foreign = |name: &String| {
            let is_unwanted = |expected: &ExpectedValue| *expected.field(name) == NOTHING;
            site.node.field(name).is_some() && site.expected.is_some_and(is_unwanted)
        };
        self.in_wrong_branch.contains(&site.location.at)
            && !entries.is_empty()
            && entries.keys().all(is_foreign)
    }

    /// Whether the object bears its own branch's tag, where another's is expected.
    fn has_wrong_tag(&self, site: Site, entries: &Map<String, Value>) -> bool {
        let is_wrong_tag = |(name, value): (&String, &Value)| {
            let is_tag = site.node.at_key(name).choices() == Some(std::slice::from_ref(value));
            let right = site.expected.map_or(&NOTHING, |it| it.field(name));
            is_tag && *right != NOTHING && !right.accepts(value)
        };
        self.in_wrong_branch.contains(&site.location.at) && entries.iter().any(is_wrong_tag)
    }

    fn note_missing(&mut self, site: Site, entries: &Map<String, Value>, has_wrong_tag: bool) {
        let fields = site.expected.map_or(&[][..], ExpectedValue::fields);
        let mut needed: Vec<&str> = fields
            .iter()
            .filter(|(_, field)| !field.is_optional())
            .map(|(name, _)| name.as_str())
            .collect();
        if has_wrong_tag {
            needed.retain(|name| site.node.field(name).is_some());
        }
        if !self.in_wrong_branch.contains(&site.location.at) {
            needed.extend(site.node.required());
        }
        for name in needed
            .into_iter()
            .filter(|name| !entries.contains_key(*name))
        {
            if self.is_full() {
                return;
            }
            let location = site.location.key(name);
            let at = location.at.to_string();
            if self.findings.iter().all(|known| known.case.at != at) {
                self.note(
                    &location,
                    Class::Missing,
                    "is missing",
                    None,
                    site.expected.map(|it| it.field(name)),
                );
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
                vec![
                    (field, Some(entries[other].clone())),
                    (other, Some(written.clone())),
                ]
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
                let if_known = |right| {
                    if self.context.lacks(&right) {
                        written.clone()
                    } else {
                        right
                    }
                };
                vec![(
                    field,
                    expected.example_for(site.node.at_key(field)).map(if_known),
                )]
            }
        }
    }
}
