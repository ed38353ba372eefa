//! The one rule for which branch of a union a value was meant as.

use std::cmp::Reverse;

use serde_json::Value;

use super::{Kind, Node};

/// How well a value suits a branch. Earlier fields decide before later ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    has_type: bool,
    matching_tags: usize,
    declared_keys: usize,
    wrong_tags: Reverse<usize>,
    missing_keys: Reverse<usize>,
}

/// The index of the branch that suits the value best, where it is valid under none; the first, of
/// equals.
pub(super) fn closest(branches: &[Node], value: &Value) -> Option<usize> {
    (0..branches.len())
        .rev()
        .max_by_key(|&index| branches[index].likeness(value))
}

impl Node<'_> {
    /// For a union, the branch that the value was meant as. Any other node gives itself.
    ///
    /// That is a branch under which the value is valid. Failing that, it is one of the value's
    /// type: first by its tag, then by how many of the value's keys it declares.
    pub fn choose(self, value: &Value) -> Self {
        if !matches!(self.kind(), Kind::Union(_)) {
            return self;
        }
        let mut branches = self.branches();
        branches.sort_by_cached_key(|branch| Reverse(branch.likeness(value)));
        // Validating costs as much as the value is large, so types and tags decide where they can.
        let is_possible =
            |branch: &&Self| branch.allows_type_of(value) && !branch.has_wrong_tag(value);
        let possible: Vec<&Self> = branches.iter().filter(is_possible).collect();
        if let [only] = possible[..]
            && only.id() == branches[0].id()
        {
            return *only;
        }
        *possible
            .into_iter()
            .find(|branch| branch.is_branch_of(value))
            .unwrap_or(&branches[0])
    }

    /// Whether a branch under which the object is valid lists this key. Under `anyOf`, an object
    /// may rightly have the fields of several.
    pub fn has_valid_branch_with(self, key: &str, object: &Value) -> bool {
        let mut branches = self.branches().into_iter();
        branches.any(|branch| branch.field(key).is_some() && branch.is_branch_of(object))
    }

    fn allows_type_of(self, value: &Value) -> bool {
        match self.kind() {
            Kind::Any => true,
            _ if value.is_null() && self.is_nullable() => true,
            Kind::Integer => value.as_f64().is_some_and(|number| number.fract() == 0.0),
            _ => self.has_type_of(value),
        }
    }

    fn is_branch_of(self, value: &Value) -> bool {
        let Ok(validator) = self.schema.validator() else {
            return false;
        };
        let branches = &self.data().branches;
        branches
            .iter()
            .all(|&number| validator.accepts(number, value))
    }

    fn has_wrong_tag(self, value: &Value) -> bool {
        self.fields()
            .any(|(name, field)| match (field.choices(), value.get(name)) {
                (Some([only @ Value::String(_)]), Some(written)) => {
                    written.is_string() && written != only
                }
                _ => false,
            })
    }

    fn likeness(self, value: &Value) -> Likeness {
        // Arrays are told apart by their first items.
        let (node, inner) = match value.get(0) {
            Some(first) if self.is_array() => (self.at_index(0), first),
            _ => (self, value),
        };
        let mut matching_tags = 0;
        let mut wrong_tags = 0;
        let mut declared_keys = 0;
        for (key, written) in inner.as_object().into_iter().flatten() {
            match node.field(key).and_then(Node::choices) {
                // One of many choices says less than the constant of a tag.
                Some(values) if values.contains(written) => {
                    matching_tags += if values.len() == 1 { 2 } else { 1 }
                }
                Some(_) => wrong_tags += 1,
                None => {}
            }
            declared_keys += usize::from(node.declares(key));
        }
        Likeness {
            has_type: self.allows_type_of(value),
            matching_tags,
            declared_keys,
            wrong_tags: Reverse(wrong_tags),
            missing_keys: Reverse(
                node.required()
                    .filter(|key| inner.get(key).is_none())
                    .count(),
            ),
        }
    }
}
