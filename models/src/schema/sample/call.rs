//! One attempt at a call: what is required, and what lies on the routes to its goals.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::ranges::put_in_order;
use super::targets::{Target, Turn, is_catch_all, map_entry};
use super::vocabulary::{Draws, Hint};
use super::{numbers, texts};
use crate::json::items;
use crate::schema::{Kind, Node, NodeId, Path, Step};

/// The most values that one attempt makes.
const MAX_VALUES: usize = 2_000;
/// A call's arguments may be nested 64 deep, and a union takes a level here too.
const MAX_DEPTH: usize = 60;

type Routes<'r> = [&'r [Turn]];

pub struct CallMaker {
    draws: Draws,
    /// Whether optional fields are added by chance, for conditions that the graph does not show.
    adds_at_random: bool,
    /// The nodes being made, to catch one that needs itself.
    open: Vec<NodeId>,
    /// In the order made, so that a part which is given up can be forgotten.
    reached: Vec<(Path, NodeId)>,
    made: usize,
}

/// What is left of the routes that take this turn.
fn after<'r>(routes: &Routes<'r>, turn: &Turn) -> Vec<&'r [Turn]> {
    let taking = routes.iter().filter(|route| route.first() == Some(turn));
    taking.map(|route| &route[1..]).collect()
}

fn count(node: Node, keyword: &str) -> Option<usize> {
    Some(node.keyword(keyword)?.as_u64()? as usize)
}

impl CallMaker {
    pub fn new(draws: Draws, adds_at_random: bool) -> Self {
        Self {
            draws,
            adds_at_random,
            open: Vec::new(),
            reached: Vec::new(),
            made: 0,
        }
    }

    /// It may still break a keyword that only a validator knows.
    pub fn call(&mut self, root: Node, routes: &Routes) -> Option<Value> {
        self.value(root, &Path::root(), routes)
    }

    pub fn has_reached(&self, target: &Target) -> bool {
        let mut reached = self.reached.iter();
        reached.any(|(path, node)| *node == target.node && *path == target.path)
    }

    fn value(&mut self, node: Node, path: &Path, routes: &Routes) -> Option<Value> {
        self.made += 1;
        // A list or a union may come again, since it can end in another item or branch.
        let times_open = self.open.iter().filter(|id| **id == node.id()).count();
        let is_endless = routes.is_empty() && times_open > usize::from(!node.is_object());
        let before = self.reached.len();
        let mut value = None;
        if !is_endless && self.open.len() < MAX_DEPTH && self.made < MAX_VALUES {
            self.reached.push((path.clone(), node.id()));
            self.open.push(node.id());
            value = self.value_by_type(node, path, routes);
            self.open.pop();
        }
        if value.is_none() {
            self.reached.truncate(before);
        }
        value.or((node.is_nullable() && routes.is_empty()).then_some(Value::Null))
    }

    fn value_by_type(&mut self, node: Node, path: &Path, routes: &Routes) -> Option<Value> {
        if let Some(choices) = node.choices() {
            let mut choices = choices.to_vec();
            if !choices.iter().all(Value::is_null) {
                choices.retain(|choice| !choice.is_null());
            }
            return self
                .draws
                .distinct(node, |it| it.random.pick(&choices).cloned());
        }
        let hint = || Hint::of(path, node);
        match node.kind() {
            Kind::Object(_) => self.object(node, path, routes),
            Kind::Array(_) => self.array(node, path, routes),
            Kind::Union(_) => self.branch(node, path, routes),
            Kind::Null => Some(Value::Null),
            Kind::Boolean => {
                let flip = |draws: &mut Draws| Some((draws.random.below(2) == 0).into());
                self.draws.distinct(node, flip)
            }
            Kind::Integer | Kind::Number => numbers::draw(&mut self.draws, node, &hint()),
            Kind::String | Kind::Any => texts::draw(&mut self.draws, node, &hint()),
        }
    }

