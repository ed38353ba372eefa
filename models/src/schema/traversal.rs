//! Going through all that a schema declares, however it recurs.

use std::collections::HashSet;

use super::limits::{MAX_INLINED_DEPTH, MAX_INLINED_PARTS};
use super::{Node, Path, Schema, Step};

/// A place that a schema declares. One path can come several times, from the branches of a union.
#[non_exhaustive]
pub struct Place<'a> {
    /// With `[*]` for an array's items, and `.*` for a map's values.
    pub path: Path,
    /// What may be there.
    pub node: Node<'a>,
    /// Whether it is a field that its object must have.
    pub is_required: bool,
}

impl Schema {
    /// Every place, depth first, from the arguments as a whole. A recursive definition is entered
    /// once.
    pub fn places(&self) -> Vec<Place<'_>> {
        let mut places = Vec::new();
        let root = Place {
            path: Path::root(),
            node: self.root(),
            is_required: true,
        };
        visit(root, &mut Vec::new(), &mut places);
        places
    }

    /// The most keys on any path. An object is a level even if it lists no fields.
    pub fn depth(&self) -> usize {
        let depth = |place: &Place| {
            let is_object = place.node.branches().into_iter().any(Node::is_object);
            place.path.depth() + usize::from(is_object)
        };
        self.places().iter().map(depth).max().unwrap_or(0)
    }
}

fn visit<'a>(place: Place<'a>, ancestors: &mut Vec<Node<'a>>, places: &mut Vec<Place<'a>>) {
    if places.len() >= MAX_INLINED_PARTS || ancestors.len() > MAX_INLINED_DEPTH {
        return;
    }
    let path = place.path.clone();
    let branches = place.node.branches();
    places.push(place);
    for branch in branches {
        if ancestors.iter().any(|ancestor| branch.repeats(*ancestor)) {
            continue;
        }
        ancestors.push(branch);
        for (step, node) in branch.children() {
            let is_required = matches!(&step, Step::Key(key) if branch.requires(key));
            visit(
                Place {
                    path: path.then(step),
                    node,
                    is_required,
                },
                ancestors,
                places,
            );
        }
        ancestors.pop();
    }
}

impl<'a> Node<'a> {
    /// Whether this is a definition that `ancestor` has already entered.
    pub(super) fn repeats(self, ancestor: Self) -> bool {
        let own = &self.data().definitions;
        let entered = &ancestor.data().definitions;
        // The root may be nothing but a reference to the definition that recurs.
        let is_same = own == entered || entered.strip_prefix(&[0]) == Some(own);
        self.id() == ancestor.id() || (!own.is_empty() && is_same)
    }

    fn children(self) -> Vec<(Step, Self)> {
        let fields = self
            .fields()
            .map(|(name, field)| (Step::Key(name.into()), field));
        let items = self
            .tuple()
            .into_iter()
            .chain(self.list_items())
            .map(|item| (Step::AnyIndex, item));
        // A map of plain values has no place inside it that is worth a name.
        let holds_more = |values: &Self| {
            values
                .branches()
                .iter()
                .any(|it| it.is_object() || it.is_array())
        };
        let values = self
            .map_values()
            .filter(holds_more)
            .map(|values| (Step::AnyKey, values));
        fields.chain(items).chain(values).collect()
    }

    /// Whether `name` is a field anywhere inside, in any branch.
    pub fn declares(self, name: &str) -> bool {
        if self.field(name).is_some() {
            return true;
        }
        let mut seen = HashSet::new();
        let mut pending = vec![self];
        while let Some(node) = pending.pop() {
            if !seen.insert(node.id()) {
                continue;
            }
            for branch in node.branches() {
                if branch.field(name).is_some() {
                    return true;
                }
                pending.extend(branch.fields().map(|(_, field)| field));
                pending.extend(branch.tuple());
                pending.extend(branch.list_items());
            }
        }
        false
    }
}
