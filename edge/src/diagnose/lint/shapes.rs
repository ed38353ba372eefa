//! Shapes of a schema that models tend to get wrong.

use std::collections::HashSet;

use edgeval_models::schema::{Node, Path, Place, Step};

use super::look_alikes::look_alikes;
use super::rules::{
    DEEP_NESTING, LOOK_ALIKE, MISSING_DESCRIPTION, TEXT_OR_OBJECT, UNTAGGED_UNION, WRAPPER,
};
use super::{Lints, Severity};

/// A field under this many keys is deep, as `$.a.b.c` is.
const DEEP: usize = 3;

fn has_fields(node: &Node) -> bool {
    node.fields().next().is_some()
}

/// Each argument once, at the deepest place in it.
fn deep_nesting(lints: &mut Lints, places: &[Place]) {
    let mut deep = Vec::from_iter(places.iter().map(|place| &place.path));
    deep.retain(|path| path.depth() >= DEEP);
    deep.sort_by_key(|path| std::cmp::Reverse(path.depth()));
    let mut arguments = HashSet::new();
    deep.retain(|path| arguments.insert(path.steps()[0].clone()));
    for path in deep {
        let shown = lints.rewritten("flat").shown_path(path);
        let is_lifted = shown.is_none_or(|it| it.depth() < path.depth());
        let message = format!("it is {} levels deep", path.depth());
        let lint = lints.add(&DEEP_NESTING, Severity::Warning, path, message);
        if !is_lifted {
            lint.rewrite = Some("example");
        }
    }
}

fn wrapper(lints: &mut Lints, path: &Path, object: Node) {
    let mut fields = object.fields();
    if let (Some((name, only)), None) = (fields.next(), fields.next())
        && has_fields(&only)
    {
        let message = format!("`{name}` is all that its object holds");
        let path = path.key(name);
        let unwrapped = lints.rewritten("unwrapped");
        let is_kept = unwrapped.obstacles().iter().any(|it| it.path == path);
        let lint = lints.add(&WRAPPER, Severity::Warning, &path, message);
        if is_kept {
            lint.rewrite = Some("flat");
        }
    }
}

/// Whether one field has values in each branch that it has in no other.
fn is_tagged(branches: &[Node]) -> bool {
    branches[0].fields().any(|(name, _)| {
        let mut seen = HashSet::new();
        branches.iter().all(|branch| {
            let values = branch.field(name).and_then(Node::choices);
            values.is_some_and(|all| all.iter().all(|it| seen.insert(it.to_string())))
        })
    })
}

fn missing_description(lints: &mut Lints, place: &Place) {
    let is_field = matches!(place.path.steps().last(), Some(Step::Key(_)));
    let is_fixed = place.node.choices().is_some_and(|it| it.len() == 1);
    let is_described = |node: Node| !node.description().trim().is_empty();
    let has_words = is_described(place.node) || place.node.branches().into_iter().any(is_described);
    if is_field && !is_fixed && !has_words {
        let message = "the field has no description";
        lints.add(&MISSING_DESCRIPTION, Severity::Info, &place.path, message);
    }
}

pub fn check(lints: &mut Lints) {
    if lints.tool.description.trim().is_empty() {
        let message = "the tool has no description";
        lints.add(
            &MISSING_DESCRIPTION,
            Severity::Warning,
            &Path::root(),
            message,
        );
    }
    let schema = lints.tool.schema();
    let places = schema.places();
    deep_nesting(lints, &places);
    for place in &places {
        let path = &place.path;
        let mut objects = place.node.branches();
        objects.retain(has_fields);
        if objects.len() > 1 && !is_tagged(&objects) {
            let message = format!("no field tells its {} objects apart", objects.len());
            lints.add(&UNTAGGED_UNION, Severity::Warning, path, message);
        }
        let is_free_text = |it: Node| it.type_name() == Some("string") && it.choices().is_none();
        if !objects.is_empty() && place.node.branches().into_iter().any(is_free_text) {
            let message = "any text will do in place of its object";
            lints.add(&TEXT_OR_OBJECT, Severity::Warning, path, message);
        }
        if let [object] = objects[..] {
            wrapper(lints, path, object);
        }
        for (name, other) in objects.into_iter().flat_map(look_alikes) {
            let message = format!("`{name}` looks like `{other}`, and has its type");
            lints.add(&LOOK_ALIKE, Severity::Warning, &path.key(name), message);
        }
        missing_description(lints, place);
    }
}