    fn branch(&mut self, union: Node, path: &Path, routes: &Routes) -> Option<Value> {
        let branches = union.branches();
        if let Some(turn @ Turn::Branch(index)) = routes.iter().find_map(|route| route.first()) {
            return self.value(branches[*index], path, &after(routes, turn));
        }
        let start = self.draws.random.below(branches.len());
        let mut in_turn = branches.clone();
        in_turn.rotate_left(start);
        in_turn.sort_by_key(|branch| is_catch_all(*branch, union));
        in_turn
            .into_iter()
            .find_map(|branch| self.value(branch, path, &[]))
    }

    fn array(&mut self, node: Node, path: &Path, routes: &Routes) -> Option<Value> {
        let fixed = node.tuple().len();
        let is_outermost = !path.steps().contains(&Step::AnyIndex);
        let wished = match node.list_items() {
            None if fixed > 0 => fixed,
            _ if is_outermost => fixed + 1 + self.draws.random.below(2),
            _ => fixed + 1,
        };
        let least = count(node, "minItems").unwrap_or(0);
        let choices = node.list_items().and_then(Node::choices);
        let most = count(node, "maxItems").unwrap_or(usize::MAX);
        let most = most.min(choices.map_or(usize::MAX, |it| fixed + it.len()));
        let mut made = Vec::new();
        for index in 0..wished.min(most).max(least) {
            let routes = after(routes, &Turn::Item(index.min(fixed)));
            match self.value(node.at_index(index), &path.then(Step::AnyIndex), &routes) {
                Some(item) => made.push(item),
                // A recursive list ends here.
                None if index >= least && routes.is_empty() => break,
                None => return None,
            }
        }
        Some(made.into())
    }

    /// The keys to write, in the schema's order.
    fn keys<'a>(&mut self, node: Node<'a>, path: &Path, routes: &Routes) -> Vec<&'a str> {
        let mut wanted: HashSet<&str> = node.required().collect();
        for (name, field) in node.fields() {
            // A model may rightly write a constant unasked, so the request always states it.
            let is_constant = matches!(field.choices(), Some([_]));
            let is_a_goal = !after(routes, &Turn::Key(name.into())).is_empty();
            if is_constant || is_a_goal || (self.adds_at_random && self.draws.random.below(2) == 0)
            {
                wanted.insert(name);
            }
        }
        // A request can say nothing of an empty object.
        let is_nested = !path.steps().is_empty();
        let least = count(node, "minProperties").unwrap_or(usize::from(is_nested));
        for (name, _) in node.fields() {
            if wanted.len() < least {
                wanted.insert(name);
            }
        }
        for name in wanted.clone() {
            let needed = node.keyword("dependentRequired").map(|it| &it[name]);
            wanted.extend(needed.into_iter().flat_map(items).filter_map(Value::as_str));
        }
        let listed = node.fields().map(|(name, _)| name);
        let mut keys: Vec<&str> = listed.chain(node.required()).collect();
        keys.retain(|name| wanted.remove(name));
        keys
    }

    fn object(&mut self, node: Node, path: &Path, routes: &Routes) -> Option<Value> {
        let mut entries = Map::new();
        for name in self.keys(node, path, routes) {
            let routes = after(routes, &Turn::Key(name.into()));
            // That is how a strict schema leaves a field out.
            let may_be_null = node.requires(name) && node.at_key(name).is_nullable();
            if may_be_null && routes.is_empty() && self.draws.random.below(3) == 0 {
                entries.insert(name.into(), Value::Null);
                continue;
            }
            match self.value(node.at_key(name), &path.key(name), &routes) {
                Some(value) => drop(entries.insert(name.into(), value)),
                None if !node.requires(name) && routes.is_empty() => {}
                None => return None,
            }
        }
        put_in_order(&mut entries);
        let Some(values) = map_entry(node) else {
            return Some(entries.into());
        };
        let routes = after(routes, &Turn::MapValue);
        let least = count(node, "minProperties").unwrap_or(0);
        let wished = usize::from(entries.is_empty() || !routes.is_empty());
        for _ in 0..wished.max(least.saturating_sub(entries.len())) {
            let key = texts::draw_key(&mut self.draws, node.map_keys())?;
            match self.value(values, &path.then(Step::AnyKey), &routes) {
                Some(value) => drop(entries.insert(key, value)),
                None if routes.is_empty() => break,
                None => return None,
            }
        }
        Some(entries.into())
    }
}
