//! The innermost places and branches of a schema. A call that reaches one reaches all above it.

use std::collections::HashSet;
use std::fmt;

use crate::schema::limits::{MAX_INLINED_DEPTH, MAX_INLINED_PARTS};
use crate::schema::{Kind, Node, NodeId, Path, Schema, Step};

/// One decision on the way to a target.
#[derive(Clone, PartialEq)]
pub enum Turn {
    Key(String),
    Item(usize),
    MapValue,
    Branch(usize),
}

#[derive(Clone)]
pub struct Target {
    pub path: Path,
    pub node: NodeId,
    pub route: Vec<Turn>,
    /// Whether a call can do without it.
    pub is_a_choice: bool,
    /// Whether the way to it takes a catch-all branch.
    pub is_unusual: bool,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.path)?;
        let branch = self.route.iter().rev().find_map(|turn| match turn {
            Turn::Branch(index) => Some(index + 1),
            _ => None,
        });
        branch.map_or(Ok(()), |number| write!(f, " (branch {number})"))
    }
}

/// The values of a map that a call gives an entry of. An object that lists fields gets only those.
pub fn map_entry(node: Node) -> Option<Node> {
    let has_fields = node.fields().next().is_some() || node.required().next().is_some();
    let values = node.map_values()?;
    (!has_fields || !values.allows_everything()).then_some(values)
}

/// Whether a branch takes any text or any object, beside one that spells out its fields. A user
/// would seldom mean it.
pub fn is_catch_all(branch: Node, union: Node) -> bool {
    let has_fields = |node: Node| node.fields().next().is_some();
    let is_free_text = matches!(branch.kind(), Kind::String) && branch.choices().is_none();
    let is_free_object = branch.is_object() && !has_fields(branch);
    (is_free_text || is_free_object) && union.branches().into_iter().any(has_fields)
}

/// The ways on from a node, each with whether it can be left untaken.
fn turns(node: Node) -> Vec<(Turn, Option<Step>, Node, bool)> {
    let mut all = Vec::new();
    if let Kind::Union(_) = node.kind() {
        for (index, branch) in node.branches().into_iter().enumerate() {
            all.push((Turn::Branch(index), None, branch, true));
        }
    }
    for (name, field) in node.fields() {
        let step = Some(Step::Key(name.into()));
        all.push((Turn::Key(name.into()), step, field, !node.requires(name)));
    }
    let items = node.tuple().into_iter().chain(node.list_items());
    for (index, item) in items.enumerate() {
        all.push((Turn::Item(index), Some(Step::AnyIndex), item, false));
    }
    if let Some(values) = map_entry(node) {
        all.push((Turn::MapValue, Some(Step::AnyKey), values, true));
    }
    all
}

#[derive(Default)]
struct Finder<'a> {
    ancestors: Vec<Node<'a>>,
    seen: HashSet<(Path, NodeId)>,
    found: Vec<Target>,
}

impl<'a> Finder<'a> {
    /// A recursive definition is entered once.
    fn visit(&mut self, node: Node<'a>, here: Target) {
        if self.seen.len() >= MAX_INLINED_PARTS || !self.seen.insert((here.path.clone(), here.node))
        {
            return;
        }
        let recurs = self.ancestors.iter().any(|above| node.repeats(*above));
        let turns = turns(node);
        if turns.is_empty() || recurs || self.ancestors.len() > MAX_INLINED_DEPTH {
            return self.found.push(here);
        }
        self.ancestors.push(node);
        for (turn, step, inner, is_a_choice) in turns {
            let is_unusual = matches!(turn, Turn::Branch(_)) && is_catch_all(inner, node);
            let next = Target {
                is_unusual: here.is_unusual || is_unusual,
                path: step.map_or(here.path.clone(), |step| here.path.then(step)),
                node: inner.id(),
                route: [&here.route[..], &[turn]].concat(),
                is_a_choice: here.is_a_choice || is_a_choice,
            };
            self.visit(inner, next);
        }
        self.ancestors.pop();
    }
}

pub fn targets(schema: &Schema) -> Vec<Target> {
    let root = Target {
        path: Path::root(),
        node: schema.root().id(),
        route: Vec::new(),
        is_a_choice: false,
        is_unusual: false,
    };
    let mut finder = Finder::default();
    finder.visit(schema.root(), root);
    finder.found
}
